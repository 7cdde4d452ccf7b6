"""Puts the routes behind the guards, and turns failures into answers."""

from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.errors import InputError, Unavailable
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.web import api, pages
from monitor.web.access import COOKIE, SESSION_SECONDS, Access, refuse_cross_site_write
from monitor.web.openapi import Problem, describe
from monitor.web.render import STATIC, page, url
from monitor.web.routing import API, json_response, read_body
from monitor.web.site import Site

_SIGN_IN = "/sign-in"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(settings: Settings, database: Database, rubrics: LiveRubrics) -> ASGIApp:
    site, access = Site(settings, database, rubrics), Access(settings)
    routes = [
        *(endpoint.route(site) for router in (*api.ROUTERS, pages.route) for endpoint in router.endpoints),
        Route(f"{API}/openapi.json", lambda request: json_response(_description())),
        *(_session_routes(access) if access.has_sign_in else ()),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, InputError, Unavailable), _refuse))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        request, is_static = Request(scope), scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "max-age=31536000" if is_static and message["status"] < 400 else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        answer: ASGIApp = app
        try:
            refuse_cross_site_write(request)
            if not (is_static or (access.has_sign_in and scope["path"] == _SIGN_IN)):
                scope["who"] = access.identify(request)
                scope["signed_in"] = access.has_sign_in and COOKIE in request.cookies
        except HTTPException as error:
            answer = await _refuse(request, error)
        await answer(scope, receive, send_with_headers)

    return guarded


@cache
def _description() -> dict[str, Any]:
    return describe(api.ROUTERS)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers or {}
    elif isinstance(error, Unavailable):
        status, message, headers = 503, str(error), {"Retry-After": "5"}
    else:
        status, message, headers = 400, str(error), {}
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if path.startswith("/api/"):
        response = json_response(Problem(message), status)
    elif status == 401:
        return RedirectResponse(url(_SIGN_IN, then=f"{url(path)}?{query}".removesuffix("?")), 303)
    else:
        response = page(request, "problem", status, code=status, message=message)
    response.headers.update(headers)
    return response


def _session_routes(access: Access) -> list[Route]:
    async def sign_in(request: Request) -> Response:
        then = request.query_params.get("then", "")
        if not then.startswith("/") or then.startswith(("//", "/\\")):  # Only a page of this site.
            then = "/"
        if request.method != "POST":
            return page(request, "sign_in", then=then, name="", failed=False)
        form = dict(parse_qsl((await read_body(request)).decode(errors="replace")))
        name = form.get("name", "").strip()
        if not (name and (session := access.session(name, form.get("token", "")))):
            return page(request, "sign_in", 403, then=then, name=name, failed=True)
        # TLS ends at a proxy, so only the browser knows whether it is in use.
        secure = request.headers.get("origin", "").startswith("https:")
        response = RedirectResponse(then, 303)
        # Lax, since a link in an alert must open signed in.
        response.set_cookie(COOKIE, session, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response

    async def sign_out(request: Request) -> Response:
        response = RedirectResponse(_SIGN_IN, 303)
        response.delete_cookie(COOKIE)
        return response

    return [Route(_SIGN_IN, sign_in, methods=["GET", "POST"]), Route("/sign-out", sign_out, methods=["POST"])]
