"""The built-in checks. Each reads the run on a Scorecard, and adds findings or why it is undecided."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from monitor.rubric.records import Level, Rubric
from monitor.scoring import schemas
from monitor.scoring.grounding import ungrounded_argument
from monitor.scoring.scorecard import Scorecard
from monitor.scoring.values import canonical, is_whole
from monitor.trajectory import Call, Gap, Json, Severity

REPEATS = 3


def unknown_tool(card: Scorecard) -> None:
    run = card.run
    if not run.calls or card.is_disabled("unknown_tool"):
        return
    if run.tools is None:
        card.add_undecided("unknown_tool", None, "The tools that were offered are not recorded.")
        return
    offered = {(tool.agent, tool.name) for tool in run.tools}
    for at, call in enumerate(run.calls):
        if (None, call.tool) in offered or (call.agent, call.tool) in offered:
            continue
        if call.agent is None and any(name == call.tool for _, name in offered):
            continue
        if call.agent and offered and not any(agent in (None, call.agent) for agent, _ in offered):
            card.add_undecided("unknown_tool", at, f"The tools offered to {call.agent} are not recorded.")
        else:
            card.add_finding("unknown_tool", at, f"{call.tool} is not among the tools that the agent was offered.")
            card.explained.add(at)


def invalid_arguments(card: Scorecard) -> None:
    run = card.run
    if not run.calls:
        return
    blocked = card.is_disabled("invalid_arguments")
    known: dict[tuple[str | None, str], list[Json]] = {}
    for tool in run.tools or ():
        if tool.parameters is not None:
            known.setdefault((tool.agent, tool.name), []).append(tool.parameters)
    for at, call in enumerate(run.calls):
        problem = None
        if call.malformed_args is not None:
            problem = "are not JSON"
        elif not blocked and at not in card.explained:
            problem = _against_schemas(card, at, known.get((call.agent, call.tool)) or known.get((None, call.tool)))
        if problem:
            card.add_finding("invalid_arguments", at, f"The arguments of {call.tool} {problem}.")
            card.explained.add(at)


def _against_schemas(card: Scorecard, at: int, candidates: list[Json] | None) -> str | None:
    """A tool that was offered with several schemas in one run may be called by any of them."""
    call = card.run.calls[at]
    if call.args is None or not candidates:
        missing = "arguments" if call.args is None else "parameters"
        card.add_undecided("invalid_arguments", at, f"The {missing} of {call.tool} are not recorded.")
        return None
    try:
        for schema in candidates:
            if (violation := schemas.violation(schema, call.args)) is None:
                return None
        return f"break its schema: {card.quote.text(str(violation))}"
    except schemas.RedactedValue:
        card.add_undecided("invalid_arguments", at, f"A redacted argument of {call.tool} cannot be validated.")
    except schemas.UnusableValue:
        card.add_undecided("invalid_arguments", at, f"The arguments of {call.tool} cannot be validated.")
    except schemas.UnusableSchema:
        gap = Gap(
            kind="unusable_schema",
            message=f"The schema of {call.tool} cannot be compiled, so its arguments are not validated.",
            fix="Use valid JSON Schema of up to 128 KiB, with no remote $ref, and no lookaround or backreference.",
        )
        card.add_undecided("invalid_arguments", at, gap.message)
        if gap not in card.gaps:
            card.gaps.append(gap)
    return None


def repeated_call(card: Scorecard) -> None:
    calls = card.run.calls
    if len(calls) < REPEATS or len(calls) - len({call.tool for call in calls}) < REPEATS - 1:
        return
    uses = Counter(call.tool for call in calls)
    if max(uses.values()) < REPEATS or card.is_disabled("repeated_call"):
        return
    history: dict[Hashable, list[Hashable | None]] = {}
    for at, call in enumerate(calls):
        if uses[call.tool] < REPEATS or call.status == "interrupted":
            continue
        outcomes = history.setdefault((call.tool, call.malformed_args, canonical(call.args)), [])
        outcomes.append(_outcome(call))
        latest = set(outcomes[-REPEATS:])
        if len(outcomes) < REPEATS or len(latest - {None}) > 1:
            continue
        if None in latest or (call.args is None and call.malformed_args is None):
            card.add_undecided("repeated_call", at, f"The arguments or results of {call.tool} are not recorded.")
        else:
            message = f"{call.tool} was called {len(outcomes)} times with the same arguments"
            card.add_finding("repeated_call", at, f"{message}, and its result is not changing.")


def _outcome(call: Call) -> Hashable | None:
    if not is_whole(call.result) and call.status != "error":
        return None
    return call.error, canonical(call.result)


def run_failed(card: Scorecard) -> None:
    if card.run.error is not None:
        card.add_finding("run_failed", None, f"The run ended in an error{_cause(card, card.run.error)}")
    else:
        card.is_disabled("run_failed")


def tool_error(card: Scorecard) -> None:
    if card.run.calls:
        card.is_disabled("tool_error")  # A failure that shows is a failure, whatever else is hidden.
    for at, call in enumerate(card.run.calls):
        if call.status == "error" and at not in card.explained:
            card.add_finding("tool_error", at, f"{call.tool} failed{_cause(card, call.error or call.result)}")


def _cause(card: Scorecard, cause: Json) -> str:
    if not cause:
        return "."
    return f": {card.quote.text(cause) if isinstance(cause, str) else card.quote.value(cause)}"


# In the order that they run: tool_error reports only the failures that the first two leave unexplained.
BUILT_IN: dict[str, tuple[Callable[[Scorecard], None], Severity]] = {
    "unknown_tool": (unknown_tool, "flag"),
    "invalid_arguments": (invalid_arguments, "flag"),
    "repeated_call": (repeated_call, "flag"),
    "run_failed": (run_failed, "flag"),
    "tool_error": (tool_error, "note"),
    "ungrounded_argument": (ungrounded_argument, "note"),
}
_USUAL_LEVELS: dict[str, Level] = {name: severity for name, (_, severity) in BUILT_IN.items()}
_USUAL_LEVELS["reference"] = "flag"
_MILDEST_FIRST = ("off", "note", "flag")


def levels_of(rubrics: Sequence[Rubric]) -> dict[str, Level]:
    """The severity of each built-in check. Where rubrics disagree about a check, the strictest wins."""
    stated = [item for rubric in rubrics for item in rubric.checks.items()]
    if not stated:
        return _USUAL_LEVELS
    return _USUAL_LEVELS | dict(sorted(stated, key=lambda item: _MILDEST_FIRST.index(item[1])))
