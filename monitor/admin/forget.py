"""Removes every copy of someone's runs: from Redis and history, and then from their files."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from redis.exceptions import ResponseError
from sqlalchemy import Connection

from monitor.drift.live.store import DriftStore
from monitor.errors import Unavailable
from monitor.feedback.inbox import Inbox
from monitor.history import History, Selection, facet, queries, removal
from monitor.judge.live.conversations import Conversations
from monitor.judge.live.jobs import Jobs
from monitor.judge.live.labels import Labels
from monitor.review.paths import AcceptedPaths
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.feed import Feed, Removal
from monitor.store.lookup import Lookup
from monitor.store.memories import Memories
from monitor.store.runs import Runs
from monitor.trajectory import Trajectory


async def find(
    database: Database, history: History, settings: Settings, kind: str, value: str, waiting: Sequence[Trajectory] = ()
) -> list[Trajectory]:
    """The runs with this id, and those that repeat their text without bearing it: stored, or among `waiting`."""
    forms = await Lookup(database, settings).forms()
    unstored = defaultdict(list)
    for run in waiting:
        ids = [("user_id", run.user_id), ("conversation_id", run.conversation_id)]
        for own_kind, own in (*ids, *(("trace_id", trace_id) for trace_id in run.trace_ids)):
            for form in forms(own_kind, own) if own else ():
                unstored[own_kind, form].append(run)

    def search(connection: Connection) -> list[Trajectory]:
        def having(kind: str, value: str) -> list[Trajectory]:
            stored = queries.scan(connection, Selection((tuple(facet(kind, form) for form in forms(kind, value)),)))
            return [
                *(run for form in forms(kind, value) for run in unstored[kind, form]),
                *(s.trajectory() for s in stored),
            ]

        return removal.with_related(kind, having(kind, value), having)

    while await history.writer.advance():
        pass
    return await history.sql.run(search, seconds=None)


async def remove(
    database: Database, history: History, settings: Settings, kind: str, value: str, runs: Sequence[Trajectory]
) -> int:
    """Removes the runs that `find` gave for this id, and says how many of them were stored.

    Jobs go first, so that no verdict comes meanwhile. The runs go last, so that a broken attempt can be repeated.
    """
    run_ids = list({run.id for run in runs})
    for run in runs:
        await Conversations(database).forget(run)
    forms_of = await Lookup(database, settings).forms()
    forms, found = forms_of(kind, value), set(run_ids)
    await Memories(database).forget(lambda turn: turn.run_id in found or getattr(turn, kind) in forms)
    await _forget_waiting_feedback(database, forms_of, kind, value, runs)
    await Jobs(database).forget(run_ids)
    await Labels(database).forget(run_ids)
    await AcceptedPaths(database).withdraw(run_ids)
    await DriftStore(database).forget(run_ids)
    stored, transaction = len(await history.read_many(run_ids)), database.transaction()
    for run_id in run_ids:
        Runs(database).drop(transaction, run_id)
    # Also if none was found: another copy of history may hold runs that this one never had.
    facets = sorted(facet(kind, form) for form in forms)
    Feed(database).add_removal(transaction, Removal(run_ids, kind, facets, await database.now()))
    await transaction.commit()
    while await history.writer.advance():
        pass
    return stored


async def _forget_waiting_feedback(
    database: Database, forms: Callable[[str, str], set[str]], kind: str, value: str, runs: Sequence[Trajectory]
) -> None:
    ids: dict[str, set[str | None]] = defaultdict(set)
    ids[kind].update(forms(kind, value))
    for run in runs:
        ids["run_id"].add(run.id)
        ids["conversation_id"].add(run.conversation_id)
        ids["trace_id"].update(run.trace_ids)
    await Inbox(database).forget(lambda waiting: not ids[waiting.kind].isdisjoint(forms(waiting.kind, waiting.target)))


async def rewrite_files(database: Database) -> str | None:
    """Waits until Redis has written its files anew. If Redis will not, as managed ones do not, this is its answer."""
    redis = database.redis
    try:
        if (await _idle(redis))["aof_enabled"]:
            await _write(redis, redis.bgrewriteaof, "aof_last_bgrewrite_status")
        if (await redis.config_get("save")).get("save") or (await _idle(redis))["rdb_saves"]:
            await _write(redis, redis.bgsave, "rdb_last_bgsave_status")
    except ResponseError as error:
        return str(error)
    return None


async def _write(redis: Any, start: Callable[[], Any], status: str) -> None:
    await start()
    if (await _idle(redis))[status] != "ok":
        raise Unavailable("redis_down", "The runs are gone, but Redis failed to rewrite its files. See its log.")


async def _idle(redis: Any) -> dict[str, Any]:
    """A rewrite that is under way may have begun before the removal."""
    while True:
        state: dict[str, Any] = await redis.info("persistence")
        if not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"] or state["rdb_bgsave_in_progress"]):
            return state
        await asyncio.sleep(0.05)
