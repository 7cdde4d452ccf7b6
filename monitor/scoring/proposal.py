"""Checks a call that the model has proposed, before its tool runs."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.rubric.records import Level, Rubric, fits
from monitor.scoring.checks import BUILT_IN, levels_of
from monitor.scoring.rules import apply_rules
from monitor.scoring.scorecard import Scorecard
from monitor.scoring.values import Quoter, canonical
from monitor.trajectory import Call, Finding, Message, Record, Trajectory, Undecided


class CallCheck(Record, kw_only=True):
    """True only if `allowed` is."""

    allowed: bool | None  # None when a rule that could refuse the call is undecided.
    reason: str  # Why not, in words for the agent. Empty when the call is allowed.
    findings: tuple[Finding, ...]  # Includes rules' notes, which refuse nothing.
    undecided: tuple[Undecided, ...]

    def __bool__(self) -> bool:
        return self.allowed is True


def check_proposal(run: Trajectory, call: Call, rubrics: Sequence[Rubric]) -> CallCheck:
    """`run` may already end with the model's request for `call`. The rubrics are those that apply to it."""
    run, at = _with_proposal(run, call)
    rules = [rule for rubric in rubrics for rule in rubric.rules if fits(rule.forbid or rule.call, call.tool)]
    card = Scorecard(run, levels_of(rubrics), Quoter())
    apply_rules(card, rules, only_call=at)
    findings, undecided = (*_built_in_flags(run, at, card.levels), *card.findings), tuple(card.undecided)

    refusals = [finding.message for finding in findings if finding.severity == "flag"]
    binding = {rule.name for rule in rules if rule.severity != "note"}
    doubts = [item.reason for item in undecided if item.check in binding]
    allowed = False if refusals else None if doubts else True
    return CallCheck(allowed=allowed, reason=" ".join(refusals or doubts), findings=findings, undecided=undecided)


def _built_in_flags(run: Trajectory, at: int, levels: Mapping[str, Level]) -> list[Finding]:
    """Of the checks that need no result. One that is undecided refuses nothing, as it fails no run in `eval`."""
    alone = Scorecard(replace(run, calls=(run.calls[at],)), levels, Quoter())
    whole = Scorecard(run, levels, Quoter())
    for name, card in (("unknown_tool", alone), ("invalid_arguments", alone), ("ungrounded_argument", whole)):
        if levels[name] == "flag":
            check, _ = BUILT_IN[name]
            check(card)
    return [replace(f, call=at) for f in alone.findings] + [f for f in whole.findings if f.call == at]


def _with_proposal(run: Trajectory, call: Call) -> tuple[Trajectory, int]:
    """The run with the call in it exactly once, and the call's index."""
    at = _requested_at(run.calls, call)
    if at is None:
        line = Message(kind="call", call=len(run.calls))
        step = max((earlier.step or 0 for earlier in run.calls), default=-1) + 1
        calls = (*run.calls, replace(call, step=step))
        return replace(run, calls=calls, messages=(*run.messages, line)), len(run.calls)
    # A person or a middleware may have edited the arguments since the model asked.
    asked = run.calls[at]
    call = replace(asked, args=call.args, malformed_args=call.malformed_args, approval=call.approval or asked.approval)
    return replace(run, calls=(*run.calls[:at], call, *run.calls[at + 1 :])), at


def _requested_at(calls: Sequence[Call], call: Call) -> int | None:
    """Among the unanswered calls of the last step: the one with this id, or else with these arguments."""
    waiting = {
        at: asked
        for at, asked in enumerate(calls)
        if asked.tool == call.tool
        and asked.step == calls[-1].step
        and asked.result is None
        and asked.status in ("unknown", "interrupted")
        and asked.approval != "rejected"
    }
    same_id = [at for at, asked in waiting.items() if call.id and asked.id == call.id]
    same_args = [at for at in same_id or waiting if canonical(waiting[at].args) == canonical(call.args)]
    return next(iter(same_args or same_id), None)
