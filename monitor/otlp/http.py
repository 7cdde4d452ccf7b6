"""OTLP over HTTP."""

import asyncio
from functools import partial
from io import BytesIO
from typing import Any

from google.protobuf import json_format
from google.rpc import code_pb2, status_pb2
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from monitor.errors import InputError
from monitor.otlp.compression import Decompressor
from monitor.otlp.intake import READ_SECONDS, RETRY_SECONDS, SIGNALS, Intake, Refusal, Reservation, Signal

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"


def create_app(intake: Intake) -> Starlette:
    # Some vendors' SDKs put a path of their own before the standard one.
    paths = ("/v1/{}", "/{{prefix:path}}/v1/{}")
    routes = [
        Route(path.format(signal.name), partial(_export, intake, signal), methods=["POST"])
        for path in paths
        for signal in SIGNALS
    ]
    return Starlette(routes=routes, exception_handlers={404: _not_found})


async def _export(intake: Intake, signal: Signal, request: Request) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        with intake.admit(signal, "http", request.headers.get("authorization", "")) as reservation:
            if media_type not in (_JSON, _PROTOBUF):
                message = f"Content-Type must be {_PROTOBUF} or {_JSON}"
                raise Refusal("malformed", message, 415, code_pb2.INVALID_ARGUMENT)
            response = await reservation.export(await _read(request, reservation), is_json=media_type == _JSON)
            return _reply(response, media_type)
    except Refusal as refusal:
        status = status_pb2.Status(code=refusal.grpc_code, message=str(refusal))
        headers = {"Retry-After": str(RETRY_SECONDS)} if refusal.retryable else None
        return _reply(status, media_type, status_code=refusal.http_status, headers=headers)


async def _read(request: Request, reservation: Reservation) -> bytes:
    reservation.hold(int(request.headers.get("content-length", 0)))
    decompressor, body = Decompressor(request.headers.get("content-encoding", "").strip().lower()), BytesIO()
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for chunk in request.stream():
                for piece in decompressor.feed(chunk):
                    reservation.hold(body.tell() + len(piece))
                    body.write(piece)
    except ClientDisconnect:
        raise InputError("the sender hung up before the end of the body") from None
    decompressor.finish()
    return body.getvalue()


def _reply(message: Any, media_type: str, **options: Any) -> Response:
    if media_type == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), media_type=_JSON, **options)
    return Response(message.SerializeToString(), media_type=_PROTOBUF, **options)


async def _not_found(request: Request, error: Exception) -> Response:
    message = "This is Toolwatch's OTLP port: POST to /v1/traces or /v1/logs. The pages are on --web-port.\n"
    return Response(message, 404, media_type="text/plain")
