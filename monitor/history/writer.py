"""Follows the feed into SQL. Any number of writers may share a database, and any may die at any moment.

A writer reads the state, then Redis, and writes only if the state's revision is still the same. So what it writes is
never older than what is there, and a removed run never comes back from a batch that was read before its removal.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
import structlog
import zstandard
from sqlalchemy import Connection, select, update

from monitor.errors import Unavailable
from monitor.history import metrics, removal, rows
from monitor.history.index import index_for
from monitor.history.sql import Sql
from monitor.history.tables import state
from monitor.metrics.stored import LOST
from monitor.store import upgrade
from monitor.store.database import Database
from monitor.store.feed import Feed, Heads
from monitor.store.runs import Runs, Stored
from monitor.trajectory import Record

BATCH = 500
_WRITE_SECONDS = 120

_log = structlog.get_logger()
_Result = TypeVar("_Result")


class State(Record):
    """The row of `tables.state`."""

    revision: int = 0
    position: int = 0
    removed: int = 0
    purged: int = 0
    bytes: int = 0
    cut: int = 0


class Writer:
    def __init__(self, sql: Sql, database: Database) -> None:
        self._sql, self._database, self._feed, self._runs = sql, database, Feed(database), Runs(database)
        self._name, self._turn = secrets.token_hex(8), asyncio.Lock()
        self.state = State()  # As it was last read or written.
        self.failure: str | None = None  # Why the latest write failed, if it did. A full disk can still be read.

    def has_reached(self, heads: Heads) -> bool:
        return self.state.position >= heads.changes and self.state.removed >= heads.removals

    async def refresh(self) -> State:
        self.state = await self._sql.run(_read_state)
        return self.state

    async def advance(self) -> bool:
        """Applies the removals that are due, or else a batch of changes. Returns whether more may be waiting."""
        converted = await upgrade.convert_batch(self._database)
        async with self._turn:
            seen, heads = await self.refresh(), await self._feed.heads()
            if seen.position > heads.changes:  # Redis was emptied or rolled back. Copying runs again is harmless.
                # From any further back, the runs that Redis has dropped would count as missed.
                position, removed = min(heads.dropped, heads.changes), min(seen.removed, heads.removals)
                purged = min(seen.purged, removed)
                await self._write(seen, lambda _: None, position=position, removed=removed, purged=purged)
                return True
            if seen.removed < heads.removals:
                await self._remove(seen)
                return True
            if seen.position == heads.changes:
                return converted
            changes = await self._feed.changes(seen.position, BATCH)
            # The latest changes may have been to runs that have left the feed since.
            position = max([*changes.values(), heads.changes if len(changes) < BATCH else 0])
            missed = heads.dropped if seen.position < heads.dropped else 0
            is_written = await self._copy(seen, changes, missed, position=position, cut=max(seen.cut, missed))
            return converted or len(changes) == BATCH or not is_written

    async def copy_now(self, run_ids: Iterable[str]) -> None:
        """Copies these runs ahead of their turn in the feed."""
        async with self._turn:
            while not await self._copy(await self.refresh(), run_ids):
                pass

    async def change(self, work: Callable[[Connection], _Result]) -> _Result:
        """Calls `work` with the write lock held. Unlike a copy, it does not depend on what was read before."""

        def in_turn(connection: Connection) -> tuple[_Result, State]:
            connection.execute(update(state).values(revision=state.c.revision + 1))
            return work(connection), _read_state(connection)

        async with self._turn:
            result, self.state = await self._sql.run(in_turn, seconds=_WRITE_SECONDS)
        return result

    async def purge(self) -> bool:
        """Clears removed runs from the database's files. False if a long read is in the way."""
        if (seen := await self.refresh()).purged < seen.removed:
            if not await self._sql.run(index_for(self._sql.engine.dialect.name).purge, seconds=None):
                return False
            await self.change(lambda connection: connection.execute(update(state).values(purged=seen.removed)))
        return True

    async def report(self) -> None:
        """Tells Redis's retention what it must keep, also while the database is away."""
        await self._feed.report(self._name, self.state.position)
        metrics.UP.set(not (self.failure or self._sql.failure))
        metrics.BYTES.set(self.state.bytes)

    async def _copy(self, seen: State, run_ids: Iterable[str], missed: int = 0, **progress: int) -> bool:
        hashes = await self._runs.hashes(run_ids)

        def copy(connection: Connection) -> tuple[int, int]:
            readable = [stored for run_id, fields in hashes.items() if (stored := _decoded(run_id, fields))]
            return rows.write(connection, readable, missed), len(hashes) - len(readable)

        if (counts := await self._write(seen, copy, **progress)) is None:
            return False
        metrics.WRITTEN.inc(counts[0])
        LOST.labels("unreadable").inc(counts[1])
        return True

    async def _remove(self, seen: State) -> None:
        if not (due := await self._feed.removals(seen.removed, 20)):
            return

        def remove(connection: Connection) -> list[str]:
            return [run_id for _, each in due for run_id in removal.apply(connection, each)]

        found = await self._write(seen, remove, removed=due[-1][0])
        transaction = self._database.transaction()
        for run_id in found or ():
            self._runs.drop(transaction, run_id)
        await transaction.commit()

    async def _write(self, seen: State, work: Callable[[Connection], _Result], **progress: Any) -> _Result | None:
        """None, with nothing written, if another writer has written since `seen` was read."""

        def if_unchanged(connection: Connection) -> tuple[_Result | None, State]:
            claim = (
                update(state).where(state.c.revision == seen.revision).values(revision=seen.revision + 1, **progress)
            )
            return work(connection) if connection.execute(claim).rowcount else None, _read_state(connection)

        try:
            result, self.state = await self._sql.run(if_unchanged, seconds=_WRITE_SECONDS)
        except Unavailable as error:
            self.failure = str(error)
            raise
        self.failure = None
        return result


def _read_state(connection: Connection) -> State:
    return State(*connection.execute(select(state)).one())


def _decoded(run_id: str, hash_fields: dict[bytes, bytes]) -> Stored | None:
    """One damaged run must not stop the feed."""
    try:
        stored = Stored.decode(hash_fields)
        stored.trajectory()
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError, zstandard.ZstdError) as error:
        _log.error("a damaged run is left out of history", run=run_id, why=type(error).__name__)
        return None
    return stored
