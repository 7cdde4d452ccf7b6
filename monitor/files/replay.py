"""What was read from files, as OTLP requests of a size that any receiver takes."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.files import spans
from monitor.otlp.decode import ExportRequest
from monitor.settings import MIB
from monitor.trajectory import Json, Trajectory

REQUEST_BYTES = MIB


class Replay:
    """Ids depend on the files and the salt alone, so a receiver knows what it has had before."""

    def __init__(self, salt: bytes = b"") -> None:
        self._salt = salt
        self.runs = self.spans = self.logs = 0

    def requests(
        self, items: Iterable[tuple[Path, ExportRequest | Trajectory]]
    ) -> Iterator[tuple[Path, ExportRequest]]:
        held: tuple[Path, ExportRequest] | None = None
        held_bytes = 0
        for path, whole in self._translate(items):
            for part in _parts(whole):
                size = part.ByteSize()
                if held and held[0] == path and type(held[1]) is type(part) and held_bytes + size <= REQUEST_BYTES:
                    held[1].MergeFromString(part.SerializeToString())
                    held_bytes += size
                    continue
                if held:
                    yield held
                held, held_bytes = (path, part), size
        if held:
            yield held

    def _translate(
        self, items: Iterable[tuple[Path, ExportRequest | Trajectory]]
    ) -> Iterator[tuple[Path, ExportRequest]]:
        # A run's trace id covers the runs before it in its file: equal runs stay apart, and a file may grow.
        chain, chained_path = b"", None
        for path, item in items:
            if not isinstance(item, Trajectory):
                self._count_and_rename(item)
                yield path, item
                continue
            content = msgspec.json.encode(item)
            chain, chained_path = _trace_id((chain if path == chained_path else self._salt) + content), path
            self.runs += 1
            yield from ((path, request) for request in spans.requests(item, chain))

    def _count_and_rename(self, request: ExportRequest) -> None:
        records = [record for _, _, record in _records(request)]
        if isinstance(request, ExportTraceServiceRequest):
            self.spans += len(records)
        else:
            self.logs += len(records)
        for record in records if self._salt else ():
            for holder in (record, *getattr(record, "links", ())):
                if any(holder.trace_id) and len(holder.trace_id) == 16:
                    holder.trace_id = _trace_id(self._salt + holder.trace_id)


def _trace_id(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _fields(request: ExportRequest) -> tuple[str, str, str]:
    if isinstance(request, ExportTraceServiceRequest):
        return "resource_spans", "scope_spans", "spans"
    return "resource_logs", "scope_logs", "log_records"


def _records(request: ExportRequest) -> Iterator[tuple[Json, Json, Json]]:
    batches, scopes, records = _fields(request)
    for batch in getattr(request, batches):
        for scope in getattr(batch, scopes):
            yield from ((batch.resource, scope.scope, record) for record in getattr(scope, records))


def _parts(request: ExportRequest) -> Iterator[ExportRequest]:
    """The request, or a request for each of its records if it is large."""
    if request.ByteSize() <= REQUEST_BYTES:
        yield request
        return
    batches, scopes, records = _fields(request)
    for resource, scope, record in _records(request):
        part = type(request)()
        getattr(getattr(part, batches).add(resource=resource), scopes).add(scope=scope, **{records: [record]})
        yield part
