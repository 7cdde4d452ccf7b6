"""The functions behind `import monitor`. Values stay as they are here: nothing is redacted, and no model is called."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import asdict, replace

from monitor import files, scoring
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import langsmith
from monitor.files.runs import from_document
from monitor.rubric import ArgsMode, Mode, Reference, Rubric, load_rubrics
from monitor.scoring.matching import Matcher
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
    problems: list[files.Problem] = []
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
    `tool_name_recall`. What cannot be told has no score.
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


def _trajectory(run: Run, run_id: str = "run") -> Trajectory:
    return run if isinstance(run, Trajectory) else from_document(_document(run), run_id)


def _path(reference: Run) -> Sequence[ExpectedCall]:
    if isinstance(reference, Trajectory):
        return [ExpectedCall(tool=call.tool, args=call.args) for call in reference.calls]
    return langsmith.calls_in(_document(reference))


def _document(run: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """Plain JSON, from which a list of calls or messages, LangChain's objects included, reads as a run file's run."""
    try:
        plain = msgspec.json.decode(msgspec.json.encode(run, enc_hook=_dump))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the run is not JSON: {error}") from error
    if isinstance(plain, dict) and plain.keys() == {"output"}:  # How LangSmith wraps a target's list.
        plain = plain["output"]
    if isinstance(plain, dict):
        return plain
    if not isinstance(plain, list):
        raise InputError("a run is a Trajectory, a dict with `messages` or `calls`, or a list of either")
    are_calls = all(isinstance(item, dict) and ("tool" in item or "args" in item) for item in plain)
    return {"calls" if are_calls else "messages": plain}


def _dump(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.model_dump()
