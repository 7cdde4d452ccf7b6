"""Compares a rubric's results with the labels in a run file, for `toolwatch rubric test`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from monitor.judge.estimates import Pair, agreement
from monitor.rubric import Rubric
from monitor.scoring import outcome
from monitor.trajectory import Answer, Record, Trajectory

OUTCOME = "(outcome)"  # Whether the rubric flags a run, against the run's own `success`.
_DECIDED = ("pass", "fail")


class Score(Record, kw_only=True):
    rubric: str
    criterion: str
    compared: int
    undecided: int  # The rubric or the label said neither pass nor fail.
    agreement: float | None
    kappa: float | None
    missed: int
    false_alarms: int


class Disagreement(Record, kw_only=True):
    run_id: str
    rubric: str
    criterion: str
    label: Answer
    verdict: Answer
    reason: str


class LabelComparison(Record):
    scores: list[Score]
    disagreements: list[Disagreement]


class _Case(NamedTuple):
    criterion: str
    label: Answer
    verdict: Answer
    reason: str


def is_labelled(run: Trajectory, rubric: Rubric) -> bool:
    return rubric.applies(run) and any(_cases(run, rubric))


def compare(runs: Sequence[Trajectory], rubric: Rubric) -> LabelComparison:
    """The runs have been scored and judged against this rubric alone."""
    cases: defaultdict[str, list[_Case]] = defaultdict(list)
    wrong = []
    for run in filter(rubric.applies, runs):
        for case in _cases(run, rubric):
            cases[case.criterion].append(case)
            if {case.label, case.verdict} == set(_DECIDED):
                wrong.append(Disagreement(run_id=run.id, rubric=rubric.name, **case._asdict()))
    return LabelComparison([_score(rubric.name, criterion, found) for criterion, found in cases.items()], wrong)


def _cases(run: Trajectory, rubric: Rubric) -> Iterator[_Case]:
    verdicts = {verdict.criterion: verdict for verdict in run.verdicts}
    for name in (criterion.name for criterion in rubric.criteria):
        if label := (run.labels or {}).get(f"{rubric.name}/{name}"):
            verdict = verdicts.get(name)
            yield _Case(name, label, verdict.verdict, verdict.reason) if verdict else _Case(name, label, "unknown", "")
    if run.success is not None:
        yield _Case(OUTCOME, "pass" if run.success else "fail", *_outcome(run, rubric))


def _outcome(run: Trajectory, rubric: Rubric) -> tuple[Answer, str]:
    """Whether the rubric passes the run. An undecided rule makes that unknown only if it could have flagged it."""
    decisive = {rule.name for rule in rubric.rules if rule.finding_severity == "flag"}
    doubts = tuple(undecided for undecided in run.undecided if undecided.check in decisive)
    passed = outcome(structs.replace(run, success=None, match=None, undecided=doubts))
    flags = [f"{finding.check}: {finding.message}" for finding in run.findings if finding.severity == "flag"]
    flags += [f"{v.criterion}: {v.reason}" for v in run.verdicts if v.severity == "flag" and v.verdict == "fail"]
    if passed is False:
        return "fail", flags[0]
    unasked = not run.verdicts and any(criterion.severity == "flag" for criterion in rubric.criteria)
    return ("pass", "Nothing was flagged.") if passed and not unasked else ("unknown", "")


def _score(rubric: str, criterion: str, cases: list[_Case]) -> Score:
    pairs = [Pair(c.label == "pass", c.verdict == "pass", 1) for c in cases if {c.label, c.verdict} <= set(_DECIDED)]
    agreed, kappa = agreement(pairs) if pairs else (None, None)
    return Score(
        rubric=rubric,
        criterion=criterion,
        compared=len(pairs),
        undecided=len(cases) - len(pairs),
        agreement=agreed,
        kappa=kappa,
        missed=sum(pair.judge and not pair.reviewer for pair in pairs),
        false_alarms=sum(pair.reviewer and not pair.judge for pair in pairs),
    )
