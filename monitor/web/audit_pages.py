"""The pages on which reviewers answer a rubric's criteria, and see how well the judge agrees with them."""

from operator import attrgetter
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor.judge import estimates
from monitor.judge.estimates import FEWEST_LABELS, OVERALL
from monitor.judge.live.auditing import Auditing, Progress
from monitor.judge.live.labels import Label
from monitor.trajectory import Trajectory
from monitor.web.api import judging
from monitor.web.render import page, url
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("pages", prefix="")


class LabelQuery(judging.AuditQuery, kw_only=True):
    """`drawn` marks an audit. `again` asks for the form though the run has labels."""

    drawn: bool = False
    again: bool = False


@route("GET", "/audit")
async def audit_page(site: Site, request: Request, who: str, query: judging.AuditQuery) -> Response:
    if (drawn := (await judging.draw_for_audit(site, request, who, query)).next) is None:
        has_judge, progress = bool(site.settings.judge_model), await _progress(site)
        return page(request, "audit_done", has_judge=has_judge, query=query, progress=progress)
    chosen = {"rubric": drawn.rubric, "agent": query.agent, "version": query.version}
    return RedirectResponse(url(f"/audit/{drawn.trajectory.id}", chosen, drawn="true"), 303)


@route("GET", "/audit/{id}")
async def label_page(site: Site, request: Request, who: str, id: str, query: LabelQuery) -> Response:
    """The questions, or else the answers that have been given, beside the judge's."""
    run, labels = await site.run(id), (await judging.list_labels(site, id)).labels
    rubric = query.rubric or next((label.rubric for label in reversed(labels)), None)
    labels = [label for label in labels if label.rubric == rubric]
    own = next((label for label in reversed(labels) if label.by == who and (label.audit or not query.drawn)), None)
    progress = await _progress(site) if query.drawn else []
    shared: dict[str, Any] = {"query": query, "progress": progress, "own": own}
    if (own if query.drawn else labels) and not query.again:
        return page(request, "labels", run=run, rubric=rubric, labels=labels, counts=_counts(own, run), **shared)
    if rubric and rubric not in [each.name for each in site.rubrics.current if each.criteria]:
        return RedirectResponse(url(f"/trajectories/{id}"), 303)
    form = await judging.get_questionnaire(site, id, judging.RubricQuery(rubric=rubric))
    return page(request, "audit", run=form.trajectory, rubric=form.rubric, questions=form.questions, **shared)


@route("GET", "/calibration")
async def calibration_page(site: Site, request: Request, query: judging.RubricQuery) -> Response:
    report = await judging.get_calibration(site, query)
    rates = [rate for rate in report.pass_rates if rate.criterion == OVERALL]
    judge_of = attrgetter("rubric", "rubric_version", "model")
    judges = [
        (first, *([row for row in rows if judge_of(row) == judge] for rows in (report.agreements, rates)))
        for judge, first in {judge_of(row): row for row in (*rates, *report.agreements)}.items()
    ]
    return page(
        request,
        "calibration",
        report=report,
        judges=judges,
        rubric=query.rubric,
        rubrics=[rubric for rubric in site.rubrics.current if rubric.criteria],
        model=site.settings.judge_model,
        overall=OVERALL,
        needed=FEWEST_LABELS,
    )


async def _progress(site: Site) -> list[Progress]:
    return judging.of_present_rubrics(site, (await Auditing.read(site.database)).progress)


def _counts(label: Label | None, run: Trajectory) -> set[str]:
    """The criteria on which this label measures the run's judge, and OVERALL if it enters the pass rate."""
    if label is None or label.ticket is None:
        return set()
    verdicts = {verdict.criterion: verdict.verdict for verdict in run.verdicts if verdict.rubric == label.rubric}
    return set(estimates.decided(label.answers, verdicts))
