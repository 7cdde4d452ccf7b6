"""What people do with a problem: rename, merge, mute or resolve it. A resolved one is watched for its return."""

from functools import partial

from msgspec import UNSET, UnsetType, structs
from sqlalchemy import select

from monitor.errors import Conflict, InputError
from monitor.history import History, Selection, facet, tables
from monitor.judge import grouping
from monitor.judge.live.problems import Problem, Problems, ProblemStore, Status
from monitor.judge.live.ungrouped import Ungrouped
from monitor.review import occurrences
from monitor.store.database import Database
from monitor.trajectory import timestamp

_MOST_REGROUPED = 200


class Triage:
    def __init__(self, database: Database, history: History) -> None:
        self._database, self._history, self._store = database, history, ProblemStore(database)

    async def change(
        self, problem_id: str, by: str, *, title: str | None, status: Status | None, merged_into: str | UnsetType | None
    ) -> Problem | None:
        """None if there is no such problem. A `merged_into` of None undoes a merge."""
        known, now, target = await self._store.read(), await self._database.now(), None
        if not (problem := await self._find(known, problem_id)):
            return None
        if problem.merged_into and merged_into is not None:
            raise Conflict(f"{problem.changed_by} has merged this problem into {known.root(problem.id)}.")
        if status == "resolved" or merged_into:
            await self._require_grouped(problem)
        if merged_into:
            target = await self._merge_target(known, problem, merged_into)
        if merged_into is not UNSET:
            problem = structs.replace(problem, merged_into=target.id if target else None)
        if status == "resolved":
            affected = partial(occurrences.versions_up_to, agent=problem.agent, members=known.members(problem.id))
            old_versions = dict.fromkeys([*problem.old_versions, *await self._history.query(affected)])
            problem = structs.replace(problem, resolved_at=now, old_versions=tuple(old_versions))
        problem = structs.replace(
            problem,
            title=title or problem.title,
            status=status or problem.status,
            changed_by=by,
            changed_at=timestamp(now),
        )
        if not await self._store.replace(known, problem, target):
            raise Conflict("Someone else changed this problem at the same moment.")
        return problem

    async def regroup(self, problem_id: str) -> int:
        """Queues for grouping the newest runs whose verdicts are still under a criterion, and counts them."""
        selection = Selection((facet("problem", problem_id),))
        run_ids = await self._history.recall(await self._history.ids(selection, limit=_MOST_REGROUPED))
        transaction, now, queued = self._database.transaction(), await self._database.now(), 0
        for run in await self._history.get_many(run_ids):
            rubrics = {verdict.rubric for verdict in run.verdicts if grouping.ungrouped(run, verdict.rubric)}
            for rubric in rubrics:
                Ungrouped(self._database).add(transaction, run, rubric, now)
            queued += bool(rubrics)
        await transaction.commit()
        return queued

    async def _find(self, known: Problems, problem_id: str) -> Problem | None:
        if problem := known.by_id.get(problem_id):
            return problem
        owner = select(tables.faults.c.agent).where(tables.faults.c.problem == problem_id).limit(1)
        agent = await self._history.query(lambda connection: connection.scalar(owner))
        return None if agent is None else Problem(id=problem_id, agent=agent)

    async def _merge_target(self, known: Problems, problem: Problem, target_id: str) -> Problem:
        if not (target := await self._find(known, known.root(target_id))):
            raise InputError("`merged_into` is not the id of a problem.")
        if target.id == problem.id:
            raise Conflict("Those two are already one problem.")
        if target.agent != problem.agent:
            raise InputError("Those problems are of different agents. Only one agent's problems can be merged.")
        await self._require_grouped(target)
        return target

    async def _require_grouped(self, problem: Problem) -> None:
        """Every failure of a criterion lies under it until it is grouped, so that is no one thing going wrong."""
        fault = tables.faults.c
        of_check = select(fault.at).where(fault.problem == problem.id, fault.check.is_not(None)).limit(1)
        if not (
            problem.named_by_judge or problem.resolved_at or await self._history.query(lambda c: c.scalar(of_check))
        ):
            raise InputError("Failures that are not grouped yet can be muted, but not resolved or merged.")
