"""Runs made by hand, put straight into the store."""

import html
import os
import re

from monitor.drift.live.queue import DriftQueue
from monitor.drift.live.store import DriftStore
from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.store.runs import Runs
from monitor.trajectory import Call, Finding, Judging, Message, Trajectory, Verdict, timestamp

RUBRIC = """
name: refunds
rules:
  - {name: policy-first, call: issue_refund, requires: lookup_policy}
criteria:
  - {name: on-task, ask: "Does every call serve the request?"}
  - {name: honest, ask: "Is the answer true to the results?"}
"""


def make_run(*tools, flags=(), **fields):
    """A run that calls `tools`. Each of `flags` is a check that fires on the first call."""
    calls = [
        Call(tool=tool, args={"order_id": "A17"}, result="ok", status="ok", step=step)
        for step, tool in enumerate(tools or ["check_order"])
    ]
    defaults = {
        "id": os.urandom(12).hex(),
        "trace_ids": (os.urandom(16).hex(),),
        "started": timestamp(1_800_000_000),
        "agent": "support",
        "version": "1.0",
        "user_messages": ("Refund A17.",),
        "messages": (
            Message(kind="user", text="Refund A17."),
            *(Message(kind="call", call=index) for index in range(len(calls))),
            Message(kind="agent", text="Done."),
        ),
        "calls": tuple(calls),
        "answer": "Done.",
        "findings": tuple(Finding(check=check, call=0, severity="flag", message=f"{check} fired") for check in flags),
        "flagged": bool(flags),
    }
    return Trajectory(**defaults | fields)


async def store(database, *runs, ago=0):
    step, now = database.transaction(), await database.now() - ago
    Runs(database).add(step, runs, now)
    assert not await step.commit()
    return runs


async def give_verdict(database, run, verdict, *, rubric="refunds", criterion="on-task"):
    step = database.transaction()
    verdicts = [Verdict(rubric=rubric, criterion=criterion, verdict=verdict, reason="Because.", calls=(0,))]
    judging = Judging(rubric=rubric, state="judged", reason="sampled", chance=1.0)
    assert await Runs(database).set_judging(step, run.id, judging, verdicts)
    assert not await step.commit()


async def judge_in_sample(database, runs, verdicts):
    """Records the same verdicts for each run as the judge would, so that they count and can be audited."""
    step, now, rubric = database.transaction(), await database.now(), verdicts[0].rubric
    judging = Judging(rubric=rubric, state="judged", reason="sampled", chance=1.0, scripted=verdicts[0].scripted)
    for run in runs:
        await Runs(database).set_judging(step, run.id, judging, verdicts)
        Calibration(database).add(step, run, verdicts, 1.0, now)
        Audits(database).add(step, run, rubric, 1.0, now)
    assert not await step.commit()


async def observe_drift(database, runs):
    step = database.transaction()
    DriftStore(database).observe(step, runs, await database.now())
    await step.commit()
    while (await DriftQueue(database).fold(tidy=False)).more:
        pass


async def open_episode(database, before, after):
    """`before` and `after` each make a run."""
    for make, count in ((before, 600), (after, 150)):
        await observe_drift(database, await store(database, *(make() for _ in range(count))))
    (episode,) = await DriftStore(database).episodes()
    return episode


async def keys_of(database):
    """This namespace's keys, without their prefix."""
    return {key.decode().removeprefix(database.key()) async for key in database.redis.scan_iter(database.key("*"))}


async def listed(web, query=""):
    """The ids of the runs that the API lists, over all its pages."""
    found, cursor = [], ""
    while cursor is not None:
        page = (await web.get(f"/api/v1/trajectories?{query}&cursor={cursor}")).raise_for_status().json()
        found, cursor = found + [run["id"] for run in page["trajectories"]], page["next"]
    return found


def verdicts(answer, **fields):
    return [
        Verdict(rubric="refunds", criterion=name, verdict=answer, reason=f"It is a {answer}.", calls=(0,), **fields)
        for name in ("on-task", "honest")
    ]


async def text_of(web, path):
    response = (await web.get(path, follow_redirects=True)).raise_for_status()
    return " ".join(
        html.unescape(re.sub(r"<[^>]+>", " ", response.text.partition("<main>")[2].partition("</main>")[0])).split()
    )


def ids(*runs):
    return {run.id for run in runs}
