"""Asks `monitor.check_call` about every call of the recorded airline runs, as the agent would have before making it.

Prints how its answers compare with `eval`'s on the finished runs, and its time. The agent's whole message list and
tool schemas are passed each time, so the time includes reading them.
"""

import gzip
import json
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median, quantiles

import monitor
from monitor.rubric import load_rubrics

RUBRIC = Path(__file__).parent.parent / "rubrics" / "airline.yaml"
POLICY_DATE = "2024-05-15T20:00:00Z"  # 15:00 EST, as the airline's policy states.


def load(folder):
    for source in ("tau-bench", "tau2-bench"):
        with gzip.open(folder / f"{source}.jsonl.gz") as file:
            yield from (json.loads(line) | {"started": POLICY_DATE} for line in file)


def proposals(run):
    """For each call: the run up to the message that asks for it, and the call."""
    for at, message in enumerate(run["messages"]):
        so_far = {"started": run["started"], "tools": run["tools"], "messages": run["messages"][: at + 1]}
        for call in message.get("tool_calls") or ():
            yield so_far, {"id": call["id"], "tool": call["function"]["name"], "args": call["function"]["arguments"]}


def answers(result, at, names):
    fired = {(item.check, item.message) for item in result.findings if item.call == at and item.check in names}
    return fired | {(item.check, None) for item in result.undecided if item.call == at and item.check in names}


def compare(runs):
    """Counts of calls, and the CPU seconds of each check."""
    (rubric,) = load_rubrics(RUBRIC)
    names = {r.name for r in rubric.rules if not (r.condition and r.condition.variables & {"result", "status"})}
    counts, seconds = Counter(), []
    for run, scored in zip(runs, monitor.evaluate(runs, rubrics=RUBRIC).trajectories, strict=True):
        for at, (so_far, call) in enumerate(proposals(run)):
            start = time.thread_time()
            check = monitor.check_call(so_far, call, rubrics=RUBRIC)
            seconds.append(time.thread_time() - start)
            counts["calls"] += 1
            counts["refused"] += check.allowed is False
            counts["differ"] += answers(check, at, names) != answers(scored, at, names)
    return counts, seconds


if __name__ == "__main__":
    counts, seconds = compare(list(load(Path(sys.argv[1]))))
    print(f"{counts['calls']:,} calls, {counts['refused']} refused; {counts['differ']} differ from eval")
    print(f"CPU time: median {median(seconds) * 1000:.2f} ms, p99 {quantiles(seconds, n=100)[-1] * 1000:.2f} ms")
