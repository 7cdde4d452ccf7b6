"""The rubrics in force, trying a draft on stored runs, and turning a run into a test."""

import asyncio
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.responses import Response

from monitor.drafting import cases
from monitor.drafting.live import usage
from monitor.drafting.live.preview import USUAL_RUNS, Preview, preview
from monitor.files.langsmith import to_example
from monitor.trajectory import Record
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("rubrics")

_WEEK = 7 * 86400


class PreviewRequest(Record, kw_only=True, forbid_unknown_fields=True):
    rubric: Annotated[str, Meta(description="A rubric's YAML. Only its rules are tried.")]
    agent: Annotated[str | None, Meta(description="Default: every agent that the rubric applies to.")] = None
    limit: Annotated[int, Meta(ge=1, le=100_000, description="How many of the newest runs to try.")] = USUAL_RUNS


@route("GET", "/rubrics")
async def list_rubrics(site: Site) -> usage.Rubrics:
    """List the rubrics in force, and how each rule has done in the last 7 days"""
    since = await site.database.now() - _WEEK
    return await site.history.query(
        partial(usage.read, rubrics=site.rubrics.current, error=site.rubrics.error, since=since)
    )


@route("POST", "/rubrics/preview")
async def preview_rubric(site: Site, body: PreviewRequest) -> Preview:
    """Try a rubric's rules on stored runs

    It changes nothing, so a read-only token may call it.
    """
    key = await site.database.redaction_key()
    job = partial(preview, text=body.rubric, agent=body.agent, limit=body.limit, settings=site.settings, key=key)
    return await site.jobs.run(job)


@route("GET", "/trajectories/{id}/case")
async def get_test_case(site: Site, id: str) -> Response:
    """Make a test case from a run that went wrong

    One line of JSON for `toolwatch eval --references`. The run fails it, and a corrected run passes.
    """
    run = await site.run(id)
    case = await asyncio.to_thread(cases.case_for, run, site.rubrics.current)
    if not await asyncio.to_thread(cases.fails, run, case):
        raise HTTPException(422, "Too little of this run is recorded to tell it from a corrected one. See its gaps.")
    headers = {"Content-Disposition": f'attachment; filename="{case.name.encode("ascii", "ignore").decode()}.jsonl"'}
    return Response(msgspec.json.encode(to_example(run, case)) + b"\n", 200, headers, "application/x-ndjson")
