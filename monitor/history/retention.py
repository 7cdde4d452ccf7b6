"""Drops runs from history: by age, and, beyond --history-gb, the oldest clean ones before any flagged one."""

from functools import partial

from sqlalchemy import ColumnElement, Connection, select, true, update

from monitor.history import metrics, rows, trends
from monitor.history.sql import Sql
from monitor.history.tables import runs, state
from monitor.history.writer import BATCH, Writer
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.feed import Feed
from monitor.store.runs import Runs

_GIB = 2**30


class HistoryRetention:
    """A run that Redis keeps for a pin or a hold stays here too."""

    def __init__(self, settings: Settings, sql: Sql, database: Database, writer: Writer) -> None:
        self._settings, self._sql, self._database, self._writer = settings, sql, database, writer
        self.limit_bytes = int(settings.history_gb * _GIB)

    async def sweep(self) -> None:
        now = await self._database.now()
        oldest = now - self._settings.retention_days * 86400
        await self._drop("age", runs.c.at < int(oldest * 1e6))
        for flagged in (False, True):
            await self._drop("bytes", runs.c.flagged == flagged)
        await self._writer.change(partial(_tidy, now=now))
        await Feed(self._database).trim_removals(oldest)

    async def _drop(self, reason: str, among: ColumnElement[bool]) -> None:
        after = None
        while reason == "age" or (await self._writer.refresh()).bytes > self.limit_bytes:
            if not (oldest := await self._sql.run(partial(_oldest, among=among, after=after))):
                return
            kept, after = await Runs(self._database).kept([run_id for _, run_id, _ in oldest]), oldest[-1][0]
            if sizes := {at: size for at, run_id, size in oldest if run_id not in kept}:
                work = partial(rows.remove, keys=list(sizes)) if reason == "age" else partial(self._cut, sizes=sizes)
                metrics.EXPIRED.labels(reason).inc(await self._writer.change(work))

    def _cut(self, connection: Connection, sizes: dict[int, int]) -> int:
        """Removes as many of these runs as the cap demands, oldest first."""
        used, cut = connection.execute(select(state.c.bytes, state.c.cut)).one()
        keys = []
        for at, size in sizes.items():
            if used > self.limit_bytes:
                keys.append(at)
                used -= size
        connection.execute(update(state).values(cut=max([cut, *keys])))
        return rows.remove(connection, keys)


def _oldest(connection: Connection, among: ColumnElement[bool], after: int | None) -> list[tuple[int, str, int]]:
    found = select(runs.c.at, runs.c.id, runs.c.bytes).where(among, true() if after is None else runs.c.at > after)
    return [(at, run_id, size) for at, run_id, size in connection.execute(found.order_by(runs.c.at).limit(BATCH))]


def _tidy(connection: Connection, now: float) -> None:
    trends.trim(connection, now)
    if connection.dialect.name == "sqlite":  # Shrinks the file. The driver frees only one page for each call.
        free = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
        for _ in range(min(free, 5000)):
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
