"""Which runs `forget` takes: those with an id, and those that repeat their text without bearing it."""

from collections.abc import Callable

from sqlalchemy import Connection, select

from monitor.history import queries, rows
from monitor.history.facets import Selection, facet
from monitor.history.tables import runs
from monitor.store.feed import Removal
from monitor.trajectory import Trajectory


def with_related(
    kind: str, found: list[Trajectory], having: Callable[[str, str], list[Trajectory]]
) -> list[Trajectory]:
    """`found` bear an id of this kind. `having` gives the runs with any kind of id and value."""
    found, began = list(found), dict[str, str]()
    for run in found:
        if run.conversation_id:
            began[run.conversation_id] = min(began.get(run.conversation_id, "~"), run.started or "")
    # A later turn holds the earlier ones as its context.
    for conversation, first in began.items():
        found += [
            run
            for run in having("conversation_id", conversation)
            if (kind == "user_id" and not run.user_id) or (run.context.messages and (run.started or "~") >= first)
        ]
    # A remote sub-agent may be stored alone, with nothing but the trace id to say whom it served.
    for trace_id in {trace_id for run in found for trace_id in run.trace_ids}:
        found += [run for run in having("trace_id", trace_id) if not getattr(run, kind, None)]
    return found


def apply(connection: Connection, removal: Removal) -> set[str]:
    """Removes the runs that are named, and those that this copy finds besides. Returns the ids of the latter."""

    def having(*facets: str) -> list[Trajectory]:
        return [stored.trajectory() for stored in queries.scan(connection, Selection((facets,), until=removal.at))]

    found = with_related(removal.kind, having(*removal.facets), lambda kind, value: having(facet(kind, value)))
    run_ids = list({*removal.run_ids, *(run.id for run in found)})
    for start in range(0, len(run_ids), queries.BATCH):
        batch = runs.c.id.in_(run_ids[start : start + queries.BATCH])
        rows.remove(connection, connection.scalars(select(runs.c.at).where(batch)).all())
    return set(run_ids) - set(removal.run_ids)
