"""Opens the ports, and on the way out lets the requests in flight finish."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from monitor.errors import InputError
from monitor.otlp.intake import Intake
from monitor.settings import Settings

_GRACE_SECONDS = 1


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # One process has several servers, and `serve` owns the signals.


@asynccontextmanager
async def otlp(intake: Intake, settings: Settings) -> AsyncIterator[tuple[str, str]]:
    """Yields the addresses for gRPC and HTTP."""
    from monitor.otlp import grpc, http

    tls = {"ssl_certfile": settings.tls_cert, "ssl_keyfile": settings.tls_key}
    server, port = grpc.create_server(intake, _address(settings.host, settings.grpc_port), _key_and_chain(settings))
    await server.start()
    try:
        async with asgi(http.create_app(intake), settings.host, settings.http_port, "--http-port", **tls) as url:
            yield _address(settings.host, port), url
    finally:
        await server.stop(_GRACE_SECONDS)


@asynccontextmanager
async def asgi(app: ASGIApp, host: str, port: int, flag: str, **options: Any) -> AsyncIterator[str]:
    """Yields the URL."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except OSError as error:
        raise InputError(f"cannot listen on {_address(host, port)}: {error.strerror}; see {flag}") from error
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # --trusted-proxy is checked against the real peer.
        timeout_keep_alive=75,  # The default of 5 s would close a connection just as an SDK's next export starts.
        timeout_graceful_shutdown=_GRACE_SECONDS,
        **options,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"{'https' if config.is_ssl else 'http'}://{_address(host, listener.getsockname()[1])}"
    finally:
        server.should_exit = True
        await serving


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _key_and_chain(settings: Settings) -> tuple[bytes, bytes] | None:
    if not (settings.tls_cert or settings.tls_key):
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise InputError("--tls-cert and --tls-key go together")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InputError(f"--tls-cert and --tls-key are not a readable PEM pair: {error}") from error
    return settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
