"""Seeded traffic with a known pass rate, through the real sampler and the real estimators."""

import gzip
import json
import random
from collections import defaultdict
from statistics import fmean

from monitor.judge import estimates
from monitor.judge.estimates import Pair, Ticket, WeightSums
from monitor.judge.pacing import Pace
from monitor.judge.sampling import AgentProfile, Sampler, draw
from monitor.trajectory import Finding, Trajectory

CLEAN = Trajectory(id="", agent="support")
FLAGGED = Trajectory(id="", agent="support", flagged=True, findings=(Finding(check="c", severity="flag", message=""),))
BATCH = 20


def one_hour(runs, *, seed, affordable, rate=0.3):
    """Samples (outcome, has findings) pairs that arrive evenly. Gives (outcome, chance, id, time) for those drawn."""
    pace, traffic, drawn, throttled = Pace(), AgentProfile(), [], 0
    for index, (outcome, has_findings) in enumerate(runs):
        if index % BATCH == 0:
            sampler = Sampler(rate, pace, waiting_jobs=0, now=(now := 3600 * index / len(runs)))
        run_id = f"{seed}/{index}"
        choice = sampler.choose(
            FLAGGED if has_findings else CLEAN, traffic, uniform=(uniform := draw(run_id)), cost=1 / affordable
        )
        throttled += choice.reason == "budget"
        if uniform < choice.chance:
            drawn.append((outcome, choice.chance, run_id, now))
    assert throttled, "the budget did not bind"
    return drawn


def tallies(verdicts):
    passed, failed = WeightSums(), WeightSums()
    for verdict, chance in verdicts:
        tally = passed if verdict else failed
        tally.runs, tally.weight, tally.squares = tally.runs + 1, tally.weight + 1 / chance, tally.squares + chance**-2
    return passed, failed


def weighting(trials, *, runs=6000, affordable=900):
    """A tenth of the runs have findings, and 60% of those fail, against 3% of the rest."""
    truth, results = 1 - (0.1 * 0.6 + 0.9 * 0.03), []
    for seed in range(trials):
        luck = random.Random(seed).random
        traffic = [(luck() > (0.6 if (found := luck() < 0.1) else 0.03), found) for _ in range(runs)]
        passed, failed = tallies(entry[:2] for entry in one_hour(traffic, seed=seed, affordable=affordable))
        results.append((estimates.judged_rate(passed, failed), passed.runs / (passed.runs + failed.runs), truth))
    return summarize(results)


def recorded_judges(path):
    """For each domain and prompt, pairs of the benchmark's outcome and the recorded verdict."""
    settings = defaultdict(list)
    with gzip.open(path) as lines:
        for record in map(json.loads, lines):
            if record["verdict"] is not None:
                settings[record["domain"], record["prompt"]].append((record["success"], record["verdict"]))
    return settings


def correction(pool, seeds, *, runs=2500, affordable=600, labels=100):
    """Runs are resampled from the pool. 30% of failed runs have findings, against 5% of the rest."""
    truth, results = fmean(success for success, _ in pool), []
    for seed in seeds:
        luck = random.Random(seed)
        traffic = [(pair, luck.random() < (0.05 if pair[0] else 0.3)) for pair in luck.choices(pool, k=runs)]
        drawn = one_hour(traffic, seed=seed, affordable=affordable)
        line = [(Ticket.issue(draw(f"audit {run_id}"), chance, at), pair) for pair, chance, run_id, at in drawn]
        audited = sorted(line, key=lambda entry: entry[0].rank)[:labels]
        weights = estimates.audit_weights([(ticket, 3600) for ticket, _ in audited])
        pairs = [Pair(*pair, weight) for (_, pair), weight in zip(audited, weights, strict=True)]
        passed, failed = tallies((verdict, chance) for (_, verdict), chance, _, _ in drawn)
        results.append(
            (estimates.corrected_rate(passed, failed, pairs), estimates.judged_rate(passed, failed).rate, truth)
        )
    return results


def summarize(results):
    """In points, for (interval, uncorrected rate, truth) of each trial."""
    return {
        "bias": 100 * fmean(interval.rate - truth for interval, _, truth in results),
        "error": 100 * fmean(abs(interval.rate - truth) for interval, _, truth in results),
        "uncorrected_error": 100 * fmean(abs(rate - truth) for _, rate, truth in results),
        "coverage": 100 * fmean(interval.low <= truth <= interval.high for interval, _, truth in results),
        "width": 100 * fmean(interval.high - interval.low for interval, _, _ in results),
    }
