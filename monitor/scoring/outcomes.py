"""From a scored run: a grade for each call, an outcome for the run, and pass^k for its task."""

from collections.abc import Iterable, Iterator, Sequence
from math import comb
from statistics import fmean

from monitor.errors import InputError
from monitor.scoring.checks import BUILT_IN
from monitor.trajectory import Call, Grade, Match, Trajectory, Undecided

_NOT_ABOUT_CORRECTNESS = ("run_failed", "tool_error", "ungrounded_argument")


def call_grades(run: Trajectory) -> dict[str, tuple[Grade, ...]]:
    """Tool accuracy by basis: "checks", which includes the rules, and "reference" when the run has one."""
    unchecked = any(item.call is None and item.check in ("unknown_tool", "invalid_arguments") for item in run.undecided)
    grades: list[Grade] = ["unknown" if unchecked else "pass"] * len(run.calls)
    for item in run.undecided:
        if item.call is not None and item.check not in _NOT_ABOUT_CORRECTNESS:
            grades[item.call] = "unknown"
    for finding in run.findings:
        if finding.call is not None and finding.severity == "flag":
            grades[finding.call] = "fail"
    by_basis = {"checks": tuple(grades)}
    if run.match is not None and run.match.pairs:
        by_basis["reference"] = tuple(_reference_grades(run.calls, run.match))
    return by_basis


def _reference_grades(calls: Sequence[Call], match: Match) -> Iterator[Grade]:
    paired = set(match.pairs)
    lacking = {expected.tool for at, expected in enumerate(match.expected) if at not in paired}
    for call, expected in zip(calls, match.pairs, strict=True):
        if expected is not None:
            yield "pass"
        elif call.tool in lacking:
            yield "unknown" if call.args is None and call.malformed_args is None else "fail"
        else:
            yield "unknown" if match.mode == "superset" else "fail"  # Such a reference says nothing of further calls.


def outcome(run: Trajectory) -> bool | None:
    """The run's own `success`, else its reference and end state, else its rules and verdicts. None is unknown."""
    if run.success is not None:
        return run.success
    if run.match is not None:
        return run.match.matched
    decisive = [verdict.verdict for verdict in run.verdicts if verdict.severity == "flag"]
    if "fail" in decisive or any(finding.severity == "flag" for finding in run.findings):
        return False
    judge_failed = any(judging.state == "failed" for judging in run.judging)
    unseen = run.hides_calls or not run.has_content
    return None if unseen or undecided_rules(run) or judge_failed or "unknown" in decisive else True


def undecided_rules(run: Trajectory) -> list[Undecided]:
    return [item for item in run.undecided if item.check not in BUILT_IN]


def pass_k(tasks: Iterable[Sequence[bool]], k: int) -> float | None:
    """The chance that k runs of a task all pass: the mean of C(c, k) / C(n, k) over tasks with at least k runs."""
    if k < 1:
        raise InputError(f"k is {k}; use a number of runs, from 1")
    chances = [comb(sum(outcomes), k) / comb(len(outcomes), k) for outcomes in tasks if len(outcomes) >= k]
    return fmean(chances) if chances else None
