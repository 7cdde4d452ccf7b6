"""Asking the judge, and measuring it against reviewers."""

from typing import Annotated

from msgspec import Meta, structs
from starlette.exceptions import HTTPException
from starlette.requests import Request

from monitor.errors import InputError
from monitor.judge.live.auditing import Auditing, Progress
from monitor.judge.live.calibration import Calibration, Report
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
    version: Annotated[str | None, Meta(description="`unknown` for runs that name none.")] = None

    def admits(self, each: Progress) -> bool:
        asked, has = (self.rubric, self.agent, self.version), (each.rubric, each.agent, each.version or "unknown")
        return all(wanted in (None, value) for wanted, value in zip(asked, has, strict=True))


class Question(Record):
    criterion: str
    ask: str


class Questionnaire(Record):
    """A run without anything that anyone has said about it, and what to ask of it."""

    rubric: str
    questions: list[Question]
    trajectory: Trajectory


class Audit(Record):
    """`next` is null when no judged run is left to audit. `progress` is in the order in which versions are drawn."""

    next: Questionnaire | None
    progress: list[Progress]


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
    queued = await site.judge_requests.judge_now(id, site.rubrics.current)
    if queued is None:
        raise no_such_run()
    return Queued(queued)


@route("GET", "/audit")
async def draw_for_audit(site: Site, request: Request, who: str, query: AuditQuery) -> Audit:
    """Draw a judged run at random, with its verdicts hidden

    Send the answers as a label with `audit` set. For 15 minutes, other reviewers are given other runs.
    """
    if query.rubric:
        rubric_named(site, query.rubric)
    auditing = await Auditing.read(site.database)
    progress = [each for each in of_present_rubrics(site, auditing.progress) if query.admits(each)]
    drawn = await auditing.draw(progress, None if request.scope.get("read_only") else who)
    form = await get_questionnaire(site, drawn.run_id, RubricQuery(rubric=drawn.rubric)) if drawn else None
    return Audit(form, progress)


@route("GET", "/audit/{id}")
async def get_questionnaire(site: Site, id: str, query: RubricQuery) -> Questionnaire:
    """Get any run with its verdicts hidden, and a rubric's criteria"""
    run = await site.run(id)
    rubric = rubric_named(site, query.rubric) if query.rubric else next(iter(rubrics_for(site, run)), None)
    if rubric is None:
        raise InputError("No rubric with criteria applies to this run.")
    blind = structs.replace(run, findings=(), undecided=(), match=None, flagged=False, success=None)
    blind = structs.replace(blind, judging=(), verdicts=(), review=None, decisions={}, feedback=(), labels=None)
    return Questionnaire(rubric.name, [Question(criterion.name, criterion.ask) for criterion in rubric.criteria], blind)


@route("POST", "/trajectories/{id}/labels")
async def label_trajectory(site: Site, who: str, id: str, body: NewLabel) -> Label:
    """Record a reviewer's answers to a rubric's criteria

    An audit is never replaced, and only a run's first one measures the judge. Other labels replace the same person's
    earlier answers. The run is kept for as long as its labels.
    """
    rubric = rubric_named(site, body.rubric)
    await site.history.recall([id])
    label = await site.labels.record(id, rubric, body.answers, by=body.author(who), audit=body.audit, note=body.note)
    if label is None:
        raise no_such_run()
    return label


@route("GET", "/trajectories/{id}/labels")
async def list_labels(site: Site, id: str) -> Labelled:
    """List a run's labels, oldest first"""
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
    return Count(await site.judge_requests.judge_labelled(site.rubrics.current, query.rubric))


def of_present_rubrics(site: Site, progress: list[Progress]) -> list[Progress]:
    names = {rubric.name for rubric in site.rubrics.current if rubric.criteria}
    return [each for each in progress if each.rubric in names]


def rubrics_for(site: Site, run: Trajectory) -> list[Rubric]:
    return [rubric for rubric in site.rubrics.current if rubric.criteria and rubric.applies(run)]


def rubric_named(site: Site, name: str) -> Rubric:
    rubrics = {rubric.name: rubric for rubric in site.rubrics.current if rubric.criteria}
    if name not in rubrics:
        raise HTTPException(
            404, f"No rubric with criteria is named {name!r}. There are: {', '.join(rubrics) or 'none'}."
        )
    return rubrics[name]
