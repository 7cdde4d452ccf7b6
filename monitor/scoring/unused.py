"""Parts of a rubric that found nothing to check. A gate that checks nothing passes, so `eval` warns of these."""

from collections.abc import Iterator, Sequence

from monitor.rubric.records import Rubric, fits
from monitor.trajectory import Trajectory


def unused_rubrics(rubrics: Sequence[Rubric], runs: Sequence[Trajectory]) -> Iterator[str]:
    for rubric in rubrics:
        if runs and not any(map(rubric.applies, runs)):
            agents = ", ".join(sorted({run.agent for run in runs})[:5])
            yield f"The rubric {rubric.name} applies to none of these runs, whose agents are: {agents}."


def unused_parts(rubrics: Sequence[Rubric], runs: Sequence[Trajectory]) -> Iterator[str]:
    for rubric in rubrics:
        if covered := list(filter(rubric.applies, runs)):
            yield from (f"In the rubric {rubric.name}, {part}." for part in _parts(rubric, covered))


def _parts(rubric: Rubric, runs: Sequence[Trajectory]) -> Iterator[str]:
    known = {tool.name for run in runs for tool in run.tools or ()} | {call.tool for run in runs for call in run.calls}
    for rule in rubric.rules:
        for tools in (rule.call, rule.requires, rule.then):
            if tools and not any(fits(tools, name) for name in known):
                yield f"the rule {rule.name} names {' or '.join(tools)}, which no run offers or calls"
    tasks = {run.task for run in runs}
    if untried := [task for task in rubric.tasks if task not in tasks]:
        yield f"{len(untried)} of {len(rubric.tasks)} tasks have no run, such as {untried[0]}"
    uncompared = {run.task for run in runs if run.match is None}
    for reference in rubric.references:
        if reference.task in uncompared:
            yield f"the task {reference.task} has no `paths` or `state` to compare its runs with"
        if reference.task in tasks and isinstance(reference.args, dict):
            expected = {call.tool for path in reference.paths for call in path}
            for tool in sorted(reference.args.keys() - known - expected):
                yield f"`args` of the task {reference.task} names {tool}, which no run offers or calls"
