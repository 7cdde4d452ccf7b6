"""Sorts failing verdicts into problems, in batches. A verdict is stored first, so grouping can never lose one."""

import asyncio
from collections.abc import Sequence

import structlog
from msgspec import structs

from monitor.judge import grouping
from monitor.judge.errors import CallError
from monitor.judge.grouping import Assignment
from monitor.judge.live import metrics
from monitor.judge.live.clients import LONGEST_WAIT_SECONDS, Clients
from monitor.judge.live.problems import MOST_PROBLEMS, Problem, ProblemStore
from monitor.judge.live.ungrouped import Ungrouped, UngroupedRun
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.runs import Runs, Stored, judged_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Trajectory

BATCH_RUNS = 12
# A batch that is not full waits for more runs: briefly while the budget is ample, since each call repeats the titles.
WAIT_SECONDS, _WAIT_SECONDS_ON_A_TIGHT_BUDGET = 5, 300
RETRY_SECONDS = 60
_TOKENS_PER_TITLE = 100  # Of the model's window. A title takes about a fifth of that.

_log = structlog.get_logger()


class Grouper:
    def __init__(self, settings: Settings, database: Database, rubrics: LiveRubrics, clients: Clients) -> None:
        self._database, self._rubrics, self._clients = database, rubrics, clients
        self._runs, self._problems, self._waiting = Runs(database), ProblemStore(database), Ungrouped(database)
        self._turn = database.key("problems", "grouping")
        self._timeout = settings.judge_timeout + LONGEST_WAIT_SECONDS

    async def group_batch(self) -> bool:
        """Replicas take turns, so that each batch sees the problems of the one before. True if more may be due."""
        turn_seconds = int(self._timeout) + 10
        if not await self._due() or not await self._database.redis.set(self._turn, 1, nx=True, ex=turn_seconds):
            return False
        try:
            if batch := await self._due():
                await self._group(batch)
        finally:
            await self._database.redis.delete(self._turn)
        return True

    async def _due(self) -> list[UngroupedRun]:
        """The next batch, if one is full or has waited long enough. Its runs are of one agent and one rubric."""
        now = await self._database.now()
        if not (queues := await self._waiting.by_agent_and_rubric(now)):
            return []
        spent = await (await self._clients.get()).budget.state()
        is_tight = spent.tokens_used > spent.tokens_per_hour / 2 or spent.dollars_used > spent.dollars_per_hour / 2
        wait = _WAIT_SECONDS_ON_A_TIGHT_BUDGET if is_tight else WAIT_SECONDS
        due = (queue for queue in queues if len(queue) >= BATCH_RUNS or queue[0].since <= now - wait)
        return next(due, [])[:BATCH_RUNS]

    async def _group(self, batch: Sequence[UngroupedRun]) -> None:
        rubric = batch[0].rubric
        found = await self._runs.get_many(entry.run_id for entry in batch)
        runs = [run for run in found if grouping.ungrouped(run, rubric)]
        try:
            async with asyncio.timeout(self._timeout):
                assignments = await self._ask(runs, rubric) if runs else []
        except (CallError, TimeoutError):  # The provider is failing, or the budget is spent.
            await self._waiting.postpone(batch, RETRY_SECONDS)
            return
        while (grouped := await self._store(batch, runs, assignments)) is None:
            pass
        metrics.GROUPING.labels("grouped").inc(grouped)
        metrics.GROUPING.labels("ungrouped").inc(sum(len(grouping.ungrouped(run, rubric)) for run in runs) - grouped)

    async def _ask(self, runs: Sequence[Trajectory], rubric: str) -> list[Assignment]:
        if not any(each.name == rubric for each in self._rubrics.current):
            return []
        client = await self._clients.of_rubric(rubric, self._rubrics.current)
        known = await self._problems.titles(runs[0].agent, most=client.model.window // _TOKENS_PER_TITLE)
        answer, usage = await client.ask(grouping.question(runs, rubric, known))
        client.spending.add_overhead(usage)
        if not isinstance(answer, CallError):
            return [structs.replace(each, title=client.model.scrub(each.title)) for each in answer]
        if answer.reason in ("too_long", "over_budget") and len(runs) > 1:
            return await self._ask(runs[::2], rubric) + await self._ask(runs[1::2], rubric)
        _log.warning("some verdicts stay ungrouped", runs=len(runs), reason=answer.reason, why=str(answer))
        return []

    async def _store(
        self, batch: Sequence[UngroupedRun], asked: Sequence[Trajectory], assignments: Sequence[Assignment]
    ) -> int | None:
        """Counts the verdicts that it has grouped. None if a run changed meanwhile, and nothing was written."""
        transaction, now, grouped = self._database.transaction(), await self._database.now(), 0
        known = (await self._problems.read()).by_id
        stored = await self._runs.read_many(entry.run_id for entry in batch)
        for entry in batch:
            if run := stored.get(entry.run_id):
                self._runs.expect_unchanged(transaction, run)
                if _judged_again(run.trajectory(), asked, entry.rubric):
                    continue  # Its new reasons wait for the next batch.
                own = [each for each in assignments if each.run_id == run.id]
                grouped += self._assign(transaction, run, own, known, now)
            self._waiting.remove(transaction, entry)
        return None if await transaction.commit() else grouped

    def _assign(
        self,
        transaction: Transaction,
        run: Stored,
        assignments: Sequence[Assignment],
        known: dict[str, Problem],
        now: float,
    ) -> int:
        problem_of = {}
        for each in assignments:
            problem_id = each.problem or (new := Problem.named(run.record.agent, each.title)).id
            if not each.problem and problem_id not in known:
                if len(known) >= MOST_PROBLEMS:
                    continue
                known[problem_id] = new
            problem_of[each.verdict] = problem_id
        self._problems.add(transaction, {known[key] for key in problem_of.values() if key in known}, now)
        for judged in run.judged():
            verdicts = tuple(structs.replace(v, problem=problem_of.get(v, v.problem)) for v in judged.verdicts)
            if verdicts != judged.verdicts:
                # The new time keeps these faults out of a decision made on a page that did not list them yet.
                self._runs.amend(transaction, run.id, judged_field(structs.replace(judged, verdicts=verdicts, at=now)))
        return len(problem_of)


def _judged_again(run: Trajectory, asked: Sequence[Trajectory], rubric: str) -> bool:
    before = [verdict for each in asked if each.id == run.id for verdict in grouping.ungrouped(each, rubric)]
    return grouping.ungrouped(run, rubric) != before
