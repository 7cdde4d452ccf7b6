"""Reads both sides of an episode from history: what the agent was given, and whether its outcomes got worse."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from math import hypot
from typing import Literal

from msgspec import structs
from sqlalchemy import Connection, exists, func, select

from monitor.drift.differences import Differences, differences
from monitor.drift.episode import Episode, Readiness
from monitor.history import JUDGED, History, Selection, facet, queries, tables
from monitor.history.facets import ERRED
from monitor.judge.estimates import Interval, WeightSums, judged_rate
from monitor.trajectory import Record, Trajectory

_SAMPLE_RUNS = 40
_COUNTED_RUNS = 2000  # The latest of each side.
# An episode's start is an estimate, so the runs just before it may already have changed.
_MARGIN_RUNS = 200
_BATCH_SECONDS = 0.01  # The runs of one batch are stored some microseconds after the time that the detector has.


class FaultRate(Record):
    """The share of each side's runs that went wrong in one way. None where nothing was looked at."""

    name: Literal["findings", "errors", "verdicts", "feedback"]
    before: Interval | None
    after: Interval | None
    change: Literal["worse", "better", "unclear", "unknown"]


class Explanation(Record, kw_only=True):
    version_before: str  # The episode's own, if that ran for a while before it changed.
    differences: Differences
    outcomes: list[FaultRate]
    scripted: bool  # The verdicts are from the demo's stand-in, not from a model.


def scope(episode: Episode, baselines: Sequence[Readiness]) -> dict[str, str]:
    """The filter for the runs of an episode's version."""
    has_environments = any(item.environment for item in baselines if item.agent == episode.agent)
    environment = {"environment": episode.environment or "unknown"} if episode.environment or has_environments else {}
    return {"agent": episode.agent, "version": episode.version or "unknown"} | environment


async def explain(history: History, episode: Episode, baselines: Sequence[Readiness]) -> Explanation:
    names = scope(episode, baselines)
    version, began = names.pop("version"), _seconds(episode.began)
    agent = Selection(tuple(facet(*name) for name in names.items()))
    earlier = structs.replace(agent, until=began)
    version_before = await _version_before(history, earlier, episode, baselines)
    before = earlier.within(facet("version", version_before))
    ended = _seconds(episode.ended) if episode.ended else None
    after = structs.replace(agent.within(facet("version", version)), since=began, until=ended)
    until_detected = structs.replace(after, until=_seconds(episode.detected) + _BATCH_SECONDS)

    old_ids = (await history.ids(before, limit=_MARGIN_RUNS))[-_SAMPLE_RUNS:]
    old = await _sample(history, old_ids or episode.examples_before)
    new = await _sample(history, await history.ids(until_detected, limit=_SAMPLE_RUNS) or episode.examples_after)
    old_shares, new_shares = [await history.query(partial(_shares, selection=side)) for side in (before, after)]
    judged = await history.get_many(await history.ids(after.within(JUDGED), limit=1))
    return Explanation(
        scripted=any(verdict.scripted for run in judged for verdict in run.verdicts),
        version_before=version_before,
        differences=await asyncio.to_thread(differences, old, new),
        outcomes=[
            FaultRate(name, old_shares[name], new_shares[name], _change(old_shares[name], new_shares[name]))
            for name in ("findings", "errors", "verdicts", "feedback")
        ],
    )


async def _version_before(
    history: History, earlier: Selection, episode: Episode, baselines: Sequence[Readiness]
) -> str:
    """The episode's own version if it had settled. Otherwise the other one that ran last before the change."""
    own = episode.version or "unknown"
    if await history.count(earlier.within(facet("version", own)), most=_MARGIN_RUNS) == _MARGIN_RUNS:
        return own
    versions = {version or "unknown" for item in baselines if item.agent == episode.agent for version in item.versions}
    others = tuple(facet("version", version) for version in sorted(versions - {own}))
    latest = await history.ids(earlier.within(others), limit=1) if others else []
    runs = await history.get_many(latest or episode.examples_before)
    return (runs[0].version or "unknown") if runs else own


async def _sample(history: History, run_ids: Sequence[str]) -> list[Trajectory]:
    """One run of each conversation, or a talkative user's name would pass for a part of the prompt."""
    runs = await history.get_many(run_ids)
    distinct = {run.conversation_id or run.id: run for run in runs}
    return list(distinct.values()) if len(distinct) > 1 else runs


def _shares(connection: Connection, selection: Selection) -> dict[str, Interval | None]:
    def count(*facets: str | tuple[str, ...]) -> int:
        return queries.count(connection, latest.within(*facets))

    keys, faults, judged = queries.keys(connection, selection, _COUNTED_RUNS, None), tables.faults, tables.judged
    latest = structs.replace(selection, since=keys[-1] / 1e6, until=(keys[0] + 1) / 1e6) if keys else selection
    by_checks = faults.c.at.in_(keys) & faults.c.check.not_like("feedback:%")
    flagged = connection.execute(select(func.count(faults.c.at.distinct())).where(by_checks)).scalar_one()
    failed = exists().where(faults.c.at == judged.c.at, faults.c.rubric == judged.c.rubric)
    verdicts = {True: WeightSums(), False: WeightSums()}
    for has_failed, weight in connection.execute(select(failed, judged.c.weight).where(judged.c.at.in_(keys))):
        tally = verdicts[bool(has_failed)]
        tally.runs, tally.weight, tally.squares = tally.runs + 1, tally.weight + weight, tally.squares + weight**2
    negative, positive = facet("feedback", "false"), facet("feedback", "true")
    return {
        "findings": _share(flagged, len(keys)),
        "errors": _share(count(ERRED), len(keys)),
        "verdicts": judged_rate(verdicts[True], verdicts[False]) if any(t.runs for t in verdicts.values()) else None,
        "feedback": _share(count(negative), count((negative, positive))),
    }


def _share(hits: int, runs: int) -> Interval | None:
    return judged_rate(WeightSums(hits, hits, hits), WeightSums(*[max(0, runs - hits)] * 3)) if runs else None


def _change(before: Interval | None, after: Interval | None) -> Literal["worse", "better", "unclear", "unknown"]:
    """By Newcombe's 95% interval for a difference of two shares."""
    if not before or not after:
        return "unknown"
    if after.rate - before.rate > hypot(after.rate - after.low, before.high - before.rate):
        return "worse"
    if before.rate - after.rate > hypot(after.high - after.rate, before.rate - before.low):
        return "better"
    return "unclear"


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
