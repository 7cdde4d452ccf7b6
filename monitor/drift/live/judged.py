"""The judge's view of two versions, in the form that their comparison takes."""

from monitor.drift.comparison import Estimate, PassRates
from monitor.drift.episode import is_production
from monitor.judge.estimates import OVERALL
from monitor.judge.live.calibration import Calibration
from monitor.store.database import Database


async def pass_rates(
    database: Database, agent: str, environment: str | None, baseline: str, candidate: str
) -> list[PassRates]:
    """For each rubric, under its newest judge of either version: two judges' figures cannot be compared."""
    # As with baselines, what names no environment holds for production.
    environments = {environment, None} if is_production(environment) else {environment}
    rates = await Calibration(database).pass_rates(agent, environments)
    rates = [
        rate for rate in rates if rate.criterion == OVERALL and (rate.version or "unknown") in (baseline, candidate)
    ]
    found = []
    for rubric, judge in sorted({rate.rubric: (rate.rubric_version, rate.model) for rate in reversed(rates)}.items()):
        alike = [rate for rate in rates if (rate.rubric, rate.rubric_version, rate.model) == (rubric, *judge)]
        corrected = all(rate.corrected for rate in alike)
        intervals = {rate.version or "unknown": rate.corrected if corrected else rate.judge for rate in alike}
        estimates = {version: Estimate(it.rate, it.low, it.high) for version, it in intervals.items() if it}
        found.append(PassRates(rubric, estimates.get(baseline), estimates.get(candidate), alike[0].scripted))
    return found
