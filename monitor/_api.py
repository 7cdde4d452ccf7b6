"""The functions behind `import monitor`. Values stay as they are here: nothing is redacted, and no model is called."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import asdict, replace

from monitor import files, scoring
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import langsmith
from monitor.files.objects import to_document, to_json
from monitor.files.runs import from_document
from monitor.rubric import ArgsMode, Mode, Reference, Rubric, load_rubrics
from monitor.rubric.load import CachedRubrics
from monitor.scoring.matching import Matcher
from monitor.scoring.outcomes import undecided_rules
from monitor.scoring.proposal import CallCheck, check_proposal
from monitor.scoring.summary import Summary, summarize
from monitor.scoring.unused import unused_parts, unused_rubrics
from monitor.scoring.values import Quoter
from monitor.trajectory import ExpectedCall, Match, Record, Trajectory

File = str | PathLike[str]
# A loaded run; a run as a run file holds it; or just its list of messages, or of {"tool": ..., "args": ...}.
Run = Trajectory | Mapping[str, Any] | Sequence[Any]
Args = ArgsMode | Mapping[str, ArgsMode]


class Evaluation(Record):
    """The `trajectories` and `summary` of `toolwatch eval --json`."""

    trajectories: tuple[Trajectory, ...]
    summary: Summary


class AssertableMatch(Match, kw_only=True):
    """Without this, `assert match(...)` could never fail."""

    def __bool__(self) -> bool:
        return self.matched is True


def load(
    *paths: File, on_problem: Callable[[str], None] | None = None, dispatch_tools: Iterable[str] = ()
) -> list[Trajectory]:
    """Reads trace exports, run files, or folders of them. The runs are not scored yet.

    An unreadable record raises InputError, unless `on_problem` is given to take its "file:line: cause".
    `dispatch_tools` are values of `--dispatch-tool`, such as "execute_tool:name:params".
    """
    problems: list[files.FileProblem] = []
    reading = Reading(dispatch_tools=[dispatch_tools] if isinstance(dispatch_tools, str) else list(dispatch_tools))
    runs = files.load([Path(path) for path in paths], reading, on_problem=problems.append)
    for problem in map(str, problems):
        if on_problem is None:
            raise InputError(problem)
        on_problem(problem)
    return runs


def match(
    run: Run, reference: Run, *, mode: Mode = "strict", args: Args = "exact", ignore_keys: Iterable[str] = ()
) -> Match:
    """Compares the calls of a run with a reference's. The result is true if they match; `.reason` says what differs.

    `args` says how arguments are compared, for all tools or by tool. `ignore_keys` are left out at any depth.
    """
    return AssertableMatch(**asdict(_compare(_matcher(mode, args, ignore_keys), _trajectory(run), _path(reference))))


def evaluate(
    runs: Iterable[Run], *, rubrics: File | None = None, mode: Mode | None = None, args: ArgsMode | None = None
) -> Evaluation:
    """Holds runs to the built-in checks, to the rules in `rubrics` (a file or a folder), and to their references."""
    _check_choices(mode or "strict", [args or "exact"])
    if isinstance(runs, str | PathLike | Mapping | Trajectory):
        raise InputError("`runs` is a list of runs; use evaluate([run]), or evaluate(load(path))")
    loaded = _rubrics(rubrics)
    scored = [
        scoring.score(_trajectory(run, f"run-{at}"), loaded, mode=mode, args=args) for at, run in enumerate(runs, 1)
    ]
    for warning in (*unused_rubrics(loaded, scored), *unused_parts(loaded, scored)):
        warnings.warn(warning, stacklevel=2)
    return Evaluation(tuple(scored), summarize(scored))


def check_call(run: Run, call: Mapping[str, Any], *, rubrics: File | None = None) -> CallCheck:
    """Whether the rules in `rubrics` allow a proposed {"tool": ..., "args": ...}, given the run so far.

    `.allowed` is True, False, or None if undecided, and `.reason` tells the agent why not. The run may already end
    with the model's request for this call. Rubric files are read once, and again when they change.
    """
    if not isinstance(call, Mapping):
        raise InputError('`call` is a dict, such as {"tool": "issue_refund", "args": {"amount": 40}}')
    so_far = _trajectory(run)
    (proposed,) = from_document({"agent": so_far.agent, "calls": [to_json(call)]}).calls
    loaded = () if rubrics is None else _cached_rubrics(Path(rubrics).absolute()).current()
    applying = [rubric for rubric in loaded if rubric.applies(so_far)]
    if loaded and not applying:
        warnings.warn(f"No rubric in {rubrics} applies to {so_far.agent!r}; give the run its `agent`.", stacklevel=2)
    return check_proposal(so_far, replace(proposed, result=None, status="unknown", error=None), applying)


def pass_k(outcomes: Mapping[Any, Sequence[bool]] | Iterable[Sequence[bool]], k: int) -> float:
    """The chance that k runs of a task all pass, from each task's outcomes: the mean of C(c, k) / C(n, k).

    Tasks with fewer than k runs are left out.
    """
    tasks = list(outcomes.values() if isinstance(outcomes, Mapping) else outcomes)
    if not all(isinstance(task, Collection) and all(passed in (True, False) for passed in task) for task in tasks):
        raise InputError("`outcomes` is a list of True and False for each task, such as [[True, False], [True, True]]")
    if (chance := scoring.pass_k(tasks, k)) is None:
        raise InputError(f"pass^{k} needs a task with at least {k} runs")
    return chance


def langsmith_evaluator(
    *, mode: Mode = "strict", args: Args = "exact", ignore_keys: Iterable[str] = (), rubrics: File | None = None
) -> Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]:
    """An evaluator for `langsmith.evaluate`. The target's outputs, and an example's, hold `messages` or `calls`.

    It scores `tool_checks`, and where the example has calls, `tool_match`, `tool_precision`, `tool_recall` and
    `tool_name_recall`. For a test case made from an incident, `tool_match` is whether the case passes. What cannot be
    told has no score.
    """
    matcher, loaded = _matcher(mode, args, ignore_keys), _rubrics(rubrics)

    def toolwatch(outputs: dict[str, Any], reference_outputs: dict[str, Any]) -> dict[str, Any]:
        run = scoring.score(replace(_trajectory(outputs), reference=None, success=None, task=None), loaded)
        for warning in unused_rubrics(loaded, [run]):
            warnings.warn(f"{warning} The target's outputs can name their `agent`.", stacklevel=1)
        remarks = [finding.message for finding in run.findings if finding.severity == "flag"]
        results: list[dict[str, Any]] = [
            {"key": "tool_checks", "score": scoring.outcome(run), "comment": " ".join(remarks) or None}
        ]
        try:
            if case := langsmith.case_in(reference_outputs):
                return {"results": [*results, _against_case(run, case)]}
            result = _compare(matcher, run, _path(reference_outputs or {}))
        except InputError as error:
            return {"results": [*results, {"key": "tool_match", "score": None, "comment": f"In the example, {error}."}]}
        results += [
            {"key": "tool_match", "score": result.matched, "comment": result.reason},
            {"key": "tool_precision", "score": result.precision},
            {"key": "tool_recall", "score": result.recall},
            {"key": "tool_name_recall", "score": result.name_recall},
        ]
        return {"results": results}

    return toolwatch


def _against_case(run: Trajectory, case: Rubric) -> dict[str, Any]:
    scored = scoring.score(replace(run, task=next(iter(case.tasks), None)), [case])
    broken = [finding.message for finding in scoring.own_findings(scored, case)]
    doubts = [item.reason for item in undecided_rules(scored)]
    if scored.match and scored.match.matched is None:
        doubts.append(scored.match.reason)
    score = False if broken else None if doubts else True
    return {"key": "tool_match", "score": score, "comment": " ".join(broken or doubts) or None}


def _compare(matcher: Matcher, run: Trajectory, path: Sequence[ExpectedCall]) -> Match:
    return matcher.match(run.calls, path, hides_calls=run.hides_calls)


def _check_choices(mode: Mode, args: Iterable[ArgsMode]) -> None:
    for name, value, kind in (("mode", mode, Mode), *(("args", each, ArgsMode) for each in args)):
        if value not in get_args(kind):
            raise InputError(f"{name} is {value!r}; use one of {', '.join(get_args(kind))}")


def _matcher(mode: Mode, args: Args, ignore_keys: Iterable[str]) -> Matcher:
    _check_choices(mode, args.values() if isinstance(args, Mapping) else [args])
    keys = (ignore_keys,) if isinstance(ignore_keys, str) else tuple(ignore_keys)
    reference = Reference(task="", mode=mode, args=dict(args) if isinstance(args, Mapping) else args, ignore_keys=keys)
    return Matcher.of(reference, None, None, Quoter())


def _rubrics(path: File | None) -> tuple[Rubric, ...]:
    return () if path is None else load_rubrics(Path(path))


_cached_rubrics = lru_cache(maxsize=64)(CachedRubrics)


def _trajectory(run: Run, run_id: str = "run") -> Trajectory:
    return run if isinstance(run, Trajectory) else from_document(to_document(run), run_id)


def _path(reference: Run) -> Sequence[ExpectedCall]:
    if isinstance(reference, Trajectory):
        return [ExpectedCall(tool=call.tool, args=call.args) for call in reference.calls]
    return langsmith.calls_in(to_document(reference))
