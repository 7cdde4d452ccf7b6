"""The `judge` role: takes jobs from the queue, keeps their leases, and sees each to a verdict or a dead letter."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import TypeVar, TypeVarTuple

import structlog
from msgspec import structs

from monitor.errors import Unavailable
from monitor.judge import conversation
from monitor.judge.asking import Assessment, Judge
from monitor.judge.decisions import HOW_TO_JUDGE, decision
from monitor.judge.faults import PROVIDER_FAULTS, Fault, Gate
from monitor.judge.live import jobs, metrics
from monitor.judge.live.audits import Audits
from monitor.judge.live.budget import Budget
from monitor.judge.live.calibration import Calibration
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.jobs import Delivery, Job, Jobs
from monitor.judge.live.spending import Spending
from monitor.judge.live.verdicts import Recorder
from monitor.judge.model import Model, Usage
from monitor.rubric import Rubric
from monitor.runtime.export import Exporter
from monitor.runtime.loop import repeat
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.store.runs import Runs
from monitor.trajectory import Gap, Trajectory

MOST_DELIVERIES = 5
MOST_STRIKES = 4
PATIENCE_SECONDS = 120  # Beyond --judge-timeout, before a worker that holds jobs and does nothing fails its probe.
_HAND_BACK_SECONDS = 1

_log = structlog.get_logger()
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


async def run(settings: Settings, database: Database, rubrics: LiveRubrics, *, scripted: bool = False) -> None:
    async def show_load() -> None:
        metrics.show_load(await Jobs(database).state(), await budget.state())

    async def calibrate() -> None:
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
        group.create_task(repeat("conversations", Dispatcher(settings, database).close_conversations, pause=1))
        model = await Model.load(settings, scripted=scripted)
        priced = model.price(1, 1).dollars is not None
        _log.info(
            "judging is on",
            model=model.name,
            window_tokens=model.window,
            tokens_per_hour=settings.judge_tokens_per_hour,
            dollars_per_hour=settings.judge_dollars_per_hour if priced else "no cap, as the model's price is unknown",
            **({"scripted": True} if scripted else {}),
        )
        with closing(Exporter(settings.export_endpoint)) as exporter:
            await Worker(settings, database, rubrics, model, exporter).run()


class Worker:
    def __init__(
        self, settings: Settings, database: Database, rubrics: LiveRubrics, model: Model, exporter: Exporter
    ) -> None:
        self._settings, self._database, self._rubrics = settings, database, rubrics
        self._jobs, self._runs, self._recorder = Jobs(database), Runs(database), Recorder(database, exporter)
        self._budget = Budget(database, settings)
        self._spending = Spending(database, self._budget, model)
        self._judge = Judge(model, Gate(settings.judge_concurrency), purse=self._spending, on_call=self._on_call)
        self._held: dict[bytes, tuple[Delivery, asyncio.Task[None]]] = {}
        self._vacancy = asyncio.Event()
        self._next_reclaim = self._answered_at = 0.0
        self._paused_for: str | None = None

    async def run(self) -> None:
        patience = self._settings.judge_timeout + PATIENCE_SECONDS
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(repeat("judge-state", self._publish_state, pause=0.5))
                group.create_task(repeat("judge", self._take, pause=0))
                group.create_task(repeat("judge-leases", self._renew, pause=jobs.LEASE_SECONDS / 5))
                group.create_task(repeat("judge-progress", self._see_progress, pause=1, patience=patience))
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
        # Half as many again as may call, so that prompts are written and verdicts stored while the model works.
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
                self._held[delivery.id] = delivery, asyncio.create_task(self._see_through(delivery))

    async def _renew(self) -> None:
        await self._jobs.renew(list(self._held))
        if self._judge.gate.in_flight:
            await self._budget.renew_first_call()

    async def _see_progress(self) -> None:
        self._judge.pulse.clear()
        if self._held:
            await self._judge.pulse.wait()

    async def _publish_state(self) -> None:
        model, fault = self._judge.model, self._judge.gate.paused_by
        metrics.show_judges(self._rubrics.current, model.name, scripted=model.scripted)
        metrics.PAUSED.set(fault is not None)
        if fault and fault.reason != self._paused_for:
            _log.error("judging paused; jobs wait", reason=fault.reason, why=str(fault))
        elif self._paused_for and not fault:
            _log.info("judging resumed")
        self._paused_for = fault.reason if fault else None
        if fault:
            await self._jobs.note_pause(f"{fault.reason}: {fault}", seconds=3)
        await self._spending.publish_price()

    def _on_call(self, outcome: str, usage: Usage, seconds: float) -> None:
        metrics.count_call(outcome, usage, seconds)
        if outcome not in PROVIDER_FAULTS:
            self._answered_at = time.time()

    async def _see_through(self, delivery: Delivery) -> None:
        try:
            await self._handle(delivery)
        except Exception:
            _log.exception("a job failed, and will be delivered again", entry=delivery.id.decode())
        finally:
            del self._held[delivery.id]
            self._vacancy.set()
            self._judge.pulse.set()

    async def _handle(self, delivery: Delivery) -> None:
        async def drop(outcome: str) -> None:
            await self._patiently(self._recorder.drop, delivery, outcome)

        if (job := delivery.job) is None:
            return await drop("undecodable")
        if not await self._patiently(self._jobs.is_open, job):
            return await drop("duplicate")
        if not (turns := await self._patiently(self._runs.get_many, job.run_ids)):
            return await drop("run_gone")
        if rubric := next((r for r in self._rubrics.current if r.name == job.rubric and r.criteria), None):
            result = await self._assess(delivery, job, turns, rubric)
        else:
            result = Assessment(decision(job.rubric, "rubric_gone"))
        if result:
            await self._patiently(self._recorder.record, delivery, job, turns, result)
        return None

    async def _assess(self, delivery: Delivery, job: Job, turns: list[Trajectory], rubric: Rubric) -> Assessment | None:
        """None if the job has gone back to the queue."""
        if delivery.count > MOST_DELIVERIES:
            fault = Fault("abandoned", f"{MOST_DELIVERIES} workers took the job, and none finished it")
            return self._judge.failure(rubric, fault, Usage())
        whole = conversation.join(turns)
        if gone := len(job.run_ids) - len(turns):
            gap = Gap(kind="turns_gone", message=f"{gone} of the conversation's turns are no longer stored.")
            whole = structs.replace(whole, gaps=(*whole.gaps, gap))
        metrics.prepare(whole.agent, whole.version, rubric)
        try:
            result = await self._judge.assess(whole, rubric)
        except Fault as fault:
            # An outage counts against no job. But one that keeps failing while others are answered is itself at fault.
            alone = job.failed_at is not None and self._answered_at > job.failed_at
            strikes = job.strikes + (alone and fault.reason != "rate_limited")
            if strikes >= MOST_STRIKES:
                return self._judge.failure(rubric, fault, Usage())
            await self._patiently(
                self._put_back, delivery, structs.replace(job, failed_at=time.time(), strikes=strikes)
            )
            return None
        self._spending.observe(whole, result.judging)
        return result

    async def _put_back(self, delivery: Delivery, job: Job) -> None:
        """At the end of the queue, so that another job makes the next attempt."""
        step = self._database.transaction()
        self._jobs.close(step, delivery)
        self._jobs.add(step, job)
        await step.commit()

    async def _patiently(self, work: Callable[[*_Arguments], Awaitable[_Result]], *arguments: *_Arguments) -> _Result:
        """Waits out an outage of Redis, which must cost neither a delivery nor a reply already paid for."""
        while True:
            with suppress(Unavailable), outages():
                return await work(*arguments)
            self._judge.pulse.set()
            await asyncio.sleep(1)
