"""Paths that reviewers accepted for a task, besides those in the rubrics. They stay until someone withdraws them."""

from collections.abc import Iterable, Sequence

import msgspec

from monitor.errors import InputError
from monitor.rubric import Rubric
from monitor.store.database import Database, digest
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import ExpectedCall, Record, Trajectory, timestamp

MOST_PER_TASK = 100
_HOLDER = "accepted-path"


class AcceptedPath(Record, kw_only=True):
    """The calls of one run, redacted as they were stored."""

    task: str
    trajectory_id: str
    calls: tuple[ExpectedCall, ...]
    by: str
    at: str


def effect(run: Trajectory, rubrics: Sequence[Rubric]) -> str:
    """What an accepted path does to later runs like this one, in words. It follows `monitor.scoring.score`."""
    applying = [rubric for rubric in rubrics if rubric.applies(run)]
    levels = {level for rubric in applying for check, level in rubric.checks.items() if check == "reference"}
    references = [rubric.tasks[run.task] for rubric in applying if run.task is not None and run.task in rubric.tasks]
    matching = "Later runs of this task that make the same calls match"
    if references and all(reference.state is not None for reference in references):
        matching += ", if they also end in the state that the rubric gives"
    if run.success is not None:
        flags = "Runs that state their own outcome, as this one does, are never flagged for differing"
    elif levels and "flag" not in levels:
        flags = f"The rubric sets the reference check to {min(levels)}, so no run is flagged for differing"
    else:
        flags = "Those that match no valid path are flagged"
    return f"{matching}. {flags}. Other checks still apply, and stored runs are not checked again."


class AcceptedPaths:
    def __init__(self, database: Database) -> None:
        self._database, self._runs = database, Runs(database)
        self._tasks = database.key("path-tasks")  # A hash: each accepted run's id, to its task.

    async def for_tasks(self, tasks: Iterable[str | None]) -> dict[str, tuple[tuple[ExpectedCall, ...], ...]]:
        return {task: tuple(path.calls for path in paths) for task, paths in (await self._read(tasks)).items()}

    async def of_task(self, task: str | None) -> list[AcceptedPath]:
        return next(iter((await self._read([task])).values()), [])

    async def all(self) -> list[AcceptedPath]:
        tasks = sorted(task.decode() for task in await self._database.redis.hvals(self._tasks))
        return [path for paths in (await self._read(tasks)).values() for path in paths]

    async def accept(self, run: Trajectory, by: str) -> AcceptedPath:
        if run.task is None:
            raise InputError("This run names no task. Set the span attribute toolwatch.task on runs of a known task.")
        if run.hides_calls or any(call.args is None for call in run.calls):
            raise InputError("This run cannot be a reference: its trace does not show every call with its arguments.")
        if await self._database.redis.hlen(self._key(run.task)) >= MOST_PER_TASK:
            raise InputError(f"This task has {MOST_PER_TASK} accepted paths, the most allowed. Withdraw one first.")
        calls = tuple(ExpectedCall(tool=call.tool, args=call.args) for call in run.calls)
        at = timestamp(await self._database.now())
        path = AcceptedPath(task=run.task, trajectory_id=run.id, calls=calls, by=by, at=at)
        transaction = self._database.transaction()
        self.add(transaction, path)
        await transaction.commit()
        return path

    def add(self, transaction: Transaction, path: AcceptedPath) -> None:
        transaction.add("HSET", self._key(path.task), path.trajectory_id, msgspec.json.encode(path))
        transaction.add("HSET", self._tasks, path.trajectory_id, path.task)
        self._runs.pin(transaction, path.trajectory_id, _HOLDER)

    async def withdraw(self, run_ids: Iterable[str]) -> int:
        """Removes the paths that came from these runs, and says how many there were."""
        tasks, transaction = await self._database.redis.hgetall(self._tasks), self._database.transaction()
        accepted = [run_id for run_id in run_ids if run_id.encode() in tasks]
        for run_id in accepted:
            transaction.add("HDEL", self._key(tasks[run_id.encode()].decode()), run_id)
            transaction.add("HDEL", self._tasks, run_id)
            self._runs.unpin(transaction, run_id, _HOLDER)
        await transaction.commit()
        return len(accepted)

    async def _read(self, tasks: Iterable[str | None]) -> dict[str, list[AcceptedPath]]:
        asked = list(dict.fromkeys(filter(None, tasks)))
        reads = self._database.redis.pipeline(transaction=False)
        for task in asked:
            reads.hvals(self._key(task))
        return {
            task: sorted((msgspec.json.decode(value, type=AcceptedPath) for value in values), key=lambda p: p.at)
            for task, values in zip(asked, await reads.execute(), strict=True)
            if values
        }

    def _key(self, task: str) -> str:
        return self._database.key("paths", digest(task))
