"""Removes every copy of someone's runs: from Redis, and then from Redis's files."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from redis.exceptions import ResponseError

from monitor.drift.live.store import DriftStore
from monitor.errors import Unavailable
from monitor.judge.live.conversations import Conversations
from monitor.judge.live.jobs import Jobs
from monitor.judge.live.labels import Labels
from monitor.review.paths import AcceptedPaths
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.indexes import Selection, facet
from monitor.store.lookup import Lookup
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from monitor.trajectory import Trajectory


async def find(
    database: Database, settings: Settings, kind: str, value: str, waiting: Sequence[Trajectory] = ()
) -> list[Trajectory]:
    """The runs with this id, and those that repeat their text without bearing it: stored, or among `waiting`."""
    runs, forms = Runs(database), await Lookup(database, settings).forms()
    unstored = defaultdict(list)
    for run in waiting:
        ids = [("user_id", run.user_id), ("conversation_id", run.conversation_id)]
        for own_kind, own in (*ids, *(("trace_id", trace_id) for trace_id in run.trace_ids)):
            for form in forms(own_kind, own) if own else ():
                unstored[own_kind, form].append(run)

    async def having(kind: str, value: str) -> list[Trajectory]:
        found = []
        for form in forms(kind, value):
            stored = await runs.get_many(await runs.indexes.ids(Selection((facet(kind, form),))))
            found += unstored[kind, form] + stored
        return found

    found = await having(kind, value)
    began: dict[str, str] = {}
    for run in found:
        if run.conversation_id:
            began[run.conversation_id] = min(began.get(run.conversation_id, "~"), run.started or "")
    # A later turn holds the earlier ones as its context.
    for conversation, first in began.items():
        found += [
            run
            for run in await having("conversation_id", conversation)
            if (kind == "user_id" and not run.user_id) or (run.context.messages and (run.started or "~") >= first)
        ]
    # A remote sub-agent may be stored alone, with nothing but the trace id to say whom it served.
    for trace_id in {trace_id for run in found for trace_id in run.trace_ids}:
        found += [run for run in await having("trace_id", trace_id) if not getattr(run, kind, None)]
    return found


async def remove(database: Database, settings: Settings, runs: Sequence[Trajectory]) -> int:
    """Says how many of the runs were stored.

    Jobs go first, so that no verdict comes meanwhile. The runs go last, so that a broken attempt can be repeated.
    """
    run_ids = list({run.id for run in runs})
    for run in runs:
        await Conversations(database).forget(run)
    await Jobs(database).forget(run_ids)
    await Labels(database).forget(run_ids)
    await AcceptedPaths(database).withdraw(run_ids)
    await DriftStore(database).forget(run_ids)
    return await Retention(database, settings).drop(run_ids)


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
