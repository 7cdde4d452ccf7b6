"""A support agent whose behaviour a test can bend, and seeded streams of its runs."""

import itertools
import json
import random

from monitor.drift.detector import Detector
from monitor.drift.live.store import DriftStore
from monitor.drift.observation import observe
from monitor.drift.state import AgentState
from monitor.trajectory import Call, Trajectory


class Traffic:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self._numbers = itertools.count()

    def run(self, *, policy=0.66, errors=0.02, bend=None, agent="support", version="1.4.2", model="model-a", **fields):
        """`policy` is the share of runs that call lookup_policy, which no other tool predicts."""
        draw = self.random.random
        status = "error" if draw() < errors else "ok"
        calls = [Call(tool="check_order", args={"order_id": "A17"}, status=status)]
        if draw() < policy:
            calls.append(Call(tool="lookup_policy", args={"topic": "refund"}, status="ok"))
        if draw() < 0.5:
            calls.append(Call(tool="issue_refund", args={"order_id": "A17", "amount": 40}, status="ok"))
        calls = tuple(bend(calls, draw) if bend else calls)
        run_id = f"run-{next(self._numbers)}"
        return Trajectory(id=run_id, agent=agent, version=version, model=model, calls=calls, **fields)

    def runs(self, count, **behaviour):
        return [self.run(**behaviour) for _ in range(count)]


class Watch:
    """A detector that has learned the healthy agent, fed one run a second."""

    def __init__(self, seed=0, baseline=2000, *, traffic=Traffic, rubrics=(), **behaviour):
        self.rubrics = rubrics
        self.traffic, self.detector, self.now, self.seen = traffic(seed), Detector(AgentState("support")), 0, {}
        self.detector.seed([observe(run) for run in self.traffic.runs(baseline, **behaviour)])

    def send(self, count, **behaviour):
        for run in self.traffic.runs(count, **behaviour):
            self.now += 1
            self.seen[run.id] = run
            self.detector.add(observe(run, self.rubrics), self.now)
        return self

    def canary(self, count, share, **behaviour):
        for _ in range(count):
            self.send(1, **(behaviour if self.traffic.random.random() < share else {}))
        return self

    @property
    def episodes(self):
        return list(self.detector.changed.values())

    @property
    def episode(self):
        (only,) = self.episodes
        return only

    @property
    def baseline(self):
        return self.detector.agent.baselines[self.detector.current_baseline()]


def calls(run, tool):
    return any(call.tool == tool for call in run.calls)


def write(path, runs, **fields):
    def line(run):
        calls = [{"tool": call.tool, "args": call.args, "status": call.status} for call in run.calls]
        return json.dumps({"id": run.id, "agent": run.agent, "version": run.version, "calls": calls} | fields)

    path.write_text("\n".join(map(line, runs)))
    return path


async def observed(database, runs, *, ago=0):
    step = database.transaction()
    DriftStore(database).observe(step, runs, now := await database.now() - ago)
    assert not await step.commit()
    return now
