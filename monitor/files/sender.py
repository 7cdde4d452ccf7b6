"""Posts OTLP requests over HTTP, as an SDK's exporter would but with more patience."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.util.re import parse_env_headers

from monitor.errors import InputError, Unavailable
from monitor.otlp.decode import ExportRequest

_RETRYABLE = (429, 502, 503, 504)
_ABOUT_THE_REQUEST = (400, 413)
_LONGEST_PAUSE_SECONDS = 5.0
_PORTS = "Toolwatch takes OTLP over HTTP on port 4318, unless --http-port says otherwise"


class ExportRefused(InputError):
    """The receiver turned down all or part of one request. Others may still pass."""


class Sender:
    def __init__(self, url: str, *, patience_seconds: float, on_wait: Callable[[str], None]) -> None:
        self._base = _base_url(url)
        self.address = str(self._base.copy_with(userinfo=b"", query=None)).rstrip("/")  # Fit to be shown.
        self._patience, self._on_wait = patience_seconds, on_wait
        self._has_answered = False
        given = os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
        headers = {**parse_env_headers(given, liberal=True), "content-type": "application/x-protobuf"}
        self._client = httpx.Client(
            headers={name.encode(): value.encode() for name, value in headers.items()}, timeout=30
        )

    def close(self) -> None:
        self._client.close()

    def send(self, request: ExportRequest) -> None:
        signal = "traces" if isinstance(request, ExportTraceServiceRequest) else "logs"
        url = self._base.copy_with(path=f"{self._base.path.rstrip('/')}/v1/{signal}")
        response = self._post(url, request.SerializeToString())
        if response.status_code in _ABOUT_THE_REQUEST:
            raise ExportRefused(f"{self.address} answered {_cause(response)}")
        if response.status_code in (401, 403):
            hint = "OTEL_EXPORTER_OTLP_HEADERS='authorization=Bearer TOKEN' presents a token"
            raise InputError(f"{self.address} answered {_cause(response)}; {hint}")
        if not response.is_success or "html" in response.headers.get("content-type", ""):
            raise InputError(f"{self.address} is no OTLP receiver: it answered {_cause(response)}. {_PORTS}.")
        with suppress(DecodeError):  # The responses of both signals have the same shape.
            partial = ExportTraceServiceResponse.FromString(response.content).partial_success
            if partial.rejected_spans:
                raise ExportRefused(
                    f"records that were rejected: {partial.rejected_spans} ({partial.error_message[:300]})"
                )

    def _post(self, url: httpx.URL, body: bytes) -> httpx.Response:
        deadline, pause = time.monotonic() + self._patience, 0.25
        told = False
        while True:
            try:
                response = self._client.post(url, content=body)
            except httpx.HTTPError as error:
                if not self._has_answered:  # A wrong address, rather than a restart.
                    raise InputError(f"cannot reach {self.address}: {error}. {_PORTS}.") from error
                cause, asked = f"no answer ({error})", ""
            else:
                self._has_answered = True
                if response.status_code not in _RETRYABLE:
                    return response
                cause, asked = _cause(response), response.headers.get("retry-after", "")
            wait = float(asked) if asked.isdecimal() else pause * random.uniform(0.5, 1)
            if time.monotonic() + wait > deadline:
                raise Unavailable("overloaded", f"{self.address} still gives {cause}. Replay again to send the rest.")
            if not told:
                self._on_wait(f"Waiting: {self.address} gives {cause}.")
            told, pause = True, min(pause * 2, _LONGEST_PAUSE_SECONDS)
            time.sleep(max(wait, 0.05))


def _base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"--to is not a URL, such as http://127.0.0.1:4318: {error}") from error
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise InputError("--to must be an http:// or https:// URL, such as http://127.0.0.1:4318")
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/logs"))


def _cause(response: httpx.Response) -> str:
    detail = ""
    if "protobuf" in response.headers.get("content-type", ""):
        with suppress(DecodeError):
            detail = Status.FromString(response.content).message[:300]
    return f"{response.status_code} {response.reason_phrase}" + (f" ({detail})" if detail else "")
