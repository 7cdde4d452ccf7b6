"""Turns typed functions into routes. The same signatures yield the OpenAPI description.

A handler's parameters are filled by name: `site`, `request`, `who` (the person or client), `query` and `body`
(each decoded into its annotated record), and the parameters of its path.
"""

import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from monitor.store.database import outages
from monitor.trajectory import Record
from monitor.web.decoding import decode_body, decode_query, read_body
from monitor.web.site import Site

API = "/api/v1"

_Handler = TypeVar("_Handler", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]

    @cached_property
    def types(self) -> dict[str, Any]:
        return typing.get_type_hints(self.handler, include_extras=True)

    def route(self, site: Site) -> Route:
        async def respond(request: Request) -> Response:
            given = {"site": site, "request": request, "who": request.scope.get("who"), **request.path_params}
            given["query"] = decode_query(
                request, self.types.get("query", Record), lenient=not self.path.startswith(API)
            )
            if "body" in self.types:
                given["body"] = decode_body(await read_body(request), self.types["body"])
            with outages(), site.history.one_view():
                result = await self.handler(**{name: given[name] for name in self.types if name != "return"})
            return result if isinstance(result, Response) else json_response(result)

        return Route(self.path, respond, methods=[self.method])


@dataclass(frozen=True)
class Router:
    name: str
    prefix: str = API
    endpoints: list[Endpoint] = field(default_factory=list)

    def __call__(self, method: str, path: str) -> Callable[[_Handler], _Handler]:
        def register(handler: _Handler) -> _Handler:
            self.endpoints.append(Endpoint(method, self.prefix + path, handler))
            return handler

        return register


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
