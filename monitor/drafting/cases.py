"""Turns a run that went wrong into a test case: a rubric that it breaks, and that a corrected run keeps."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import get_args

from msgspec import structs

from monitor import faults, scoring
from monitor.drafting.draft import as_name, exact
from monitor.drafting.mining import changes_something
from monitor.errors import InputError
from monitor.files.langsmith import to_example
from monitor.rubric import Reference, Rubric, Rule
from monitor.rubric.condition import LONGEST_SOURCE
from monitor.rubric.placeholders import PLACEHOLDER
from monitor.rubric.records import Check
from monitor.trajectory import Finding, Json, Trajectory, Verdict

_LONGEST_LITERAL = 1000
_LONGEST_NOTE = 300
_MOST_CONDITIONS = 50


def example_for(run: Trajectory, rubrics: Sequence[Rubric]) -> dict[str, Json]:
    """For a LangSmith dataset. A run that went wrong must not become the reference: it would pass, and its fix fail."""
    return to_example(run, case_for(run, rubrics) if went_wrong(run) else None)


def went_wrong(run: Trajectory) -> bool:
    """A person's decision outweighs every other sign."""
    if run.review and run.review.decision:
        return run.review.decision == "confirmed"
    return run.flagged or run.success is False or any(item.value is False for item in run.feedback)


def case_for(run: Trajectory, rubrics: Sequence[Rubric]) -> Rubric:
    """The checks, rules and reference that flagged the run. If those do not fail it, a rule against repeating it."""
    in_force = [rubric for rubric in rubrics if rubric.applies(run)]
    fired = {item.check for item in _undismissed(run) if isinstance(item, Finding)}
    rules = {rule.name: rule for rubric in in_force for rule in rubric.rules if rule.name in fired}
    case = Rubric(
        name=as_name(f"case {run.id}"),
        checks={check: "flag" for check in get_args(Check) if check in fired},
        rules=tuple(structs.replace(rule, severity="flag") for rule in rules.values()),
        references=tuple(_reference(run, in_force)) if "reference" in fired else (),
    )
    if fails(run, case) or not (rule := rule_against_repeating(run)):
        return case
    return structs.replace(case, rules=(*(kept for kept in case.rules if kept.name != rule.name), rule))


def fails(run: Trajectory, case: Rubric) -> bool:
    """Whether the case itself flags the run, as `eval` would on the run's export."""
    return bool(scoring.own_findings(scoring.score(run, [case]), case))


def rule_against_repeating(run: Trajectory) -> Rule | None:
    """For a fault that only the judge or a person saw. None if too little of the run is recorded."""
    verdicts = [item for item in _undismissed(run) if isinstance(item, Verdict)]
    reason = (run.review and run.review.note) or next((verdict.reason for verdict in verdicts), None)
    message = f"This went wrong before: {reason[:_LONGEST_NOTE]}" if reason else "This went wrong before."
    cited = {at: run.calls[at] for verdict in verdicts for at in verdict.calls}
    # A call that failed changed nothing. It is often cited for what the agent said of it, and the fix makes it again.
    changes = sorted(at for at, call in cited.items() if changes_something(call.tool) and call.status != "error")
    candidates = [((run.calls[at].tool,), _ways_to_change_call(run, at)) for at in changes]
    for tools, differences in (*candidates, ((), _ways_to_change_run(run))):
        try:
            rule = Rule(
                name=as_name(f"not again {run.id[:8]}"), call=exact(*tools), must=_any(differences), message=message
            )
        except InputError:
            continue
        if scoring.check_rules(run, [rule])[0]:
            return rule
    return None


def _undismissed(run: Trajectory) -> list[Finding | Verdict]:
    flags: list[Finding | Verdict] = [finding for finding in run.findings if finding.severity == "flag"]
    flags += [verdict for verdict in run.verdicts if faults.flags(verdict)]
    dismissed = {cause for cause, review in run.decisions.items() if review.decision == "dismissed"}
    return [item for item in flags if faults.cause_of(run, item).id not in dismissed]


def _reference(run: Trajectory, rubrics: Sequence[Rubric]) -> Iterator[Reference]:
    stated = next((rubric.tasks[run.task] for rubric in rubrics if run.task in rubric.tasks), None)
    if stated and (stated.paths or stated.state is not None):
        yield stated
    elif run.task and run.match:  # It was compared with a path that a reviewer accepted.
        yield structs.replace(stated or Reference(task=run.task), paths=(run.match.expected,))


def _ways_to_change_call(run: Trajectory, at: int) -> Iterator[str]:
    """Conditions under which the call is no repeat: a new look-up or user reply came first, or an argument differs."""
    before = sorted({call.tool for call in (*run.context.calls, *run.calls[:at]) if call.status == "ok"})
    lines = [*run.context.messages, *takewhile(lambda line: line.call != at, run.messages)]
    yield f"earlier.exists(c, !(c.tool in {_literal(before)}))"
    if replies := sum(line.kind == "user" for line in lines):
        yield f"size(messages.filter(m, m.role == 'user')) > {replies}"
    yield from _differences("args", run.calls[at].args)


def _ways_to_change_run(run: Trajectory) -> Iterator[str]:
    yield f"run.calls.map(c, c.tool) != {_literal([call.tool for call in run.calls])}"
    if run.answer is None:
        yield "has(run.answer)"
    yield from (f"has(run.answer) && {differs}" for differs in _differences("run.answer", run.answer))
    # A read's arguments matter least, so they come last, where the limit on length may cut them.
    for at, call in sorted(enumerate(run.calls), key=lambda pair: not changes_something(pair[1].tool)):
        yield from _differences(f"run.calls[{at}].args", call.args)


def _differences(path: str, value: Json) -> Iterator[str]:
    """Conditions that are true where another value differs from this one. They say nothing of redacted parts."""
    if value is None:
        return
    literal = _literal(value)
    if len(literal) <= _LONGEST_LITERAL and not PLACEHOLDER.search(literal):
        yield f"{path} != {literal}"
    elif isinstance(value, str):
        if shown := PLACEHOLDER.split(value)[0][:_LONGEST_LITERAL]:
            yield f"!{path}.startsWith({_literal(shown)})"
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not PLACEHOLDER.search(str(key)):
                yield from _differences(f"{path}[{_literal(key)}]", item)


def _any(conditions: Iterator[str]) -> str:
    """Joined by `||`, as many as fit in one condition."""
    source = next(conditions)
    for condition in islice(conditions, _MOST_CONDITIONS):
        if len(longer := f"{source} || {condition}") <= LONGEST_SOURCE:
            source = longer
    return source


def _literal(value: Json) -> str:
    """JSON is valid CEL, except for the surrogate pairs that `ensure_ascii` would write."""
    return json.dumps(value, ensure_ascii=False)
