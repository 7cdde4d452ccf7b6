"""The ASGI app: every route, the access checks and security headers around them, and the error responses."""

from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.errors import Conflict, InputError, Unavailable
from monitor.history import History
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.web import (
    api,
    audit_pages,
    conversation_pages,
    drift_pages,
    overview_pages,
    problem_pages,
    rubric_pages,
    run_pages,
    sign_in,
)
from monitor.web.access import Access, refuse_cross_site_write
from monitor.web.openapi import ErrorBody, describe
from monitor.web.render import STATIC, page, url
from monitor.web.routing import API, json_response
from monitor.web.site import Site

PAGES = (
    overview_pages.route,
    drift_pages.route,
    problem_pages.route,
    run_pages.route,
    audit_pages.route,
    conversation_pages.route,
    rubric_pages.route,
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(settings: Settings, database: Database, history: History, rubrics: LiveRubrics) -> ASGIApp:
    site, access = Site(settings, database, history, rubrics), Access(settings, database)
    routes = [
        *(endpoint.route(site) for router in (*api.ROUTERS, *PAGES) for endpoint in router.endpoints),
        Route(f"{API}/openapi.json", lambda request: json_response(_description())),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    # The runbook holds nothing of anyone's runs, and is needed most while Redis is away.
    open_routes = [Route("/runbook", lambda request: page(request, "runbook"))]
    open_routes += sign_in.routes(access) if access.has_sign_in else []
    routes += open_routes
    open_paths = {route.path for route in open_routes}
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
            if not (is_static or scope["path"] in open_paths):
                with outages():
                    client = await access.identify(request)
                client.authorize(request.method, scope["path"])
                scope.update(who=client.name, signed_in=client.signed_in, read_only=client.grant == "read")
        except (HTTPException, Unavailable) as error:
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
        status, message, headers = 409 if isinstance(error, Conflict) else 400, str(error), {}
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    # A person who follows a link to an export or a record gets a page, too.
    if path.startswith("/api/") and "text/html" not in request.headers.get("accept", ""):
        response = json_response(ErrorBody(message), status)
    elif status == 401:
        return RedirectResponse(url(sign_in.SIGN_IN, then=f"{url(path)}?{query}".removesuffix("?")), 303)
    else:
        response = page(request, "error", status, code=status, message=message)
    response.headers.update(headers)
    return response
