"""The OpenAPI description, derived from the handlers' signatures so that it cannot go stale."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response

from monitor.trajectory import Record
from monitor.web.routing import Endpoint, Router

_ERRORS = {
    "4XX": "The request is wrong, or not allowed.",
    "503": "Redis or the database does not answer. The same request may succeed later.",
}


class ErrorBody(Record):
    """Why a request failed."""

    error: str


def describe(routers: Sequence[Router]) -> dict[str, Any]:
    endpoints = [(router.name, endpoint) for router in routers for endpoint in router.endpoints]
    kinds: list[Any] = [ErrorBody]
    for _, endpoint in endpoints:
        kinds += [item.type for item in _query_fields(endpoint)]
        kinds += [kind for name in ("body", "return") if (kind := endpoint.types.get(name, Response)) is not Response]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for tag, endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = {
            "tags": [tag],
            **_operation(endpoint, schema_of),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Toolwatch", "version": version("toolwatch")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _query_fields(endpoint: Endpoint) -> Sequence[msgspec.structs.FieldInfo]:
    return msgspec.structs.fields(endpoint.types["query"]) if "query" in endpoint.types else ()


def _operation(endpoint: Endpoint, schema_of: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        return {"application/x-ndjson": {}} if kind is Response else {"application/json": {"schema": schema_of[kind]}}

    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ] + [
        {"name": item.encode_name, "in": "query", "required": item.required, "schema": schema_of[item.type]}
        for item in _query_fields(endpoint)
    ]
    responses = {"200": {"description": "Done.", "content": content(endpoint.types["return"])}}
    responses |= {status: {"description": about, "content": content(ErrorBody)} for status, about in _ERRORS.items()}
    operation = {"operationId": endpoint.handler.__name__, "summary": summary, "description": description}
    body = {"requestBody": {"content": content(endpoint.types["body"])}} if "body" in endpoint.types else {}
    return operation | body | {"parameters": parameters, "responses": responses}
