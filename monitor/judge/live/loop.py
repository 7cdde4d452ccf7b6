"""The `judge` role: takes jobs from the queue, keeps their leases, and ends each with a verdict or a dead letter."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import TypeVar, TypeVarTuple

import structlog
from msgspec import structs

from monitor.errors import InputError, Unavailable
from monitor.judge import asking, conversation
from monitor.judge.asking import Assessment
from monitor.judge.decisions import HOW_TO_JUDGE, decision
from monitor.judge.errors import CallError
from monitor.judge.live import jobs, metrics
from monitor.judge.live.audits import Audits
from monitor.judge.live.budget import Budget
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.clients import Clients
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.grouper import Grouper
from monitor.judge.live.jobs import Job, JobDelivery, Jobs
from monitor.judge.live.suggester import Suggester
from monitor.judge.live.verdicts import Recorder
from monitor.rubric import Rubric
from monitor.runtime.export import Exporter
from monitor.runtime.loop import repeat
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.store.runs import Runs
from monitor.trajectory import Gap, Trajectory

MOST_DELIVERIES = 5
MOST_STRIKES = 4  # See Job.strikes.
PATIENCE_SECONDS = 120  # Beyond --judge-timeout, before a worker that holds jobs and does nothing fails its probe.
_HAND_BACK_SECONDS = 1

_log = structlog.get_logger()
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


async def run(settings: Settings, database: Database, rubrics: LiveRubrics, *, scripted: bool = False) -> None:
    async def show_load() -> None:
        metrics.show_load(await Jobs(database).state(), await budget.state())

    async def calibrate() -> None:
        await Calibration(database).trim()
        metrics.show_calibration(await Calibration(database).report())
        await Audits(database).trim(settings, await database.now())
        await Jobs(database).tidy()

    budget = Budget(database, settings)
    async with asyncio.TaskGroup() as group:
        group.create_task(repeat("judge-load", show_load, pause=1))
        group.create_task(repeat("calibration", calibrate, pause=5))
        if not settings.judge_model:
            _log.warning("judging is off; checks, rules and drift are on", to_turn_it_on=HOW_TO_JUDGE)
            return
        dispatcher = Dispatcher(settings, database)
        group.create_task(repeat("conversations", lambda: dispatcher.close_conversations(rubrics.current), pause=1))
        clients = Clients(settings, database, scripted=scripted)
        for rubric in (None, *rubrics.current):  # A model that cannot be used is named now, not at its first job.
            await clients.get(rubric)
        patience = settings.judge_timeout + PATIENCE_SECONDS
        grouper, suggester = (
            Grouper(settings, database, rubrics, clients),
            Suggester(settings, database, rubrics, clients),
        )
        group.create_task(repeat("grouping", grouper.group_batch, pause=1, patience=patience))
        group.create_task(repeat("suggestions", suggester.answer_one, pause=1, patience=patience))
        with closing(Exporter(settings.export_endpoint)) as exporter:
            await JudgeWorker(settings, database, rubrics, clients, exporter).run()


class JudgeWorker:
    def __init__(
        self, settings: Settings, database: Database, rubrics: LiveRubrics, clients: Clients, exporter: Exporter
    ) -> None:
        self._settings, self._database, self._rubrics, self._clients = settings, database, rubrics, clients
        self._jobs, self._runs, self._recorder = Jobs(database), Runs(database), Recorder(database, exporter)
        self._held: dict[bytes, tuple[JobDelivery, asyncio.Task[None]]] = {}
        self._asking: Counter[str] = Counter()  # By model: the jobs that are in a call, or waiting to make one.
        self._vacancy = asyncio.Event()
        self._next_reclaim = 0.0
        self._paused_for: str | None = None

    async def run(self) -> None:
        patience = self._settings.judge_timeout + PATIENCE_SECONDS
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(repeat("judge-state", self._publish_state, pause=0.5))
                group.create_task(repeat("judge", self._take, pause=0))
                group.create_task(repeat("judge-leases", self._renew, pause=jobs.LEASE_SECONDS / 5))
                group.create_task(repeat("judge-progress", self._wait_for_progress, pause=1, patience=patience))
        finally:
            held = list(self._held.values())
            for _, task in held:
                task.cancel()
            with suppress(Unavailable, TimeoutError), outages():  # Otherwise the leases run out by themselves.
                async with asyncio.timeout(_HAND_BACK_SECONDS):
                    await asyncio.gather(*(task for _, task in held), return_exceptions=True)
                    await self._jobs.hand_back(delivery for delivery, _ in held)

    async def _take(self) -> None:
        self._vacancy.clear()
        # Holds 1.5 jobs for each call allowed, so that prompts are written and verdicts stored during other calls.
        if (room := self._settings.judge_concurrency * 3 // 2 - len(self._held)) <= 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._vacancy.wait(), 1)
            return
        deliveries = []
        if time.monotonic() >= self._next_reclaim:
            deliveries = await self._jobs.reclaim(room)
            self._next_reclaim = time.monotonic() + (0 if len(deliveries) == room else 1)
        for delivery in deliveries or await self._jobs.take(room, wait_seconds=1):
            if delivery.id not in self._held:
                self._held[delivery.id] = delivery, asyncio.create_task(self._run_job(delivery))

    async def _renew(self) -> None:
        await self._jobs.renew(list(self._held))
        for client in list(self._clients.loaded.values()):
            if client.breaker.in_flight:
                await client.budget.renew_first_call()

    async def _wait_for_progress(self) -> None:
        self._clients.progress.clear()
        if self._held:
            await self._clients.progress.wait()

    async def _publish_state(self) -> None:
        names = {self._clients.model_name(rubric) for rubric in (None, *self._rubrics.current)}
        clients = [client for name, client in self._clients.loaded.items() if name in names]
        metrics.show_judges(self._rubrics.current, self._clients.model_name, scripted=self._clients.scripted)
        error = next(filter(None, (client.breaker.paused_by for client in clients)), None)
        metrics.PAUSED.set(error is not None)
        if error and error.reason != self._paused_for:
            _log.error("judging paused; jobs wait", reason=error.reason, why=str(error))
        elif self._paused_for and not error:
            _log.info("judging resumed")
        self._paused_for = error.reason if error else None
        if error:
            await self._jobs.note_pause(f"{error.reason}: {error}", seconds=3)
        for client in clients:
            await client.spending.publish_price()

    async def _run_job(self, delivery: JobDelivery) -> None:
        try:
            await self._handle(delivery)
        except Exception:
            _log.exception("a job failed, and will be delivered again", entry=delivery.id.decode())
        finally:
            del self._held[delivery.id]
            self._vacancy.set()
            self._clients.progress.set()

    async def _handle(self, delivery: JobDelivery) -> None:
        async def drop(outcome: str) -> None:
            await self._despite_outages(self._recorder.drop, delivery, outcome)

        if (job := delivery.job) is None:
            return await drop("undecodable")
        if not await self._despite_outages(self._jobs.is_open, job):
            return await drop("duplicate")
        if not (turns := await self._despite_outages(self._runs.get_many, job.run_ids)):
            return await drop("run_gone")
        if rubric := next((r for r in self._rubrics.current if r.name == job.rubric and r.criteria), None):
            result = await self._assess(delivery, job, turns, rubric)
        else:
            result = Assessment(decision(job.rubric, "rubric_gone"))
        if result:
            await self._despite_outages(self._recorder.record, delivery, job, turns, result)
        return None

    async def _assess(
        self, delivery: JobDelivery, job: Job, turns: list[Trajectory], rubric: Rubric
    ) -> Assessment | None:
        """None if the job has gone back to the queue."""
        try:
            client = await self._clients.get(rubric)
        except InputError as error:  # An edit of the rubric has named it since start-up.
            return asking.failure(None, rubric, CallError("unknown_model", str(error)))
        if delivery.count > MOST_DELIVERIES:
            message = f"{MOST_DELIVERIES} workers took the job, and none finished it"
            return asking.failure(client.model, rubric, CallError("abandoned", message))
        if client.breaker.paused_by and self._asking[client.model.name] and len(self._clients.loaded) > 1:
            await asyncio.sleep(1)  # Jobs that wait for one failing model must not keep out those of the others.
            await self._despite_outages(self._put_back, delivery, job)
            return None
        whole = conversation.join(turns)
        if gone := len(job.run_ids) - len(turns):
            gap = Gap(kind="turns_gone", message=f"{gone} of the conversation's turns are no longer stored.")
            whole = structs.replace(whole, gaps=(*whole.gaps, gap))
        metrics.prepare(whole, rubric)
        self._asking[client.model.name] += 1
        try:
            result = await asking.assess(client, whole, rubric)
        except CallError as error:
            # An outage counts against no job. A job is to blame only if it fails while others are answered.
            fails_alone = job.failed_at is not None and client.answered_at > job.failed_at
            strikes = job.strikes + (fails_alone and error.reason != "rate_limited")
            if strikes >= MOST_STRIKES:
                return asking.failure(client.model, rubric, error)
            retry = structs.replace(job, failed_at=time.time(), strikes=strikes)
            await self._despite_outages(self._put_back, delivery, retry)
            return None
        finally:
            self._asking[client.model.name] -= 1
        client.spending.observe(whole, result.judging)
        return result

    async def _put_back(self, delivery: JobDelivery, job: Job) -> None:
        """At the end of the queue, so that another job makes the next attempt."""
        transaction = self._database.transaction()
        self._jobs.close(transaction, delivery)
        self._jobs.add(transaction, job)
        await transaction.commit()

    async def _despite_outages(
        self, work: Callable[[*_Arguments], Awaitable[_Result]], *arguments: *_Arguments
    ) -> _Result:
        """Waits out an outage of Redis, which must cost neither a delivery nor a reply already paid for."""
        while True:
            with suppress(Unavailable), outages():
                return await work(*arguments)
            self._clients.progress.set()
            await asyncio.sleep(1)
