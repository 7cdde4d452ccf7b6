"""The overview page."""

from starlette.requests import Request
from starlette.responses import Response

from monitor.web.api import overview
from monitor.web.filter_form import without_overflow
from monitor.web.render import page
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")


@route("GET", "/")
async def overview_page(site: Site, request: Request, query: overview.OverviewQuery) -> Response:
    found = await overview.get_overview(site, query := await without_overflow(site, query))
    endpoint = f"{'https' if site.settings.tls_cert else 'http'}://{request.url.hostname}:{site.settings.http_port}"
    needs_token = bool(site.settings.otlp_token)
    return page(request, "overview", overview=found, query=query, endpoint=endpoint, needs_token=needs_token)
