"""Drafts a whole rubric for one agent: writes from two thirds of its runs, and tries each draft on the other third."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import structs

from monitor.drafting.cases import rule_against_repeating
from monitor.drafting.draft import Draft, as_name, exact, to_yaml, with_distinct_names
from monitor.drafting.mining import FEWEST_RUNS, LOWEST_SHARE, changes_something, mine
from monitor.drafting.translation import Refused
from monitor.drafting.trial import Trial, hold_out
from monitor.errors import InputError
from monitor.rubric import Rubric, Rule
from monitor.rubric.placeholders import StandsFor
from monitor.trajectory import Trajectory

MOST_RUNS = 1500  # The latest. More would find the same rules, more slowly.

# Has a model write drafts from these runs.
Translate = Callable[[Sequence[Trajectory]], tuple[list[Draft], list[Refused]]]
# Runs that may show how the agent should behave, and words for them, such as "of version 1.4".
UsualRuns = tuple[str, Sequence[Trajectory]]

_NAMED_AGENTS = 10
_NEXT_STEP = "Each draft is a note, which flags no run. Read it, and delete its `severity` line to switch it on."
_NOTHING_MINED = (
    f"No rule was mined. That takes a tool that is called in {FEWEST_RUNS} or more of the runs written from, with "
    f"something that holds in {LOWEST_SHARE:.0%} of those. With --judge-model, rules come from the instructions too."
)


def draft_rubric(
    agent: str,
    runs: Sequence[Trajectory],
    *,
    in_force: Sequence[Rubric] = (),
    translate: Translate | None = None,
    stands_for: StandsFor | None = None,
) -> str:
    """As YAML. What the rubrics `in_force` already demand of these runs is left out."""
    seen, held_out = hold_out(runs)
    written, refused = translate(seen) if translate else ([], [])
    candidates = [*written, *mine(seen)]
    drafts = _tried(_not_among(_rules_for(runs[0], in_force), candidates), held_out, stands_for)
    remarks = [
        f"Drafted from {len(seen):,} runs of {agent}, and tried on {len(held_out):,} others.",
        _NEXT_STEP if drafts else "Every rule that was found is in force already." if candidates else _NOTHING_MINED,
        *(f"Left out, as the model could not mend it: {item}" for item in refused),
    ]
    return to_yaml(agent, drafts, remarks)


def draft_against(
    incidents: Sequence[Trajectory],
    candidates: Iterable[UsualRuns],
    *,
    in_force: Sequence[Rubric] = (),
    stands_for: StandsFor | None = None,
) -> str:
    """As YAML: the rules that the incidents break, mined from whichever of the `candidates` catches most of them."""
    ids, attempts = {run.id for run in incidents}, []
    for description, runs in candidates:
        seen, held_out = hold_out([run for run in runs if run.id not in ids])
        drafts, caught = _broken_by(incidents, seen, stands_for)
        origin = f"Drafted from {len(seen):,} runs {description}, and tried on {len(held_out):,} others."
        attempts.append((caught, drafts, held_out, origin))
        if caught == len(incidents):
            break
    _, drafts, held_out, origin = max(attempts, key=lambda attempt: (attempt[0], len(attempt[2])))
    if not drafts and (rule := rule_against_repeating(incidents[0])):
        basis = "No mined rule explains what went wrong, so this only forbids a repeat. Edit it to say what is right."
        flags = [{finding.check for finding in run.findings if finding.severity == "flag"} for run in incidents]
        shared = ", ".join(sorted(set.intersection(*flags)))
        remarks = [f"Flagged already, by {shared}.", _NEXT_STEP] if shared else [_NEXT_STEP]
        return to_yaml(incidents[0].agent, [Draft(structs.replace(rule, severity="note"), basis)], remarks)
    remarks = [origin, _NEXT_STEP] if drafts else ["No rule could be drafted: the run's calls are not recorded whole."]
    drafted = set(map(_demand, _rules_in(drafts)))
    doubles = [rule.name for rule in _rules_for(incidents[0], in_force) if _demand(rule) in drafted]
    remarks += [f"One of these is in force already, as {name}." for name in doubles]
    return to_yaml(incidents[0].agent, _tried(drafts, held_out, stands_for), remarks)


def choose_an_agent(agent: str | None, known: Sequence[str]) -> InputError:
    listed = ", ".join([*known[:_NAMED_AGENTS], *["..."] * (len(known) > _NAMED_AGENTS)])
    if not known:
        return InputError("There are no runs to draft from.")
    if agent:
        return InputError(f"There are no runs of {agent}. The agents are: {listed}.")
    return InputError(f"A draft is for one agent. Choose one with --agent: {listed}.")


def _broken_by(
    incidents: Sequence[Trajectory], usual: Sequence[Trajectory], stands_for: StandsFor | None
) -> tuple[list[Draft], int]:
    """The mined rules that fire on some incident, and how many incidents they catch in all.

    Rules on tools that change something come first. One on a tool that only reads is kept only if it catches more.
    """
    tools = {call.tool for run in incidents for call in run.calls}
    candidates = with_distinct_names([*mine(usual, tools), *_unused_tools(tools, usual)])
    trial = Trial(_rules_in(candidates), stands_for)
    fired_on: defaultdict[str, set[str]] = defaultdict(set)
    on_a_change: set[str] = set()
    faulty_tools: set[str] = set()
    for run in incidents:
        for finding in trial.add(run):
            fired_on[finding.check].add(run.id)
            if finding.call is not None:
                faulty_tools.add(tool := run.calls[finding.call].tool)
                if changes_something(tool):
                    on_a_change.add(finding.check)

    by_name, drafts, caught = {draft.item.name: draft for draft in candidates}, [], set[str]()
    for name in sorted(fired_on, key=lambda name: (name not in on_a_change, -len(fired_on[name]))):
        if name in on_a_change or fired_on[name] - caught:
            caught |= fired_on[name]
            share = (
                f" It catches {len(fired_on[name])} of the {len(incidents)} that went wrong." if incidents[1:] else ""
            )
            drafts.append(structs.replace(by_name[name], basis=by_name[name].basis + share))
    # If most incidents call these tools and keep the rules, the few that break them have some other fault as well.
    calling = sum(any(call.tool in faulty_tools for call in run.calls) for run in incidents)
    return (drafts, len(caught)) if 2 * len(caught) >= calling else ([], 0)


def _rules_for(run: Trajectory, rubrics: Sequence[Rubric]) -> list[Rule]:
    return [rule for rubric in rubrics if rubric.applies(run) for rule in rubric.rules]


def _rules_in(drafts: Sequence[Draft]) -> list[Rule]:
    return [draft.item for draft in drafts if isinstance(draft.item, Rule)]


def _not_among(rules: Sequence[Rule], drafts: Sequence[Draft]) -> list[Draft]:
    """Without the drafts that repeat one of the rules, or an earlier draft."""
    demands, kept = set(map(_demand, rules)), []
    for draft in drafts:
        if isinstance(draft.item, Rule):
            if (demand := _demand(draft.item)) in demands:
                continue
            demands.add(demand)
        kept.append(draft)
    return kept


def _unused_tools(tools: set[str], runs: Sequence[Trajectory]) -> list[Draft]:
    if len(runs) < FEWEST_RUNS:
        return []
    basis = f"Mined: none of {len(runs):,} runs calls it."
    unused = sorted(tools - {call.tool for run in runs for call in run.calls})
    return [Draft(Rule(name=as_name(f"no {tool}"), forbid=exact(tool), severity="note"), basis) for tool in unused]


def _tried(drafts: Sequence[Draft], runs: Sequence[Trajectory], stands_for: StandsFor | None) -> list[Draft]:
    drafts = with_distinct_names(drafts)
    trial = Trial(_rules_in(drafts), stands_for)
    for run in runs:
        trial.add(run)
    return [structs.replace(draft, trial=trial.tallies.get(draft.item.name)) for draft in drafts]


def _demand(rule: Rule) -> Rule:
    """Equal for rules that differ only in their words and severity."""
    return structs.replace(rule, name="rule", message=None, severity="note")
