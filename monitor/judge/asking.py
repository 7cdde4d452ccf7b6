"""Judges one run against one rubric."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from monitor.judge.client import ModelClient, ModelQuestion
from monitor.judge.errors import CallError
from monitor.judge.model import Model, Usage
from monitor.judge.prompt import build_prompt
from monitor.judge.reply import Grading, read_reply
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.trajectory import Judging, Record, Trajectory, Verdict

_REPLY_TOKENS, _REPLY_TOKENS_PER_CRITERION = 200, 120


class Assessment(Record):
    judging: Judging
    verdicts: tuple[Verdict, ...] = ()


def settings_for(rubric: Rubric, settings: Settings) -> Settings:
    """With the rubric's own model. --judge-api-base is kept only for the provider that it was given for."""
    if not (model := rubric.judge.model):
        return settings
    same_provider = _provider(model) == _provider(settings.judge_model or model)
    return replace(settings, judge_model=model, judge_api_base=settings.judge_api_base if same_provider else None)


def question(run: Trajectory, rubric: Rubric) -> ModelQuestion[Grading]:
    return ModelQuestion(
        write=partial(build_prompt, run, rubric),
        read=lambda text: read_reply(text, rubric, len(run.calls)),
        reply_tokens=_REPLY_TOKENS + _REPLY_TOKENS_PER_CRITERION * len(rubric.criteria),
        reminder=f"THIS RUN has {len(run.calls)} calls, from #0.",
    )


async def assess(client: ModelClient, run: Trajectory, rubric: Rubric) -> Assessment:
    """Verdicts, or a named failure. Raises CallError when the provider is failing, and the run should wait."""
    model = client.model
    grading, spent = await client.ask(question(run, rubric))
    if isinstance(grading, CallError):
        return failure(model, rubric, grading, spent)
    verdicts = tuple(
        structs.replace(verdict, reason=model.scrub(verdict.reason), model=model.name, scripted=model.scripted)
        for verdict in grading.verdicts
    )
    return Assessment(structs.replace(_judging(model, rubric, spent), call_grades=grading.call_grades), verdicts)


def failure(model: Model | None, rubric: Rubric, error: CallError, spent: Usage | None = None) -> Assessment:
    """`model` is None if the rubric's model could not be loaded."""
    message = f"The judge gave no verdict ({error.reason}): {error}"
    judging = _judging(model, rubric, spent or Usage())
    return Assessment(structs.replace(judging, state="failed", reason=error.reason, message=message))


def _judging(model: Model | None, rubric: Rubric, spent: Usage) -> Judging:
    return Judging(
        rubric=rubric.name,
        state="judged",
        reason="requested",
        rubric_version=rubric.version,
        model=model.name if model else rubric.judge.model,
        scripted=bool(model and model.scripted),
        tokens=spent.tokens,
        cost_dollars=spent.dollars,
    )


def _provider(model: str) -> str:
    return model.partition("/")[0] if "/" in model else "openai"
