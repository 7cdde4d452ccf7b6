"""OTLP over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc import error_details_pb2, status_pb2

from monitor.errors import InputError
from monitor.otlp.intake import READ_SECONDS, RETRY_SECONDS, SIGNALS, Intake, Refusal, Signal
from monitor.otlp.wire import MOST_BODY_BYTES

_MOST_READS = 8  # Messages read at once. gRPC tells a message's size only after reading it, so this bounds memory.
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_OPTIONS = (
    ("grpc.max_receive_message_length", MOST_BODY_BYTES),
    ("grpc.so_reuseport", 0),  # Else a second Toolwatch would silently share the port.
    ("grpc.http2.bdp_probe", 0),  # This and the next option keep the buffer of an unread request small.
    ("grpc.http2.lookahead_bytes", 32 * 1024),
    ("grpc.experimental.tcp_max_read_buffer_size", 64 * 1024),  # Else each connection keeps one as large as a request.
    ("grpc.max_connection_age_ms", 300_000),  # Senders reconnect, and so spread over replicas.
    ("grpc.max_connection_age_grace_ms", 30_000),
)


def create_server(
    intake: Intake, address: str, key_and_chain: tuple[bytes, bytes] | None
) -> tuple[grpc.aio.Server, int]:
    """The server, not yet started, and its port."""
    reads = asyncio.Semaphore(_MOST_READS)
    # Export is unary. Served as a stream, which is the same on the wire, it can be refused before it is read.
    handlers = [
        grpc.method_handlers_generic_handler(
            signal.grpc_service,
            {"Export": grpc.stream_unary_rpc_method_handler(_export_handler(intake, signal, reads))},
        )
        for signal in SIGNALS
    ]
    server = grpc.aio.server(handlers=handlers, options=_OPTIONS)
    try:
        if key_and_chain:
            return server, server.add_secure_port(address, grpc.ssl_server_credentials([key_and_chain]))
        return server, server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(f"cannot listen on {address}: is it in use? --grpc-port picks another port") from error


def _export_handler(intake: Intake, signal: Signal, reads: asyncio.Semaphore) -> Callable[..., Awaitable[bytes]]:
    async def read(context: Any) -> bytes:
        async with asyncio.timeout(READ_SECONDS), reads:
            body = await context.read()
        if not isinstance(body, bytes):
            raise InputError("no message was read: it was cut off, or over the size limit")
        return body

    async def export(_: AsyncIterator[bytes], context: Any) -> bytes:
        authorization = dict(context.invocation_metadata()).get("authorization", "")
        try:
            with intake.admit(signal, "grpc", authorization) as reservation:
                response = await reservation.export(await read(context))
                return bytes(response.SerializeToString())
        except Refusal as refusal:
            context.set_code(_CODES[refusal.grpc_code])
            context.set_details(str(refusal))
            if refusal.retryable:
                context.set_trailing_metadata(_retry_hint(refusal))
            return b""

    return export


def _retry_hint(refusal: Refusal) -> tuple[tuple[str, bytes], ...]:
    """Python's exporter reads the first of these trailers; the Collector reads the second."""
    hint, detail = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS}), AnyMessage()
    detail.Pack(hint)
    status = status_pb2.Status(code=refusal.grpc_code, message=str(refusal), details=[detail])
    trailers = {"google.rpc.retryinfo-bin": hint, "grpc-status-details-bin": status}
    return tuple((name, message.SerializeToString()) for name, message in trailers.items())
