"""Reading and exporting stored runs."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, structs
from starlette.responses import Response, StreamingResponse

from monitor.drafting import cases
from monitor.files.runs import to_document
from monitor.store.runs import Stored
from monitor.trajectory import Answer, Record, Trajectory
from monitor.web.filters import Filter, from_cursor, select
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("runs")


class ListQuery(Filter, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    cursor: Annotated[str | None, Meta(description="The `next` of the previous page.")] = None


class ExportQuery(Filter, kw_only=True):
    format: Annotated[
        Literal["runs", "langsmith"],
        Meta(description="A run file, which `eval` and `rubric test` read, or a LangSmith dataset."),
    ] = "runs"


class Count(Record):
    count: int


class Trajectories(Record):
    trajectories: list[Trajectory]
    next: str | None


@route("GET", "/trajectories")
async def list_trajectories(site: Site, query: ListQuery) -> Trajectories:
    """List runs

    Whole records, the most recently stored first. A run must pass every filter. `next` is null on the last page.
    """
    after = from_cursor(query.cursor) if query.cursor else None
    found, last = await site.history.page(await select(site, query), limit=query.limit, after=after)
    return Trajectories([stored.trajectory() for stored in found], None if last is None else str(last))


@route("GET", "/trajectories/{id}")
async def get_trajectory(site: Site, id: str) -> Trajectory:
    """Get a run"""
    return await site.run(id)


@route("GET", "/count")
async def count_trajectories(site: Site, query: Filter) -> Count:
    """Count the runs that pass the filters"""
    return Count(await site.history.count(await select(site, query)))


@route("GET", "/export")
async def export_trajectories(site: Site, query: ExportQuery) -> Response:
    """Export the runs that pass the filters

    JSON Lines, oldest first, with reviewers' labels and decisions. In a LangSmith dataset, a run that went wrong is a
    test case that it fails, and any other run is its own reference.
    """
    batches = site.history.scan(await select(site, query), oldest_first=True)
    first = await anext(batches)  # Before the status is sent, so that an outage is a 503.
    convert = to_document if query.format == "runs" else partial(cases.example_for, rubrics=site.rubrics.current)
    labels = await _labels(site)

    async def lines() -> AsyncIterator[bytes]:
        batch: list[Stored] | None = first
        while batch is not None:
            runs = [structs.replace(stored.trajectory(), labels=labels.get(stored.id)) for stored in batch]
            documents = await asyncio.to_thread(list, map(convert, runs))  # Making a case runs its rules.
            yield msgspec.json.Encoder().encode_lines(documents)
            batch = await anext(batches, None)

    headers = {"Content-Disposition": f'attachment; filename="toolwatch-{query.format}.jsonl"'}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)


async def _labels(site: Site) -> dict[str, dict[str, Answer]]:
    by_run: dict[str, dict[str, Answer]] = {}
    for label in await site.labels.all():
        answers = {f"{label.rubric}/{criterion}": answer for criterion, answer in label.answers.items()}
        by_run.setdefault(label.run_id, {}).update(answers)
    return by_run
