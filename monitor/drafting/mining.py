"""Finds the rules that an agent nearly always keeps, with no model and no labels.

The runs suggest candidates, and the rule engine then measures each one, so a mined rule means what it will mean live.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import sqrt

from monitor.drafting import provenance
from monitor.drafting.draft import Draft, as_name, exact
from monitor.drafting.trial import try_rule
from monitor.errors import InputError
from monitor.rubric import Rule
from monitor.trajectory import Call, Json, Trajectory

MOST_RULES = 25
FEWEST_RUNS = 15
LOWEST_SHARE = 0.95

_MOST_ORDERS = 2  # For one tool.
_MOST_REPEATS = 3  # A higher limit would only describe the sample.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_READING = {
    *("get", "list", "search", "find", "lookup", "look", "read", "fetch", "query", "check", "view", "show"),
    *("describe", "inspect", "track", "retrieve", "browse", "grep", "ls", "ask", "think", "calculate", "count"),
}
_CHANGING = {"create", "add", "update", "set", "edit", "write", "delete", "remove", "send", "cancel"}


def mine(runs: Sequence[Trajectory], tools: Collection[str] | None = None) -> list[Draft]:
    """Every kind of rule for `tools`, by default those that change something. For the others, a limit on repeats."""
    using: defaultdict[str, list[Trajectory]] = defaultdict(list)
    for run in runs:
        for tool in {call.tool for call in run.calls}:
            using[tool].append(run)
    common = sorted((tool for tool in using if len(using[tool]) >= FEWEST_RUNS), key=lambda t: (-len(using[t]), t))
    if tools is None:
        tools = set(filter(changes_something, common)) or common
    by_tool = [list(_rules_of(tool, using[tool])) for tool in common if tool in tools]
    # Under the cap, every tool gets its first rule before any gets its second.
    places = sorted((rank, at) for at, drafts in enumerate(by_tool) for rank in range(len(drafts)))[:MOST_RULES]
    drafts = [by_tool[at][rank] for rank, at in sorted(places, key=lambda place: place[::-1])]
    limits = (draft for tool in common if tool not in tools for draft in _limit_on_reads(tool, using[tool]))
    return [*drafts, *islice(limits, MOST_RULES - len(drafts))]


def _limit_on_reads(tool: str, runs: Sequence[Trajectory]) -> Iterator[Draft]:
    """An agent that searches far more than usual is lost. A second look is harmless, so no limit forbids that."""
    if any(map(provenance.names_an_id, _identifiers(tool, runs))):
        return  # Fetching many records by id is no sign of trouble.
    counts = sorted(sum(call.tool == tool for call in run.calls) for run in runs)
    if (most := counts[-1 - int(_most_exceptions(len(runs)))]) > 1:
        yield from _kept([_rule(f"{tool} at most {most}", tool, at_most=most)], runs)


def changes_something(tool: str) -> bool:
    """Traces do not say whether a tool only reads, so this guesses from the first known verb in its name."""
    verbs = (word for word in map(str.lower, _WORD.findall(tool)) if word in _READING or word in _CHANGING)
    return next(verbs, None) not in _READING


def _rules_of(tool: str, runs: Sequence[Trajectory]) -> Iterator[Draft]:
    identifiers = _identifiers(tool, runs)
    compared: set[str] = set()
    orders = (draft for forms in _orders(tool, runs, identifiers) for draft in islice(_kept(forms, runs), 1))
    for draft in islice(orders, _MOST_ORDERS):
        assert isinstance(draft.item, Rule)
        compared.update(draft.item.same)
        yield draft
    yield from islice(_kept(_repeats(tool, identifiers), runs), 1)
    for argument, sources in provenance.sources(tool, runs, LOWEST_SHARE).items():
        if argument[0] not in compared:
            yield from _kept(_provenance(tool, argument, sources), runs)


def _kept(candidates: Iterable[Rule], runs: Sequence[Trajectory]) -> Iterator[Draft]:
    """The candidates that are decided in enough runs, and nearly always hold."""
    for rule in candidates:
        tally = try_rule(rule, runs)
        decided = tally.applied - tally.undecided
        if decided >= max(FEWEST_RUNS, tally.undecided) and tally.fired <= _most_exceptions(decided):
            yield Draft(rule, f"Mined: it held in {tally.held:,} of {decided:,} runs.")


def _most_exceptions(runs: int) -> float:
    """A rule that holds in 95% of all runs shows more than this in only one sample in twenty: np + 1.645 sqrt(npq).

    A plain 5% would drop about half of such rules. This allows 2 in 20 runs, 8 in 100, and 61 in 1,000.
    """
    expected = (1 - LOWEST_SHARE) * runs
    return expected + 1.645 * sqrt(expected * LOWEST_SHARE)


def _identifiers(tool: str, runs: Sequence[Trajectory]) -> list[str]:
    """The arguments that name what a call acts on: nearly always given, and with many values."""
    calls = [call for run in runs for call in run.calls if call.tool == tool]
    values: defaultdict[str, list[Json]] = defaultdict(list)
    for call in calls:
        for key, value in _arguments(call).items():
            if provenance.is_identifier(key, value):
                values[key].append(value)
    usual = [key for key, seen in values.items() if len(seen) >= LOWEST_SHARE * len(calls)]
    return [key for key in usual if len(set(values[key])) >= provenance.FEWEST_VALUES]


def _orders(tool: str, runs: Sequence[Trajectory], identifiers: Sequence[str]) -> list[list[Rule]]:
    """For each tool that usually comes first: the rule with equal arguments, if there are any, and the one without."""
    before: Counter[str] = Counter()
    equal: Counter[tuple[str, str]] = Counter()
    for run in runs:
        at = next(at for at, call in enumerate(run.calls) if call.tool == tool)
        own, earlier = _arguments(run.calls[at]), (*run.context.calls, *run.calls[:at])
        before.update({call.tool for call in earlier} - {tool})
        equal.update(
            {(c.tool, key) for c in earlier for key in identifiers if key in own and _arguments(c).get(key) == own[key]}
        )
    candidates = []
    for first in sorted(before, key=lambda first: (-before[first], first)):
        if before[first] >= FEWEST_RUNS:
            same = tuple(key for key in identifiers if equal[first, key] >= LOWEST_SHARE * before[first])
            name, requires = f"{first} before {tool}", exact(first)
            candidates.append([_rule(name, tool, requires=requires, same=keys) for keys in dict.fromkeys([same, ()])])
    return sorted(candidates, key=len, reverse=True)


def _repeats(tool: str, identifiers: Sequence[str]) -> Iterator[Rule]:
    """The strictest first."""
    yield _rule(f"{tool} once", tool, at_most=1)
    for key in identifiers:
        yield _rule(f"{tool} once per {key}", tool, at_most=1, same=(key,))
    for most in range(2, _MOST_REPEATS + 1):
        yield _rule(f"{tool} at most {most}", tool, at_most=most)


def _provenance(tool: str, argument: provenance.KeyPath, sources: Sequence[provenance.ResultField]) -> Iterator[Rule]:
    key = provenance.last_key(argument)
    message = f"{key} must come from an earlier result of {' or '.join(dict.fromkeys(s.tool for s in sources))}."
    try:
        yield _rule(f"{tool} known {key}", tool, must=provenance.condition(argument, sources), message=message)
    except InputError:  # Too deep or too long for a condition.
        return


def _rule(name: str, tool: str, **demands: Json) -> Rule:
    return Rule(name=as_name(name), call=exact(tool), severity="note", **demands)


def _arguments(call: Call) -> dict[str, Json]:
    return call.args if isinstance(call.args, dict) else {}
