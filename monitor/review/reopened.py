"""Tells Prometheus of the resolved problems that have come back."""

from collections.abc import Sequence
from functools import partial

from monitor.history import History
from monitor.judge.live.problems import ProblemStore
from monitor.metrics.labels import label
from monitor.metrics.snapshot import Snapshot, family
from monitor.review import occurrences
from monitor.settings import Settings
from monitor.store.database import Database

_MOST_SERIES = 100
_GAUGE = Snapshot()


async def publish(settings: Settings, database: Database, history: History) -> None:
    store = ProblemStore(database)
    await store.expire(await database.now() - settings.retention_days * 86400)
    known = await store.read()
    back = await history.query(partial(occurrences.comebacks, known=known, keys=list(known.by_id)))
    show([(known.by_id[key].agent, version, key) for key, version in back.items()])


def show(reopened: Sequence[tuple[str, str | None, str]]) -> None:
    """Each is an agent, a version and a problem's id."""
    series = [((label(agent), label(version), key), 1.0) for agent, version, key in reopened[:_MOST_SERIES]]
    about = "1 for a resolved problem that has come back, with the version in which it did."
    _GAUGE.families = [family("problem_reopened", about, ["agent", "version", "problem"], series)]
