"""Which rubrics are sampled together, at what rate, and from which part of the budget."""

from collections.abc import Sequence

from monitor.rubric import Rubric
from monitor.rubric.records import JudgeOptions
from monitor.settings import Settings
from monitor.trajectory import Record


class SamplingPool(Record, kw_only=True):
    """Rubrics that share one draw for each run. One with `judge` options, or that judges conversations, is alone."""

    rubric: str | None = None  # None for the common pool.
    model: str | None
    sample_rate: float = 0
    budget_share: float = 1  # Of the hourly budget.
    owns_share: bool = False  # False if it shares that part with the other pools that name none.


def pools(rubrics: Sequence[Rubric], settings: Settings) -> dict[str, SamplingPool]:
    """By rubric. Shares that add up to more than the whole budget are scaled down to fit it."""
    named = sum(rubric.judge.budget_share or 0 for rubric in rubrics if rubric.criteria)

    def pool(rubric: Rubric) -> SamplingPool:
        options = rubric.judge
        return SamplingPool(
            rubric=None if options == JudgeOptions() and rubric.scope == "run" else rubric.name,
            model=options.model or settings.judge_model,
            sample_rate=settings.sample_rate if options.sample_rate is None else options.sample_rate,
            budget_share=max(0, 1 - named) if options.budget_share is None else options.budget_share / max(1, named),
            owns_share=options.budget_share is not None,
        )

    return {rubric.name: pool(rubric) for rubric in rubrics}
