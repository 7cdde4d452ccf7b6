"""Lists of runs in a compact form, for clients that pay for every byte, such as a coding assistant."""

from monitor.trajectory import Decision, Record, Trajectory
from monitor.web.api import runs
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("runs")

_REQUEST_CHARACTERS = 160
_MOST_TOOLS = 12


class RunSummary(Record, kw_only=True):
    id: str
    started: str | None
    agent: str
    version: str | None
    request: str | None  # The start of the user's first message.
    calls: int
    tools: list[str]  # The first few that it called, each once.
    failed: list[str]  # The checks and rules with findings, and the criteria that failed.
    gaps: list[str]
    flagged: bool
    decision: Decision | None


class Summaries(Record):
    summaries: list[RunSummary]
    next: str | None


@route("GET", "/summaries")
async def list_summaries(site: Site, query: runs.ListQuery) -> Summaries:
    """List runs in brief

    The same runs as `/trajectories`, in a few hundred bytes each.
    """
    found = await runs.list_trajectories(site, query)
    return Summaries(list(map(_summary, found.trajectories)), found.next)


def _summary(run: Trajectory) -> RunSummary:
    failed = [finding.check for finding in run.findings] + [v.criterion for v in run.verdicts if v.verdict == "fail"]
    return RunSummary(
        id=run.id,
        started=run.started,
        agent=run.agent,
        version=run.version,
        request=run.user_messages[0][:_REQUEST_CHARACTERS] if run.user_messages else None,
        calls=len(run.calls),
        tools=list(dict.fromkeys(call.tool for call in run.calls))[:_MOST_TOOLS],
        failed=list(dict.fromkeys(failed)),
        gaps=list(dict.fromkeys(gap.kind for gap in run.gaps)),
        flagged=run.flagged,
        decision=run.review.decision if run.review else None,
    )
