"""Chooses the stored runs that a draft is written from."""

from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import Connection, select

from monitor.drafting.rubric import MOST_RUNS, choose_an_agent, draft_against, draft_rubric
from monitor.history import Selection, facet, queries, tables, trends
from monitor.redact import Redactor
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.trajectory import Trajectory

_MOST_CALLS = 20_000  # Bounds the memory that an agent with long runs takes.


def for_agent(connection: Connection, agent: str, *, in_force: Sequence[Rubric], settings: Settings, key: bytes) -> str:
    runs = runs_of(connection, agent)
    return draft_rubric(runs[0].agent, runs, in_force=in_force, stands_for=Redactor.of(settings, key).stands_for)


def for_incidents(
    connection: Connection,
    incidents: Sequence[Trajectory],
    *,
    began: float | None,
    in_force: Sequence[Rubric],
    settings: Settings,
    key: bytes,
) -> str:
    """`began` is when the behaviour changed, if that is known."""
    usual = (
        (description, _newest(connection, selection))
        for description, selection in _usual_runs(connection, incidents[0], began)
    )
    return draft_against(incidents, usual, in_force=in_force, stands_for=Redactor.of(settings, key).stands_for)


def runs_of(connection: Connection, agent: str | None) -> list[Trajectory]:
    """The agent's newest runs. Its name may be left out where history knows only one."""
    known = list(trends.last_seen(connection))
    chosen = agent or (known[0] if len(known) == 1 else None)
    if chosen and (runs := _newest(connection, Selection((facet("agent", chosen),)))):
        return runs
    raise choose_an_agent(agent, known)


def _usual_runs(connection: Connection, incident: Trajectory, began: float | None) -> Iterator[tuple[str, Selection]]:
    """Where the agent may still have behaved well. A fault that a release made common is not rare in its own runs."""
    of_agent, runs = Selection((facet("agent", incident.agent),)), tables.runs.c
    if began is not None:
        yield "from before the change", Selection(of_agent.facets, until=began)
    others = select(runs.version).where(runs.agent == incident.agent, runs.version.is_distinct_from(incident.version))
    other = connection.scalars(others.order_by(runs.at.desc()).limit(1)).all()
    for version in (*other, incident.version):
        yield f"of version {version or 'unknown'}", of_agent.within(facet("version", version or "unknown"))


def _newest(connection: Connection, selection: Selection) -> list[Trajectory]:
    runs, calls = [], 0
    for stored in islice(queries.scan(connection, selection), MOST_RUNS):
        runs.append(run := stored.trajectory())
        if (calls := calls + len(run.calls) + len(run.context.calls)) > _MOST_CALLS:
            break
    return runs
