"""Why a run is or is not judged, in a word for metrics and a sentence for people."""

from collections.abc import Sequence
from typing import Literal

from monitor.judge.prompt import OPENING
from monitor.rubric import Rubric
from monitor.trajectory import Judging, Trajectory, Verdict

HOW_TO_JUDGE = "Set --judge-model, such as openai/gpt-4o-mini, and the provider's key, such as OPENAI_API_KEY."

CHOSEN = {
    "sampled": "Drawn at random.",
    "findings": "Drawn with a raised chance, because it has findings.",
    "rare_path": "Drawn with a raised chance, because few runs use its tools in that order.",
    "new_version": "Drawn with a raised chance, because its version is new.",
    "quiet_agent": "Drawn with a raised chance, because its agent has few runs.",
    "conversation": "Drawn with its whole conversation.",
    "conversation_open": "Its conversation may be drawn once it has been quiet for --conversation-idle.",
    "requeued": "Queued again, after the judge gave no verdict.",
    "requested": "Judged on request. It is not part of the sample.",
    "feedback": "Judged to explain negative feedback. It is not part of the sample.",
}
SKIPPED = {
    "not_sampled": "Not drawn for the sample.",
    "budget": "Not drawn: chances are lowered to keep within the judge's hourly budget.",
    "shed": "Not drawn: too much is already waiting for the judge.",
    "no_model": f"No judge is set. {HOW_TO_JUDGE}",
    "no_rubric": "No rubric with criteria applies to this run.",
    "no_content": "The trace holds no messages, arguments or results for a judge to read.",
    "no_conversation_id": "The rubric judges conversations, and this run names none. See --conversation-attribute.",
    "own_call": "This is one of the judge's own model calls.",
    "rubric_gone": "Its rubric was removed, or lost its criteria, while the run was queued.",
}


def decision(rubric: str | None, reason: str, chance: float | None = None) -> Judging:
    state: Literal["queued", "skipped"] = "queued" if reason in CHOSEN else "skipped"
    message = CHOSEN.get(reason) or SKIPPED[reason]
    return Judging(rubric=rubric, state=state, reason=reason, message=message, chance=chance)


def judged_before(run: Trajectory, rubric: str | None) -> Judging | None:
    return next((j for j in run.judging if j.rubric == rubric and j.state == "judged"), None)


def verdicts_under(run: Trajectory, rubric: str | None) -> list[Verdict]:
    return [verdict for verdict in run.verdicts if verdict.rubric == rubric]


def eligible_rubrics(
    run: Trajectory, rubrics: Sequence[Rubric], *, model: str | None
) -> tuple[list[Rubric], list[Judging]]:
    """The rubrics against which the run can be judged, and why not against the others."""
    asking = [rubric for rubric in rubrics if rubric.criteria and rubric.applies(run)]
    if not asking:
        return [], [decision(None, "no_rubric")]
    if obstacle := _obstacle(run, model):
        return [], [decision(rubric.name, obstacle) for rubric in asking]
    if run.conversation_id or not run.trace_ids:  # A run from a run file holds all its turns.
        return asking, []
    nameless = [decision(rubric.name, "no_conversation_id") for rubric in asking if rubric.scope == "conversation"]
    return [rubric for rubric in asking if rubric.scope == "run"], nameless


def _obstacle(run: Trajectory, model: str | None) -> str | None:
    if run.instructions and run.instructions.startswith(OPENING):
        return "own_call"
    if (run.gaps and run.disables("judge")) or not run.has_content:
        return "no_content"
    return None if model else "no_model"
