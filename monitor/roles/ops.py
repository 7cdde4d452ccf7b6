"""What every process serves on its web port. None of it needs Redis, and none of it holds trace content."""

from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp

from monitor.runtime.loop import stuck_loops


def create_app(pages: ASGIApp | None) -> Starlette:
    routes: list[BaseRoute] = [Route("/metrics", _metrics), Route("/healthz", _health), Route("/readyz", _ready)]
    return Starlette(routes=[*routes, Mount("/", pages)] if pages else routes)


def _metrics(request: Request) -> Response:
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(REGISTRY), headers={"content-type": content_type})


async def _health(request: Request) -> Response:
    if stuck := stuck_loops():
        return PlainTextResponse(f"stuck: {', '.join(stuck)}\n", 503)
    return PlainTextResponse("ok\n")


async def _ready(request: Request) -> Response:
    # This port opens after the others and closes before them, so any answer means ready.
    return PlainTextResponse("ok\n")
