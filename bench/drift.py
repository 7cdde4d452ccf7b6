"""False episodes, delays and cost of the drift detector, on streams resampled from recorded runs.

    python -m bench.drift [FOLDER] [--only delays|false|young|more|requests|cost] [--scale 0.25] [--seed N]

FOLDER holds the recorded runs, and defaults to ../shared/runs. docs/drift.md explains each table.
"""

import argparse
import asyncio
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from itertools import accumulate, chain, islice, product, repeat
from pathlib import Path
from statistics import mean, median

import numpy as np
from msgspec.structs import replace
from scipy.special import betaincinv

from bench import rig
from bench.workload import Workload
from monitor import files
from monitor.dialects import Reading
from monitor.drift.detector import Detector
from monitor.drift.live.queue import FOLD_SECONDS, DriftQueue
from monitor.drift.live.store import DriftStore
from monitor.drift.live.update import pack, unpack
from monitor.drift.observation import observe
from monitor.drift.state import AgentState
from monitor.scoring import score
from monitor.store.database import Database
from monitor.trajectory import Call
from tests.support.processes import RedisServer

BASELINE, STREAM, BUCKET = 2000, 20_000, 25
TAU = ("tau-bench/airline", "tau2-bench/airline", "agentrx/retail")


def load(folder):
    """Each domain is a set, and AgentDojo's four together are one more."""
    paths = [folder / f"{name}.jsonl.gz" for name in ("tau-bench", "tau2-bench", "agentrx", "agentdojo")]
    sets = defaultdict(list)
    for run in files.load(paths, Reading(), on_problem=print):
        sets[run.task.rpartition("/")[0]].append(replace(run, agent="agent"))
    sets["agentdojo/all"] = [run for name, runs in sets.items() if name.startswith("agentdojo") for run in runs]
    return sets


def observed(runs):
    return [observe(score(run, ())) for run in runs]


def usage(runs):
    counts = Counter(tool for run in runs for tool in sorted({call.tool for call in run.calls}))
    return {tool: count / len(runs) for tool, count in counts.items()}


def seeded(baseline):
    detector = Detector(AgentState("agent"))
    detector.seed(baseline)
    return detector


# Traffic: each returns the places, in the set, of a baseline's runs and then a stream's.


def steady(runs, rng):
    return rng.choices(range(len(runs)), k=BASELINE + STREAM)


def bursty(runs, rng):
    """Each run comes a geometric number of times in a row, three on average."""
    bursts = (repeat(place, 1 + int(math.log(1 - rng.random(), 2 / 3))) for place in steady(runs, rng))
    return list(islice(chain.from_iterable(bursts), BASELINE + STREAM))


def swinging(period):
    def traffic(runs, rng):
        """Half of the tasks gain up to 20% in weight as the others lose it.

        A hard split: the half that gains is the one that most uses the tool nearest to 50% usage.
        """
        rates = usage(runs)
        tool = min(rates, key=lambda name: abs(rates[name] - 0.5))
        tasks = sorted({run.task for run in runs})
        tasks.sort(key=lambda task: usage([run for run in runs if run.task == task]).get(tool, 0))
        gaining = set(tasks[len(tasks) // 2 :])
        signs, phase, places = [1 if run.task in gaining else -1 for run in runs], rng.random(), []
        for at in range(0, BASELINE + STREAM, 100):
            swing = 0.2 * math.sin(2 * math.pi * (at / period + phase))
            weights = list(accumulate(1 + swing * sign for sign in signs))
            places += rng.choices(range(len(runs)), cum_weights=weights, k=100)
        return places

    return traffic


def plain_method(runs, places):
    """Alarms of a plainer CUSUM, as a yardstick: tools, errors and neighbouring calls against fixed 99% bounds."""
    among, rows = {"run": "run"}, []
    for run in runs:
        tools = ["start", *(call.tool for call in run.calls), "end"]
        row = {("uses", call.tool): "run" for call in run.calls} | dict.fromkeys(zip(tools, tools[1:]), "run")  # noqa: B905, RUF007
        row |= {("failed", call.tool): ("uses", call.tool) for call in run.calls if call.status == "error"}
        among |= row
        rows.append({"run", *row})
    names = list(among)
    matrix = np.array([[name in row for name in names] for row in rows])
    hits = matrix[np.reshape(places, (-1, BUCKET))].sum(1)
    totals, first = hits[:, [names.index(among[name]) for name in names]], BASELINE // BUCKET
    k, n = hits[:first].sum(0), totals[:first].sum(0)
    rate = k / np.maximum(n, 1)
    usual = np.array([name[0] == "uses" for name in names]) & (rate >= 0.02) & (rate <= 0.98)
    dispersion = max(1, (hits[:first, usual].var(0, ddof=1) / (BUCKET * rate * (1 - rate))[usual]).mean())
    k, n = k / dispersion, n / dispersion
    high, low = np.where(k < n, betaincinv(k + 1, n - k, 0.99), 1), np.where(k > 0, betaincinv(k, n - k + 1, 0.01), 0)
    odds = np.array([1.5, 3, 10, 1 / 1.5, 1 / 3, 1 / 10])[:, None]
    bound = np.where(odds > 1, high, low)
    gains, costs, scores, alarms, alarmed = np.log(odds), np.log(1 - bound + bound * odds), 0, 0, False
    for k, n in zip(hits[first:], totals[first:], strict=True):
        scores = np.clip(scores + k * gains - n * costs, 0, 18 * dispersion)
        was, alarmed = alarmed, scores.max() > (6 if alarmed else 12) * dispersion
        alarms += alarmed and not was
    return alarms


def false_episodes(sets, streams, seed):
    kinds = {"steady": steady, "bursty": bursty, "swing, 10,000": swinging(10_000), "swing, 4,000": swinging(4000)}
    print("False episodes per 100,000 runs (the plain method's)")
    print(f"Each cell has {streams} streams of {STREAM:,} runs; a steady one has twice as many\n")
    table("set", *kinds)
    for name, runs in sets.items():
        pool, cells = observed(runs), []
        for kind, traffic in kinds.items():
            ours, plain, count = 0, 0, streams * (2 if traffic is steady else 1)
            for stream in range(count):
                places = traffic(runs, random.Random(f"{seed} {name} {kind} {stream}"))
                detector = seeded([pool[place] for place in places[:BASELINE]])
                for place in places[BASELINE:]:
                    detector.add(pool[place], 0)
                ours, plain = ours + len(detector.changed), plain + plain_method(runs, places)
            cells.append(f"{ours * 1e5 / count / STREAM:.1f} ({plain * 1e5 / count / STREAM:.1f})")
        row(name, *cells)


def young(sets, streams, seed):
    """With no seed file, testing starts when the baseline has only 500 runs."""
    print(f"False episodes in an unseeded agent's first 5,000 runs; {streams} streams in each cell\n")
    kinds = {"steady": steady, "bursty": bursty}
    table("set", *kinds)
    for name, runs in sets.items():
        pool, cells = observed(runs), Counter()
        for kind, stream in product(kinds, range(streams)):
            detector = seeded([])
            for place in kinds[kind](runs, random.Random(f"{seed} young {name} {kind} {stream}"))[:5000]:
                detector.add(pool[place], 0)
            cells[kind] += len(detector.changed)
        row(name, *cells.values())


# Faults: each returns the tool to blame, a healthy and a faulty copy of the set, and the share of faulty runs
# before and during the change.


def dropped(runs, tool, rng):
    return tool, runs, [replace(run, calls=tuple(c for c in run.calls if c.tool != tool)) for run in runs], 0, 0.3


def failing(runs, tool, rng):
    def with_status(status):
        return [
            replace(run, calls=tuple(replace(c, status=status) if c.tool == tool else c for c in run.calls))
            for run in runs
        ]

    return tool, with_status("ok"), with_status("error"), 0.02, 0.15


def new_tool(runs, tool, rng):
    def inserted(calls):
        at = rng.randint(0, len(calls))
        return (*calls[:at], Call(tool="new_tool", args={}, status="ok"), *calls[at:])

    return "new_tool", runs, [replace(run, calls=inserted(run.calls)) for run in runs], 0, 0.05


def incident(healthy, faulty, before, during, rng, baseline=BASELINE):
    """The fault lasts 1,000 runs, or until it is seen. The version's name never changes, so it gives no hint."""

    def draw(share):
        return rng.choice(faulty if rng.random() < share else healthy)

    detector = seeded([draw(before) for _ in range(baseline)])
    for _ in range(rng.randrange(250)):
        detector.add(draw(before), 0)
    detector.changed.clear()
    delay = recovery = math.inf
    for number in range(1, 5001):
        detector.add(draw(during), 0)
        if detector.changed:
            delay = min(delay, number)
            if number >= 1000:
                break
    for number in range(1, 2001):
        detector.add(draw(before), 0)
        if all(episode.ended for episode in detector.changed.values()):
            recovery = number
            break
    return delay, recovery, list(detector.changed.values())


def delays(sets, streams, seed):
    print(f"Runs until an episode opens, and until it ends after a rollback; {streams} streams in each row\n")
    table("set", "fault", "median delay", "90th percentile", "right tool first", "one episode", "ends: median", "worst")
    for name in TAU:
        common = {tool: rate for tool, rate in usage(sets[name]).items() if rate > 0.6}
        for fault, tool in [*((f, tool) for f in (dropped, failing) for tool in common), (new_tool, None)]:
            rng = random.Random(f"{seed} {name} {fault.__name__} {tool}")
            culprit, healthy, faulty, *shares = fault(sets[name], tool, rng)
            pools = observed(healthy), observed(faulty)
            waits, recoveries, found = zip(*(incident(*pools, *shares, rng) for _ in range(streams)), strict=True)
            row(
                name,
                f"`{tool}` ({common[tool]:.0%}) {fault.__name__}" if tool else "a new tool",
                f"{median(waits):.0f}",
                sorted(waits)[int(0.9 * streams)],
                f"{mean(bool(episodes) and episodes[0].tool == culprit for episodes in found):.0%}",
                f"{mean(len(episodes) == 1 for episodes in found):.0%}",
                f"{median(recoveries):.0f}",
                max(recoveries),
            )


def more(sets, streams, seed):
    """Harder cases: a small baseline, rarer tools, and a tool that no other tool predicts."""
    print(f"A tool dropped from some of its runs; {streams} streams in each row\n")
    table("set", "tool", "dropped from", "baseline", "median delay", "unseen after 5,000 runs")
    first = sets[TAU[0]][0]
    calls = [[Call(tool="other")] * (n % 2) + [Call(tool="lone")] * (n < 66) for n in range(100)]
    pools = {TAU[0]: sets[TAU[0]], TAU[2]: sets[TAU[2]], "made up": [replace(first, calls=tuple(c)) for c in calls]}
    for name, tool, share, baseline in (
        (TAU[2], "get_product_details", 0.3, 500),
        (TAU[0], "search_direct_flight", 0.3, BASELINE),
        (TAU[0], "cancel_reservation", 0.3, BASELINE),
        (TAU[0], "cancel_reservation", 0.6, BASELINE),
        ("made up", "lone", 0.3, BASELINE),
        ("made up", "lone", 0.3, 500),
    ):
        rng = random.Random(f"{seed} {name} {tool} {baseline}")
        _, healthy, faulty, *_ = dropped(pools[name], tool, rng)
        both = observed(healthy), observed(faulty)
        waits = [incident(*both, 0, share, rng, baseline)[0] for _ in range(streams)]
        unseen = f"{waits.count(math.inf) / streams:.0%}"
        row(name, f"`{tool}` ({usage(healthy)[tool]:.0%})", f"{share:.0%}", baseline, f"{median(waits):.0f}", unseen)


class Reworded:
    """Traffic whose later requests are in words that the baseline never saw.

    Each task has several recorded trials. The agent behaves as in any of them, while the request is from one half of
    them for the baseline, and from the other half afterwards.
    """

    def __init__(self, runs, healthy, faulty, rng):
        self._healthy, self._faulty, self._rng = healthy, faulty, rng
        tasks = defaultdict(list)
        for place, run in enumerate(runs):
            tasks[run.task].append(place)
        self._tasks = [rng.sample(trials, len(trials)) for trials in tasks.values()]
        self._commoner = set(rng.sample(range(len(tasks)), round(0.3 * len(tasks))))

    def draw(self, count, *, later=True, factor=1, faults=0):
        """A random 30% of the tasks are `factor` times as common. `faults` is the share of faulty runs."""
        rng, weights = self._rng, [factor if task in self._commoner else 1 for task in range(len(self._tasks))]
        for trials in rng.choices(self._tasks, weights, k=count):
            half = len(trials) // 2
            words = self._healthy[rng.choice(trials[half:] if later else trials[:half])].words
            yield replace((self._faulty if rng.random() < faults else self._healthy)[rng.choice(trials)], words=words)


def requests(sets, streams, seed):
    print(f"Of {streams} streams of 5,000 reworded runs, those that open an episode with no change in the agent;")
    print("and the delay when `cancel_reservation` is dropped from 30% of its runs\n")
    table("set", "request", "steady", "30% of tasks x4", "shown as a shift", "median delay", "unseen")
    for (label, messages), name in product({"all messages": None, "the first alone": 1}.items(), TAU[:2]):
        runs = [replace(run, user_messages=run.user_messages[:messages]) for run in sets[name]]
        pools = observed(runs), observed(dropped(runs, "cancel_reservation", None)[2])
        calm, shifted, shown, waits = [], [], 0, []
        for stream in range(streams):
            traffic = Reworded(runs, *pools, random.Random(f"{seed} requests {name} {stream}"))
            state = pack(seeded(list(traffic.draw(BASELINE, later=False))).agent)
            calm.append(first_episode(state, traffic.draw(5000))[0])
            wait, detector = first_episode(state, traffic.draw(5000, factor=4))
            shifted.append(wait)
            shown += bool(detector.agent.shifts.shifts)
            waits.append(first_episode(state, traffic.draw(5000, faults=0.3))[0])
        alarms = [streams - found.count(math.inf) for found in (calm, shifted)]
        row(name, label, *alarms, shown, f"{median(waits):.0f}", waits.count(math.inf))


def first_episode(state, runs):
    """How many runs it takes to open one, and the detector."""
    detector = Detector(unpack(state))
    for number, run in enumerate(runs, 1):
        detector.add(run, 0)
        if detector.changed:
            return number, detector
    return math.inf, detector


def cost(sets, folds, seed):
    """Observing, queueing and folding through a real Redis. A fold reads and writes the agent's whole state."""
    bodies = [Workload().request(number) for number in range(4)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "traces.pb").write_bytes(b"".join(bodies))
        loads = {"bench/workload.py": files.load([path], Reading(), on_problem=print), TAU[1]: sets[TAU[1]]}
        floor = rig.decode_floor(bodies) / len(loads["bench/workload.py"])
        print(f"CPU time for a run, over {folds} folds; the workload's decode floor is {floor * 1e6:.0f} µs\n")
        table("runs", "runs a second", "Toolwatch µs", "Redis µs", "of the floor", "of a core")
        redis = RedisServer(folder, "--appendonly", "yes").start()
        try:
            for (name, runs), rate in product(loads.items(), (400, 40, 1)):
                scored = [score(run, ()) for run in runs]
                own, its = asyncio.run(folding(redis, scored, rate, folds, random.Random(seed)))
                shares = f"{(own + its) / floor:.2f}", f"{(own + its) * rate:.1%}"
                row(name, rate, f"{own * 1e6:,.0f}", f"{its * 1e6:,.0f}", *shares)
        finally:
            redis.kill()


async def folding(redis, runs, rate, folds, rng):
    """CPU seconds a run, ours and Redis's. The evaluator commits five batches a second."""
    database = Database(redis.url, namespace=f"{runs[0].agent}-{rate}")

    async def interval(size, batches):
        for _ in range(batches):
            step = database.transaction()
            DriftStore(database).observe(step, rng.choices(runs, k=size), 0)
            await step.commit()
        return (await DriftQueue(database).fold()).counted

    def meters():
        usage = redis.client.info("cpu")
        return time.process_time(), usage["used_cpu_sys"] + usage["used_cpu_user"]

    await interval(1000, 5)  # So that the state has its full size.
    before, a_second = meters(), min(rate, 5)
    counted = sum([await interval(rate // a_second, a_second * FOLD_SECONDS) for _ in range(folds)])
    await database.close()
    return [(after - start) / counted for after, start in zip(meters(), before, strict=True)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings):
    row(*headings)
    print("|---" * len(headings) + "|")


def main():
    parts = {
        "delays": (delays, 60),
        "false": (false_episodes, 5),
        "young": (young, 5),
        "more": (more, 30),
        "requests": (requests, 40),
        "cost": (cost, 10),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).resolve().parents[2] / "shared/runs")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of streams")
    parser.add_argument("--seed", default="report", help="the detector's constants were chosen on other seeds")
    arguments = parser.parse_args()
    sets = load(arguments.folder)
    for name in [arguments.only] if arguments.only else parts:
        measure, streams = parts[name]
        measure(sets, max(1, round(streams * arguments.scale)), arguments.seed)
        print()


if __name__ == "__main__":
    main()
