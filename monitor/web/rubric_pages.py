"""The page of the rubrics in force, and the one on which a person edits a draft and sees what it would flag."""

from datetime import datetime
from functools import partial
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from monitor.drafting.draft import rules_as_yaml
from monitor.drafting.live import drafts
from monitor.errors import InputError, Unavailable
from monitor.trajectory import Record
from monitor.web.api import drift, rubrics
from monitor.web.decoding import read_body
from monitor.web.render import page
from monitor.web.routing import Router
from monitor.web.site import Site, no_such_run

route = Router("pages", prefix="")

_MOST_INCIDENTS = 20
_EXAMPLE = """rules:
  - name: policy-first
    call: issue_refund
    requires: lookup_policy
"""


class DraftQuery(Record, kw_only=True):
    """What to start from. With none of these, an example."""

    agent: str | None = None
    run: str | None = None  # Ids of runs that went wrong, with commas between them.
    episode: str | None = None
    rubric: str | None = None  # One that is in force.


@route("GET", "/rubrics")
async def rubrics_page(site: Site, request: Request) -> Response:
    in_force = {rubric.name: rubric for rubric in site.rubrics.current}
    return page(request, "rubrics", report=await rubrics.list_rubrics(site), in_force=in_force)


@route("GET", "/rubrics/draft")
async def draft_page(site: Site, request: Request, query: DraftQuery) -> Response:
    """The page's script asks for the preview, so that the draft shows first."""
    return page(request, "draft", text=await _first_draft(site, query), query=query)


@route("POST", "/rubrics/preview")
async def preview_part(site: Site, request: Request) -> Response:
    """The part of the draft page that follows the text. A mistake in the text is an ordinary answer here."""
    try:
        text = dict(parse_qsl((await read_body(request)).decode(errors="replace"))).get("rubric", "")
        preview = await rubrics.preview_rubric(site, rubrics.PreviewRequest(rubric=text))
    except (InputError, Unavailable, HTTPException) as error:
        message = error.detail if isinstance(error, HTTPException) else str(error)
        return page(request, "preview", preview=None, error=message.replace("draft:", "Line ", message[6:7].isdigit()))
    return page(request, "preview", preview=preview, error=None)


async def _first_draft(site: Site, query: DraftQuery) -> str:
    key, in_force = await site.database.redaction_key(), site.rubrics.current
    if query.episode or query.run:
        episode = await drift.get_episode(site, query.episode) if query.episode else None
        run_ids = episode.examples_after if episode else (query.run or "").split(",")
        if not (runs := await site.history.get_many(run_ids[:_MOST_INCIDENTS])):
            raise no_such_run()
        incidents = [run for run in runs if run.agent == runs[0].agent]
        began = datetime.fromisoformat(episode.began).timestamp() if episode else None
        job = partial(
            drafts.for_incidents, incidents=incidents, began=began, in_force=in_force, settings=site.settings, key=key
        )
        return await site.jobs.run(job)
    if query.agent:
        job = partial(drafts.for_agent, agent=query.agent, in_force=in_force, settings=site.settings, key=key)
        return await site.jobs.run(job)
    if query.rubric is None:
        return _EXAMPLE
    if rubric := next((each for each in in_force if each.name == query.rubric), None):
        return rules_as_yaml(rubric)
    raise HTTPException(404, "No rubric of that name is in force.")
