"""What `serve` remembers of a trace's stored runs, so that a span that is resent or late makes no second run."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from monitor.rebuild.runs import Run, is_agent_span, period
from monitor.span import Span

_MOST_IDS = 50_000  # Remembered for one run, whose late spans may never stop.
_MOST_RUNS = 1000  # Remembered for one trace.
_ID_BYTES = 8


class StoredRun(Struct, array_like=True, gc=False):
    id: str
    records: bytes  # The ids of its spans and log records, end to end.
    missing_parents: tuple[str, ...]  # For a run with no agent span: the ids of the spans above it, arrived or not.
    end_ns: int
    start_ns: int = 0

    @classmethod
    def of(cls, run_id: str, run: Run, log_ids: Mapping[str, list[str]]) -> "StoredRun":
        """`log_ids` are those of the trace's log records, by span id."""
        own = [span.span_id for span in run.spans]
        logs = [key for span_id in own for key in log_ids.get(span_id, ())] if log_ids else []
        whole = [run.top] if run.top else [*run.spans, *run.ancestors]
        parents = set() if run.top else {span.parent_id or "" for span in whole if not span.is_local_root}
        start_ns, end_ns = period(whole)
        return cls(run_id, _packed(own + logs), tuple(sorted(parents.difference(own))), end_ns, start_ns)

    def with_records(self, ids: list[str]) -> "StoredRun":
        return replace(self, records=(self.records + _packed(ids))[-_ID_BYTES * _MOST_IDS :])


class TraceState(Struct, array_like=True, gc=False):
    runs: tuple[StoredRun, ...] = ()
    ancestors: tuple[Span, ...] = ()  # Of those runs. A later run may lie beneath them too.
    examined: int = 0  # How many records at the start of the spool have been counted, if they were duplicates.

    def owners(self) -> dict[str, str]:
        """The id of the stored run that each known span or log record is in."""
        return {key: run.id for run in self.runs for key in run.records.hex(" ", _ID_BYTES).split()}

    def after(
        self, stored: Sequence[tuple[str, Run]], late: Mapping[str, list[str]], log_ids: Mapping[str, list[str]]
    ) -> "TraceState":
        """With these runs stored under these ids, and these late records given to runs that were stored before."""
        runs = [run.with_records(late[run.id]) if run.id in late else run for run in self.runs]
        runs += [StoredRun.of(run_id, run, log_ids) for run_id, run in stored]
        ancestors = {span.span_id: span for span in self.ancestors}
        ancestors |= {span.span_id: _as_link(span) for _, run in stored for span in run.ancestors}
        return TraceState(tuple(runs[-_MOST_RUNS:]), tuple(ancestors.values())[-_MOST_RUNS:])


def _as_link(span: Span) -> Span:
    return replace(span, attributes={} if is_agent_span(span) else span.attributes, events=(), resource={})


def _packed(ids: list[str]) -> bytes:
    return bytes.fromhex("".join(ids))
