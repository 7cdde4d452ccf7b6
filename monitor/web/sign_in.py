"""The routes that sign a person in and out."""

from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from monitor.store.database import outages
from monitor.web.access import Access
from monitor.web.decoding import read_body
from monitor.web.render import page
from monitor.web.sessions import COOKIE, SESSION_SECONDS

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"


def routes(access: Access) -> list[Route]:
    async def sign_in(request: Request) -> Response:
        then = request.query_params.get("then", "")
        if not then.startswith("/") or then.startswith(("//", "/\\")):  # Only a page of this site.
            then = "/"
        if request.method != "POST":
            return page(request, "sign_in", then=then, name="", refusal=None)
        form = dict(parse_qsl((await read_body(request)).decode(errors="replace")))
        name = form.get("name", "").strip()
        try:
            cookie = access.sign_in(request, name, form.get("token", ""))
        except HTTPException as error:
            refused = page(request, "sign_in", error.status_code, then=then, name=name, refusal=error.detail)
            refused.headers.update(error.headers or {})
            return refused
        # TLS ends at a proxy, so only the browser knows whether it is in use.
        secure = request.headers.get("origin", "").startswith("https:")
        response = RedirectResponse(then, 303)
        # Lax, since a link in an alert must open signed in.
        response.set_cookie(COOKIE, cookie, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response

    async def sign_out(request: Request) -> Response:
        if request.method != "POST":  # From the address bar, or a restored tab.
            return RedirectResponse("/", 303)
        with outages():
            await access.sign_out(request)
        response = RedirectResponse(SIGN_IN, 303)
        response.delete_cookie(COOKIE)
        return response

    return [Route(SIGN_IN, sign_in, methods=["GET", "POST"]), Route(SIGN_OUT, sign_out, methods=["GET", "POST"])]
