"""Asking the judge, and measuring it against reviewers."""

from typing import Annotated

from msgspec import Meta, structs
from starlette.exceptions import HTTPException

from monitor.errors import InputError
from monitor.judge.live.calibration import Calibration, Report
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.labels import Label
from monitor.rubric import Rubric
from monitor.trajectory import Answer, Record, Trajectory
from monitor.web.api.authors import Authored, Note
from monitor.web.api.runs import Count
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run

route = Router("judging")


class RubricQuery(Record, kw_only=True):
    rubric: str | None = None


class AuditQuery(RubricQuery, kw_only=True):
    agent: str | None = None


class Question(Record):
    criterion: str
    ask: str


class Questionnaire(Record):
    """A run without anything that anyone has said about it, and what to ask of it."""

    rubric: str
    questions: list[Question]
    trajectory: Trajectory


class Audit(Record):
    """`next` is null when no judged run is left to audit."""

    next: Questionnaire | None


class NewLabel(Authored, kw_only=True):
    rubric: str
    answers: Annotated[dict[str, Answer], Meta(description="By criterion.")] = {}  # noqa: RUF012
    audit: Annotated[bool, Meta(description="The run came from /audit. Only such labels feed calibration.")] = False
    note: Note | None = None


class Labelled(Record):
    labels: list[Label]


class Queued(Record):
    rubrics: list[str]


@route("POST", "/trajectories/{id}/judge")
async def judge_now(site: Site, id: str) -> Queued:
    """Queue a run for the judge, outside the sample"""
    queued = await Dispatcher(site.settings, site.database).judge_now(id, site.rubrics.current)
    if queued is None:
        raise no_such_run()
    return Queued(queued)


@route("GET", "/audit")
async def draw_for_audit(site: Site, query: AuditQuery) -> Audit:
    """Draw a judged run at random, with its verdicts hidden

    Send the answers as a label with `audit` set.
    """
    rubrics = [rubric_named(site, query.rubric)] if query.rubric else site.rubrics.current
    drawn = await site.labels.next_to_audit([rubric.name for rubric in rubrics if rubric.criteria], query.agent)
    return Audit(drawn and await get_questionnaire(site, drawn[0], RubricQuery(rubric=drawn[1])))


@route("GET", "/audit/{id}")
async def get_questionnaire(site: Site, id: str, query: RubricQuery) -> Questionnaire:
    """Get any run with its verdicts hidden, and a rubric's criteria"""
    run = await site.run(id)
    if (rubric := rubric_named(site, query.rubric) if query.rubric else next(iter(asking(site, run)), None)) is None:
        raise InputError("No rubric with criteria applies to this run.")
    blind = structs.replace(
        run, findings=(), undecided=(), match=None, judging=(), verdicts=(), review=None, flagged=False, success=None
    )
    return Questionnaire(rubric.name, [Question(criterion.name, criterion.ask) for criterion in rubric.criteria], blind)


@route("POST", "/trajectories/{id}/labels")
async def label_trajectory(site: Site, who: str, id: str, body: NewLabel) -> Label:
    """Record a reviewer's answers to a rubric's criteria

    The run is kept for as long as its label.
    """
    rubric = rubric_named(site, body.rubric)
    label = await site.labels.record(id, rubric, body.answers, by=body.author(who), audit=body.audit, note=body.note)
    if label is None:
        raise no_such_run()
    return label


@route("GET", "/trajectories/{id}/labels")
async def list_labels(site: Site, id: str) -> Labelled:
    """List a run's labels"""
    return Labelled(await site.labels.of(id))


@route("GET", "/calibration")
async def get_calibration(site: Site, query: RubricQuery) -> Report:
    """Report each judge's agreement with reviewers, and the pass rates with their 95% intervals"""
    return await Calibration(site.database).report(query.rubric)


@route("POST", "/calibration/rejudge")
async def judge_labelled_runs(site: Site, query: RubricQuery) -> Count:
    """Queue the labelled runs for the present judge, to compare it with an earlier one"""
    if query.rubric:
        rubric_named(site, query.rubric)
    return Count(await Dispatcher(site.settings, site.database).judge_labelled(site.rubrics.current, query.rubric))


def asking(site: Site, run: Trajectory) -> list[Rubric]:
    return [rubric for rubric in site.rubrics.current if rubric.criteria and rubric.applies(run)]


def rubric_named(site: Site, name: str) -> Rubric:
    rubrics = {rubric.name: rubric for rubric in site.rubrics.current if rubric.criteria}
    if name not in rubrics:
        raise HTTPException(
            404, f"No rubric with criteria is named {name!r}. There are: {', '.join(rubrics) or 'none'}."
        )
    return rubrics[name]
