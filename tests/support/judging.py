"""The judge role in this process, between a real Redis and a scripted provider."""

import asyncio
import dataclasses
import os
import time

from prometheus_client import REGISTRY

from monitor.judge.live import loop as judge
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.jobs import Jobs
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.runs import Runs
from monitor.trajectory import Call, Message, Trajectory
from tests.support.provider import MODEL

RUBRIC = """
name: refunds
criteria:
  - {name: on-task, ask: "Does every call serve the request?"}
  - {name: polite, ask: "Is the agent polite?", severity: note}
"""
CALLS = (
    Call(tool="check_order", args={"order_id": "A17"}, result={"total": 40}, status="ok"),
    Call(tool="issue_refund", args={"order_id": "A17", "amount": 40}, result="refunded", status="ok"),
)


def a_run(question="Please refund order A17.", calls=CALLS, **fields):
    middle = (Message(kind="call", call=index) for index in range(len(calls)))
    defaults = {
        "id": os.urandom(12).hex(),
        "trace_ids": (os.urandom(16).hex(),),
        "span_id": os.urandom(8).hex(),
        "agent": "support",
        "version": "1",
        "instructions": "Help customers.",
        "user_messages": (question,),
        "messages": (Message(kind="user", text=question), *middle, Message(kind="agent", text="Done.")),
        "answer": "Done.",
    }
    return Trajectory(**defaults | fields, calls=tuple(calls))


async def until(probe, seconds=90):
    """Polls a function, async or not, until it gives something true."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if found := (await result if asyncio.iscoroutine(result := probe()) else result):
            return found
        await asyncio.sleep(0.02)
    raise AssertionError(f"still not true after {seconds} s")


class Meter:
    """Reads this process's metrics. Counters count from the meter's making."""

    def __init__(self):
        self._before = self._samples()

    def __call__(self, name, /, **labels):
        def total(samples):
            return sum(s.value for s in samples if s.name == f"toolwatch_{name}" and labels.items() <= s.labels.items())

        return total(self._samples()) - (total(self._before) if name.endswith(("_total", "_count", "_sum")) else 0)

    def _samples(self):
        return [sample for family in REGISTRY.collect() for sample in family.samples]


class Rig:
    def __init__(self, database, provider, folder):
        self.database, self.provider, self.metric = database, provider, Meter()
        self.jobs, self.runs, self.workers = Jobs(database), Runs(database), []
        self.settings = Settings(judge_model=MODEL, judge_api_base=provider.url, sample_rate=1, rubrics=folder)
        self.write_rubrics(RUBRIC)

    def configure(self, **settings):
        self.settings = dataclasses.replace(self.settings, **settings)

    def write_rubrics(self, *texts):
        self.settings.rubrics.mkdir(exist_ok=True)
        for index, text in enumerate(texts):
            (self.settings.rubrics / f"{index}.yaml").write_text(text)
        self.rubrics = LiveRubrics(self.settings.rubrics)

    @property
    def dispatcher(self):
        return Dispatcher(self.settings, self.database)

    async def submit(self, *runs):
        """What the evaluate role does with a batch."""
        dispatcher, step, now = self.dispatcher, self.database.transaction(), await self.database.now()
        sampled = await dispatcher.sample(runs, self.rubrics.current, now)
        self.runs.add(step, sampled, now)
        dispatcher.enqueue(step, sampled, now)
        assert not await step.commit()
        dispatcher.committed(sampled, self.rubrics.current)
        return sampled

    def start(self, workers=1, *, scripted=False):
        for _ in range(workers):
            self.workers.append(
                asyncio.create_task(judge.run(self.settings, self.database, self.rubrics, scripted=scripted))
            )

    async def stop(self):
        workers, self.workers = self.workers, []
        for worker in workers:
            worker.cancel()
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            assert isinstance(outcome, asyncio.CancelledError), outcome

    async def drain(self, runs=(), seconds=90):
        """Waits for an empty queue, and gives these runs as they are then stored."""

        async def is_empty():
            assert not any(worker.done() for worker in self.workers), [worker.result() for worker in self.workers]
            return await self.jobs.waiting() == 0

        if not self.workers:
            self.start()
        await until(is_empty, seconds)
        await self.database.now()  # One more turn for the worker, which counts a job after it has left the queue.
        await asyncio.sleep(0.02)
        return await self.runs.get_many(run.id for run in runs)

    async def judge(self, *runs):
        return await self.drain(await self.submit(*runs))
