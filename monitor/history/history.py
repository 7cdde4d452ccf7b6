"""History as the pages, the API and the commands use it."""

import asyncio
import dataclasses
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs
from sqlalchemy import Connection, Select

from monitor.errors import Unavailable
from monitor.history import queries, rows, trends
from monitor.history.facets import Selection
from monitor.history.location import existing_file, scratch_folder
from monitor.history.queries import BATCH
from monitor.history.retention import HistoryRetention
from monitor.history.sql import AWAY, Sql
from monitor.history.tables import runs
from monitor.history.writer import Writer
from monitor.settings import Settings
from monitor.store import upgrade
from monitor.store.database import Database
from monitor.store.feed import Feed
from monitor.store.runs import Runs, Stored, hold_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory, timestamp

# A read waits for the changes that came before it, unless there are more than this, or they take longer.
_MOST_AWAITED, _CATCH_UP_SECONDS = 5000, 10
_RECALL_SECONDS = 600

_Result = TypeVar("_Result")
_view: ContextVar[asyncio.Event | None] = ContextVar("view", default=None)  # Set once the request has caught up.


class HistoryStatus(Record, kw_only=True):
    """Before `whole_since`, runs are missing for want of space: clean ones above all. Null if none is."""

    bytes: int
    limit_bytes: int
    retention_days: float
    whole_since: str | None
    lag_seconds: float
    write_error: str | None


class History:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._runs, self._feed = database, Runs(database), Feed(database)
        self._settings, self.sql = settings, Sql(settings)
        self.writer = Writer(self.sql, database)
        self.retention = HistoryRetention(settings, self.sql, database, self.writer)
        self.is_throwaway = False  # True where a command found no history, and filled one from Redis.

    async def query(self, work: Callable[[Connection], _Result]) -> _Result:
        """Calls `work` in a thread, with a connection that shows every change made before this call."""
        await self.catch_up()
        return await self.sql.run(work)

    def matching(self, selection: Selection) -> Select[Any]:
        """Selects `at`, the key of each selected run, for a query to join."""
        return queries.matching(self.sql.engine.dialect.name, selection)

    async def count(self, selection: Selection, *, most: int | None = None) -> int:
        return await self.query(partial(queries.count, selection=selection, most=most))

    async def ids(self, selection: Selection, *, limit: int | None = None, after: int | None = None) -> list[str]:
        """Newest first, from beyond the run whose `at` is `after`."""
        return await self.query(partial(queries.ids, selection=selection, limit=limit, after=after))

    async def page(
        self, selection: Selection, *, limit: int, after: int | None = None, oldest_first: bool = False
    ) -> tuple[list[Stored], int | None]:
        """Runs, newest first, and the `after` of the next page, if there is one."""
        return await self.query(lambda sql: queries.page(sql, selection, limit, after, oldest_first=oldest_first))

    async def scan(self, selection: Selection, *, oldest_first: bool = False) -> AsyncIterator[list[Stored]]:
        """Every run that is selected by now, in batches."""
        if selection.until is None:
            selection = structs.replace(selection, until=await self._database.now() + 1)
        batch, after = await self.page(selection, limit=BATCH, oldest_first=oldest_first)
        yield batch
        while after is not None:
            batch, after = await self.page(selection, limit=BATCH, after=after, oldest_first=oldest_first)
            yield batch

    async def agents(self) -> dict[str, float]:
        """Those of the last week, with the time of each one's latest run."""
        old = await upgrade.old_agents(self._database, await self._database.now() - trends.LONGEST)
        return old | await self.query(trends.last_seen)

    async def trends_of(self, agents: Sequence[str], period: trends.Period) -> list[trends.Trend]:
        now, (length, _) = await self._database.now(), trends.PERIODS[period]
        found = await self.query(partial(trends.read, names=agents, period=period, now=now))
        old = await upgrade.old_agents(self._database, now - length)
        for agent, trend in zip(agents, found, strict=True):
            if agent in old:
                trend.add(await upgrade.old_trend(self._database, agent, period, length, now))
        return found

    async def status(self) -> HistoryStatus:
        await self.catch_up()
        state, oldest = self.writer.state, await self._database.now() - self._settings.retention_days * 86400
        return HistoryStatus(
            bytes=state.bytes,
            limit_bytes=self.retention.limit_bytes,
            retention_days=self._settings.retention_days,
            whole_since=timestamp(state.cut / 1e6) if state.cut > max(oldest * 1e6, 0) else None,
            lag_seconds=await self._feed.lag_seconds(state.position),
            write_error=self.writer.failure,
        )

    async def get(self, run_id: str) -> Trajectory | None:
        return next(iter(await self.get_many([run_id])), None)

    async def get_many(self, run_ids: Iterable[str]) -> list[Trajectory]:
        return [stored.trajectory() for stored in (await self.read_many(run_ids)).values()]

    async def read(self, run_id: str) -> Stored | None:
        return (await self.read_many([run_id])).get(run_id)

    async def read_many(self, run_ids: Iterable[str]) -> dict[str, Stored]:
        """In the order asked, without those that are gone. Runs that Redis holds are read while SQL is away, too."""
        asked = [run_id for run_id in dict.fromkeys(run_ids) if "\0" not in run_id]
        recent, found = await self._runs.read_many(asked), dict[str, Stored]()
        try:
            if len(recent) < len(asked) or not self.sql.failure:
                for start in range(0, len(asked), BATCH):
                    batch = await self.query(partial(rows.read, where=runs.c.id.in_(asked[start : start + BATCH])))
                    found |= {stored.id: stored for stored in batch}
        except Unavailable:
            if len(recent) < len(asked):
                raise
        for run_id, stored in recent.items():
            found[run_id] = structs.replace(
                found.get(run_id, stored).with_fields(stored.fields), changed=stored.changed
            )
        return {run_id: found[run_id] for run_id in asked if run_id in found}

    async def amend(
        self,
        run_ids: Sequence[str],
        change: Callable[[Stored], Mapping[str, bytes]],
        also: Callable[[Transaction, Stored], None] = lambda transaction, stored: None,
    ) -> list[str]:
        """Sets later fields of runs, whether or not Redis still holds them, and returns the ids of those it changed.

        `change` gives a run's new fields, or none to leave it alone. It is asked again if the run changes before they
        are written. `also` adds to the same transaction for each run that is changed.
        """
        amended = []
        for start in range(0, len(run_ids), BATCH):
            while (done := await self._try_to_amend(run_ids[start : start + BATCH], change, also)) is None:
                pass
            amended += done
            if done and not self.sql.failure:  # Behind a long backlog, the next page would not show them.
                with suppress(Unavailable):
                    await self.writer.copy_now(done)
        return amended

    async def recall(self, run_ids: Sequence[str], *, seconds: float = _RECALL_SECONDS) -> list[str]:
        """Has Redis hold these runs for a while, for code that reads them there. Returns those that exist."""
        until = await self._database.now() + seconds
        return await self.amend(run_ids, lambda _: hold_field(f"recall {seconds}", until))

    async def catch_up(self) -> None:
        """Applies the feed so far. If that fails, history may be read as it is, unless it holds forgotten runs."""
        if (view := _view.get()) and view.is_set():
            return
        await upgrade.convert_batch(self._database)
        heads = await self._feed.heads()
        if not self.writer.has_reached(heads):
            await self.writer.refresh()
            is_far_behind = await self._feed.backlog(self.writer.state.position) > _MOST_AWAITED
            awaited = structs.replace(heads, changes=0) if is_far_behind else heads
            with suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    while not self.writer.has_reached(awaited) and await self.writer.advance():
                        pass
            if self.writer.state.removed < heads.removals:
                cause = self.writer.failure or self.sql.failure or "Try again in a moment."
                raise Unavailable(AWAY, f"History has yet to remove runs that were forgotten. {cause}")
        if view:
            view.set()

    @contextmanager
    def one_view(self) -> Iterator[None]:
        """Within this, only the first read waits for the feed. Under traffic, each of a page's reads would wait."""
        token = _view.set(asyncio.Event())
        try:
            yield
        finally:
            _view.reset(token)

    def close(self) -> None:
        self.sql.close()

    async def _try_to_amend(
        self,
        run_ids: Sequence[str],
        change: Callable[[Stored], Mapping[str, bytes]],
        also: Callable[[Transaction, Stored], None],
    ) -> list[str] | None:
        """None if it must be tried again."""
        transaction, amended, removed = self._database.transaction(), [], self.writer.state.removed
        for stored in (await self.read_many(run_ids)).values():
            if not (fields := change(stored)):
                continue
            if stored.changed is None:
                self._feed.expect_no_removal(transaction, removed)
                self._runs.put(transaction, stored)
            else:
                self._runs.expect_unchanged(transaction, stored)
            self._runs.amend(transaction, stored.id, fields)
            also(transaction, stored)
            amended.append(stored.id)
        broken = await transaction.commit()
        if view := _view.get():
            view.clear()
        return None if broken else amended


@asynccontextmanager
async def opened(settings: Settings, database: Database) -> AsyncIterator[History]:
    """History for a command, wholly caught up.

    If there is no file here, `serve` may keep history elsewhere. A new file would then be a copy that nothing clears,
    so this one is filled from Redis and deleted afterwards.
    """
    with ExitStack() as stack:
        if is_throwaway := not settings.database_url and not existing_file(settings):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder()))
            settings = dataclasses.replace(settings, data_dir=Path(folder))
        history = History(settings, database)
        stack.callback(history.close)
        history.is_throwaway = is_throwaway
        while await history.writer.advance():
            pass
        yield history
