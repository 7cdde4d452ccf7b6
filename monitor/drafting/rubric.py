"""Drafts a whole rubric for one agent: writes from two thirds of its runs, and tries each draft on the other third."""

from collections.abc import Callable, Sequence

from msgspec import structs

from monitor.drafting.cases import rule_against_repeating
from monitor.drafting.draft import Draft, as_name, exact, to_yaml, with_distinct_names
from monitor.drafting.mining import FEWEST_RUNS, LOWEST_SHARE, mine
from monitor.drafting.translation import Refused
from monitor.drafting.trial import Trial, hold_out, try_rule
from monitor.rubric import Rule
from monitor.rubric.placeholders import StandsFor
from monitor.trajectory import Trajectory

MOST_RUNS = 1500  # The latest. More would find the same rules, more slowly.

# Has a model write drafts from these runs.
Translate = Callable[[Sequence[Trajectory]], tuple[list[Draft], list[Refused]]]

_NEXT_STEP = "Each draft is a note, which flags no run. Read it, and delete its `severity` line to switch it on."
_NOTHING_MINED = (
    f"No rule was mined. That takes a tool that is called in {FEWEST_RUNS} or more of the runs written from, with "
    f"something that holds in {LOWEST_SHARE:.0%} of those. With --judge-model, rules come from the instructions too."
)


def draft_rubric(
    agent: str, runs: Sequence[Trajectory], *, translate: Translate | None = None, stands_for: StandsFor | None = None
) -> str:
    """As YAML."""
    seen, held_out = hold_out(runs)
    written, refused = translate(seen) if translate else ([], [])
    demands = {_demand(draft.item) for draft in written if isinstance(draft.item, Rule)}
    mined = [draft for draft in mine(seen) if isinstance(draft.item, Rule) and _demand(draft.item) not in demands]
    drafts = _tried([*written, *mined], held_out, stands_for)
    remarks = [
        f"Drafted from {len(seen):,} runs of {agent}, and tried on {len(held_out):,} others.",
        _NEXT_STEP if drafts else _NOTHING_MINED,
        *(f"Left out, as the model could not mend it: {item}" for item in refused),
    ]
    return to_yaml(agent, drafts, remarks)


def draft_against(
    incidents: Sequence[Trajectory], usual: Sequence[Trajectory], *, stands_for: StandsFor | None = None
) -> str:
    """As YAML: the rules that the agent's `usual` runs keep and the incidents break, those that catch most first."""
    agent, tools = incidents[0].agent, {call.tool for run in incidents for call in run.calls}
    seen, held_out = hold_out(usual)
    candidates = [*mine(seen, tools), *_unused_tools(tools, seen)]
    caught = [try_rule(d.item, incidents, stands_for).fired if isinstance(d.item, Rule) else 0 for d in candidates]
    drafts = [candidates[at] for at in sorted(range(len(caught)), key=lambda at: -caught[at]) if caught[at]]
    if not drafts and (rule := rule_against_repeating(incidents[0])):
        basis = "Nothing that usually holds was broken, so this only forbids a repeat. Edit it to say what is right."
        drafts = [Draft(structs.replace(rule, severity="note"), basis)]
    remarks = [
        f"Drafted from {len(seen):,} other runs of {agent}, and tried on {len(held_out):,} more.",
        _NEXT_STEP if drafts else "No rule could be drafted: the run's calls are not recorded whole.",
    ]
    return to_yaml(agent, _tried(drafts, held_out, stands_for), remarks)


def _unused_tools(tools: set[str], runs: Sequence[Trajectory]) -> list[Draft]:
    if len(runs) < FEWEST_RUNS:
        return []
    basis = f"Mined: none of {len(runs):,} runs calls it."
    unused = sorted(tools - {call.tool for run in runs for call in run.calls})
    return [Draft(Rule(name=as_name(f"no {tool}"), forbid=exact(tool), severity="note"), basis) for tool in unused]


def _tried(drafts: Sequence[Draft], runs: Sequence[Trajectory], stands_for: StandsFor | None) -> list[Draft]:
    drafts = with_distinct_names(drafts)
    trial = Trial([draft.item for draft in drafts if isinstance(draft.item, Rule)], stands_for)
    for run in runs:
        trial.add(run)
    return [structs.replace(draft, trial=trial.tallies.get(draft.item.name)) for draft in drafts]


def _demand(rule: Rule) -> Rule:
    """Equal for rules that differ only in their words."""
    return structs.replace(rule, name="rule", message=None)
