"""Judging files: every run, with no sampling, no queue and no Redis."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import cast

from msgspec import structs

from monitor.judge import asking, conversation
from monitor.judge.asking import Assessment
from monitor.judge.client import ModelClient
from monitor.judge.decisions import eligible_rubrics
from monitor.judge.errors import CallError
from monitor.judge.model import Model, on_model_thread
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.trajectory import Judging, Record, Trajectory

_ATTEMPTS = 5
_PAUSES_TO_GIVE_UP = 4  # About 4 s for a provider that is down, since a person is waiting.
_TYPICAL_REPLY_TOKENS_PER_CRITERION = 70


class PlannedCall(Record, kw_only=True):
    """A call that would be made. `tokens` and `cost_dollars` allow for a reply of typical length."""

    run_id: str
    rubric: str
    prompt: str
    prompt_tokens: int
    tokens: int
    cost_dollars: float | None


class _Task(Record):
    rubric: Rubric
    places: list[int]  # The indexes of its turns among the trajectories, in order of time.


def judge_all(trajectories: Sequence[Trajectory], rubrics: Sequence[Rubric], settings: Settings) -> list[Trajectory]:
    """The same runs, each with its verdicts or the reason why it has none."""
    tasks, skipped = _plan(trajectories, rubrics, settings.judge_model)
    runs = [
        structs.replace(run, judging=tuple(why), verdicts=()) for run, why in zip(trajectories, skipped, strict=True)
    ]
    work = [(task.rubric, [trajectories[place] for place in task.places]) for task in tasks]
    assessments = on_model_thread(_assess_all(work, settings)).result() if work else []
    for task, shares in zip(tasks, assessments, strict=True):
        for place, share in zip(task.places, shares, strict=True):
            run = runs[place]
            flagged = run.flagged or any(v.verdict == "fail" and v.severity == "flag" for v in share.verdicts)
            judging, verdicts = (*run.judging, share.judging), run.verdicts + share.verdicts
            runs[place] = structs.replace(run, judging=judging, verdicts=verdicts, flagged=flagged)
    return runs


def dry_run(trajectories: Sequence[Trajectory], rubrics: Sequence[Rubric], settings: Settings) -> list[PlannedCall]:
    """What `judge_all` would send. It needs no model; without one, there is no cost."""
    load, calls = cache(Model), []
    for task in _plan(trajectories, rubrics, "any")[0]:
        run = conversation.join([trajectories[place] for place in task.places])
        model, question = load(asking.settings_for(task.rubric, settings)), asking.question(run, task.rubric)
        if request := model.request(question.write, question.reply_tokens, window=model.window):
            usage = model.price(request.prompt.tokens, _TYPICAL_REPLY_TOKENS_PER_CRITERION * len(task.rubric.criteria))
            planned = PlannedCall(
                run_id=run.id,
                rubric=task.rubric.name,
                prompt=str(request.prompt),
                prompt_tokens=request.prompt.tokens,
                tokens=usage.tokens,
                cost_dollars=usage.dollars,
            )
            calls.append(planned)
    return calls


def _plan(
    runs: Sequence[Trajectory], rubrics: Sequence[Rubric], model: str | None
) -> tuple[list[_Task], list[list[Judging]]]:
    places: defaultdict[tuple[str, object], list[int]] = defaultdict(list)
    skipped = []
    for place, run in enumerate(runs):
        usable, why_not = eligible_rubrics(run, rubrics, model=model)
        skipped.append(why_not)
        for rubric in usable:
            together = rubric.scope == "conversation" and run.conversation_id
            places[rubric.name, (run.agent, run.conversation_id) if together else place].append(place)
    named = {rubric.name: rubric for rubric in rubrics}
    tasks = [_Task(named[name], sorted(at, key=lambda p: runs[p].started or "")) for (name, _), at in places.items()]
    return tasks, skipped


async def _assess_all(work: list[tuple[Rubric, list[Trajectory]]], settings: Settings) -> list[list[Assessment]]:
    by_model: defaultdict[Settings, dict[int, tuple[Rubric, Trajectory]]] = defaultdict(dict)
    for index, (rubric, turns) in enumerate(work):
        by_model[asking.settings_for(rubric, settings)][index] = rubric, conversation.join(turns)
    clients = [
        ModelClient(Model(own), settings.judge_concurrency) for own in by_model
    ]  # Any bad name fails before a call.
    results: dict[int, Assessment] = {}
    for client, runs in zip(clients, by_model.values(), strict=True):
        results |= await _assess_with(client, runs, settings.judge_concurrency)
    return [conversation.split_by_turn(results[index], turns) for index, (_, turns) in enumerate(work)]


async def _assess_with(
    client: ModelClient, runs: dict[int, tuple[Rubric, Trajectory]], concurrency: int
) -> dict[int, Assessment]:
    """If the provider cannot be used at all, each run that is left gets that error, with no further call."""
    results: dict[int, Assessment] = {}
    waiting = iter(runs.items())

    async def work() -> None:
        for index, (rubric, run) in waiting:
            results[index] = await _assess_with_retries(client, run, rubric)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(runs))):
                workers.create_task(work())
    except* CallError as errors:
        error = cast(CallError, errors.exceptions[0])
        results = {index: asking.failure(client.model, rubric, error) for index, (rubric, _) in runs.items()} | results
    return results


async def _assess_with_retries(client: ModelClient, run: Trajectory, rubric: Rubric) -> Assessment:
    for _ in range(_ATTEMPTS):
        try:
            return await asking.assess(client, run, rubric)
        except CallError as error:
            if error.reason in ("unauthorized", "unknown_model") or client.breaker.pauses >= _PAUSES_TO_GIVE_UP:
                raise
            last = error
    return asking.failure(client.model, rubric, last)
