"""What the HTTP and gRPC receivers share: the token, the limits on load, and the status code of each refusal."""

import hmac
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.rpc import code_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from monitor.errors import InputError, Unavailable
from monitor.metrics.receive import REQUESTS
from monitor.otlp import decode, wire

MOST_REQUESTS = 256
MOST_BYTES_IN_FLIGHT = 16 * 2**20  # A request is refused while the others together hold more than this.
READ_SECONDS = 20  # For a body to arrive.
RETRY_SECONDS = 1  # SDKs drop a batch at once if told to wait longer than they have left.


class Signal(NamedTuple):
    name: str
    grpc_service: str
    request: type[decode.ExportRequest]
    response: Any
    rejected_field: str


SIGNALS = (
    Signal(
        "traces",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
    ),
    Signal(
        "logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
    ),
)

# Parses and stores a request of so many bytes. Returns how many records it rejected for good, and why.
Accept = Callable[[Callable[[], decode.ExportRequest], int], Awaitable[tuple[int, str]]]


class Refusal(Exception):
    def __init__(self, reason: str, message: str, http_status: int, grpc_code: int) -> None:
        super().__init__(message)
        self.reason, self.http_status, self.grpc_code = reason, http_status, grpc_code

    @property
    def retryable(self) -> bool:
        return self.http_status == 503


def _refusal(error: InputError | Unavailable | TimeoutError) -> Refusal:
    match error:
        case wire.TooLarge():
            return Refusal("too_large", str(error), 413, code_pb2.RESOURCE_EXHAUSTED)
        case InputError():
            return Refusal("malformed", str(error), 400, code_pb2.INVALID_ARGUMENT)
        case Unavailable():
            return Refusal(error.reason, str(error), 503, code_pb2.UNAVAILABLE)
        case _:
            return Refusal("overloaded", "the request was not read in time", 503, code_pb2.UNAVAILABLE)


@dataclass
class Reservation:
    """The memory that one request may use, counted against the receiver's limit."""

    intake: "Intake"
    signal: Signal
    held_bytes: int = 0

    def hold(self, size: int) -> None:
        """Grows the reservation to `size` bytes, or refuses the request."""
        if size > wire.MOST_BODY_BYTES:
            raise wire.TooLarge
        if size > self.held_bytes:
            others = self.intake.bytes_in_flight - self.held_bytes
            if others > MOST_BYTES_IN_FLIGHT or others + size > wire.MOST_BODY_BYTES + MOST_BYTES_IN_FLIGHT / 2:
                raise Unavailable("overloaded", "too many bytes are in flight")
            self.intake.bytes_in_flight, self.held_bytes = others + size, size

    async def export(self, body: bytes, *, is_json: bool = False) -> Any:
        """Returns the response message, once Redis has the request."""
        self.hold(len(body))
        read = wire.from_json if is_json else wire.from_limited_protobuf
        rejected, why = await self.intake.accept(lambda: read(body, self.signal.request), len(body))
        partial = {self.signal.rejected_field: rejected, "error_message": why} if why else None
        return self.signal.response(partial_success=partial)


@dataclass
class Intake:
    """Admission control for one process."""

    accept: Accept
    token: str | None = None
    requests: int = 0
    bytes_in_flight: int = 0

    @contextmanager
    def admit(self, signal: Signal, transport: str, authorization: str) -> Iterator[Reservation]:
        """Wraps the handling of one request: counts it, and raises each expected failure as a `Refusal`."""
        reservation = Reservation(self, signal)
        self.requests += 1
        try:
            try:
                self._check(authorization)
                yield reservation
            except (InputError, Unavailable, TimeoutError) as error:
                # A traceback would keep the refused body alive until the next garbage collection.
                raise _refusal(error.with_traceback(None)) from None
        except Refusal as refusal:
            REQUESTS.labels(signal.name, transport, refusal.reason).inc()
            raise
        else:
            REQUESTS.labels(signal.name, transport, "accepted").inc()
        finally:
            self.requests -= 1
            self.bytes_in_flight -= reservation.held_bytes

    def _check(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if self.token and not (scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self.token.encode())):
            message = "send the header Authorization: Bearer <TOOLWATCH_OTLP_TOKEN>"
            raise Refusal("unauthorized", message, 401, code_pb2.UNAUTHENTICATED)
        if self.requests > MOST_REQUESTS:
            raise Unavailable("overloaded", "too many requests are in flight")
