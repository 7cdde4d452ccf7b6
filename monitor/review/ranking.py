"""The list of problems: what history has counted, joined with their titles, and ranked by share of traffic."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from monitor import faults
from monitor.faults import Cause
from monitor.history import Selection, rows, tables
from monitor.judge.estimates import Interval
from monitor.judge.live.problems import Problem, Problems, Status
from monitor.review import occurrences
from monitor.review.occurrences import Conditions, Hits, RunRange, Waiting
from monitor.review.shares import Cell, Population, split
from monitor.trajectory import Record, Trajectory, timestamp

Source = Literal["check", "judge", "ungrouped"]

_EXAMPLES, _MOST_TOOLS, _MOST_VERSIONS = 5, 10, 12
_CHECK_TITLES = {
    "unknown_tool": "Calls a tool that it was not offered",
    "invalid_arguments": "Calls a tool with arguments that break its schema",
    "repeated_call": "Repeats a call that gives nothing new",
    "run_failed": "Ends in an error",
    "tool_error": "Gets an error from a tool",
    "ungrounded_argument": "Uses an identifier that it was never shown",
    "reference": "Departs from its task's reference",
}


class VersionShare(Record):
    """`share` is of that version's own runs."""

    version: str | None
    runs: int
    share: Interval | None


class ProblemSummary(Record, kw_only=True):
    """One thing going wrong. `/trajectories?problem=ID` lists its runs, and `?cause=ID` those that wait.

    `source` is `ungrouped` for the failures of one criterion that the judge has not sorted into problems.
    `share` is of all selected runs, and null if nothing looked for the problem there. It was seen in `runs` of them.
    `trend` is the share in up to 12 periods with equal numbers of runs, oldest first.
    `reopened` means that it was resolved, and has come back.
    """

    id: str
    title: str
    agent: str
    source: Source
    status: Status
    reopened: bool
    causes: list[Cause]
    tools: list[str]
    share: Interval | None
    runs: int
    waiting: int
    trend: list[float | None]
    versions: list[VersionShare]
    first_version: str | None
    first_at: str
    latest_at: str
    examples: list[str]
    message: str
    scripted: bool


class ProblemList(Record, kw_only=True):
    """Shares are of the `runs` stored from `since` to `until`, on which the judge gave `judged` sampled verdicts.

    `waiting` counts the runs that wait under a problem of this status. `more` problems were left out.
    `statuses` counts the problems of each status, and `ungrouped` the runs' failures that are in no problem yet.
    """

    problems: list[ProblemSummary]
    more: int
    statuses: dict[Status, int]
    waiting: int
    since: str | None
    until: str | None
    runs: int
    judged: int
    ungrouped: int


class RecentCounts(NamedTuple):
    """What history holds of the newest selected runs."""

    window: RunRange | None
    cells: list[Cell]
    hits: dict[str, list[Hits]]

    @classmethod
    def read(
        cls, connection: Connection, known: Problems, selection: Selection, wanted: Conditions, kept_since: float
    ) -> "RecentCounts":
        if not (window := occurrences.window(connection, selection, kept_since)):
            return cls(None, [], {})
        hits = occurrences.hits(connection, selection, window, wanted, known.merged)
        return cls(window, occurrences.traffic(connection, selection, window), hits)


class Ranking:
    """The problems of the selected runs. `wanted` narrows the faults, but not the traffic. Its methods block."""

    def __init__(
        self,
        connection: Connection,
        known: Problems,
        selection: Selection,
        wanted: Conditions,
        counts: RecentCounts,
        waiting: dict[str, Waiting],
    ) -> None:
        self._connection, self._known, self._selection, self._wanted = connection, known, selection, wanted
        (self._window, self._cells, self._hits), self._waiting = counts, waiting
        self._causes = self._read_causes()
        self._traffic, by_period = Population(self._cells), split(self._cells, "period")
        self._periods = [
            Population(by_period[period]) for period in range(len(self._window.starts) if self._window else 0)
        ]
        self._versions = {key: Population(cells) for key, cells in split(self._cells, "agent", "version").items()}
        self._reopened = occurrences.comebacks(connection, known, list(self._causes)).keys()

    def ranked(self, status: Status | None, limit: int) -> ProblemList:
        """Of one status, or of all."""
        listed = sorted((key for key in self._causes if status in (None, self._status(key))), key=self._rank)
        hidden = [member for key in self._causes.keys() - set(listed) for member in self._known.members(key)]
        among = [*self._wanted, *([tables.faults.c.problem.not_in(hidden)] if hidden else [])]
        return ProblemList(
            problems=self._summaries(listed[:limit]),
            more=len(listed[limit:]),
            statuses=dict(Counter(map(self._status, self._causes))),
            waiting=occurrences.count_waiting(self._connection, self._selection, among),
            since=timestamp(self._window.first / 1e6) if self._window else None,
            until=timestamp(self._window.last / 1e6) if self._window else None,
            runs=self._traffic.runs,
            judged=int(sum(cell.tally.runs for cell in self._cells if cell.rubric)),
            ungrouped=sum(self._runs(key) for key in self._causes if self._source(key) == "ungrouped"),
        )

    def _read_causes(self) -> dict[str, Sequence[Cause]]:
        latest = [each.latest for key, each in self._waiting.items() if key not in self._hits]
        stored = occurrences.causes(self._connection, self._selection, self._window, self._wanted, latest)
        joined = {
            key: tuple(dict.fromkeys(cause for member in self._known.members(key) for cause in stored.get(member, ())))
            for key in (*self._hits, *self._waiting)
        }
        # A problem has no cause if its run was dropped meanwhile.
        return {key: self._with_own_check(key, causes) for key, causes in joined.items() if causes}

    def _with_own_check(self, key: str, causes: Sequence[Cause]) -> Sequence[Cause]:
        """A filter may leave only the verdicts that joined a check's problem. It is still that check's problem."""
        problem = self._known.by_id.get(key)
        if (problem and problem.named_by_judge) or any(cause.problem == key for cause in causes):
            return causes
        own = occurrences.own_check(self._connection, key)
        return [*causes, own] if own else causes

    def _rank(self, key: str) -> tuple[float, int, str]:
        share = self._share(key, self._traffic)
        return -(share.rate if share else 0), -self._waits(key).runs, key

    def _status(self, key: str) -> Status:
        problem = self._known.by_id.get(key)
        return problem.status if problem and key not in self._reopened else "open"

    def _source(self, key: str) -> Source:
        if (problem := self._known.by_id.get(key)) and problem.named_by_judge:
            return "judge"
        return "check" if any(cause.check for cause in self._causes[key]) else "ungrouped"

    def _runs(self, key: str) -> int:
        return int(sum(hits.cell.tally.runs for hits in self._hits.get(key, ())))

    def _waits(self, key: str) -> Waiting:
        return self._waiting.get(key, Waiting(0, 0))

    def _share(self, key: str, traffic: Population, **only: object) -> Interval | None:
        """`only` names the fields of the cells that `traffic` is made of."""
        cells = [hits.cell for hits in self._hits.get(key, ())]
        cells = [cell for cell in cells if all(getattr(cell, name) == value for name, value in only.items())]
        causes = self._causes[key]
        # A verdict that restates a broken rule adds no run, so its rubric must not widen the interval.
        rubrics = {hits.cell.rubric for hits in self._hits.get(key, ())} or {cause.rubric for cause in causes}
        return traffic.share(cells, causes[0].agent, rubrics)

    def _summaries(self, keys: Sequence[str]) -> list[ProblemSummary]:
        examples = {key: self._example_keys(key) for key in keys}
        at = tables.runs.c.at
        wanted = at.in_({each for found in examples.values() for each in found})
        ids = dict(self._connection.execute(select(at, tables.runs.c.id).where(wanted)).all())
        newest = rows.read(self._connection, at.in_({found[0] for found in examples.values()}))
        runs = {stored.at: stored.trajectory() for stored in newest}
        return [
            self._summary(key, runs[found[0]], found[0], [ids[each] for each in found if each in ids])
            for key, found in examples.items()
            if found[0] in runs
        ]

    def _example_keys(self, key: str) -> Sequence[int]:
        """Newest first, and at most one from each period and version, so that they are not all one burst."""
        found = {hits.latest for hits in self._hits.get(key, ())} or {self._waits(key).latest}
        return sorted(found, reverse=True)[:_EXAMPLES]

    def _summary(self, key: str, latest: Trajectory, latest_at: int, examples: Sequence[str]) -> ProblemSummary:
        causes, members = self._causes[key], self._known.members(key)
        first, agent = occurrences.first(self._connection, members), causes[0].agent
        message, cited, scripted = _evidence(latest, members)
        trend = [self._share(key, traffic, period=period) for period, traffic in enumerate(self._periods)]
        versions = [(version, traffic) for (owner, version), traffic in self._versions.items() if owner == agent]
        return ProblemSummary(
            id=key,
            title=_title(self._known.by_id.get(key), key, causes),
            agent=agent,
            source=self._source(key),
            status=self._status(key),
            reopened=key in self._reopened,
            causes=[*causes],
            tools=[*dict.fromkeys([*(cause.tool for cause in causes if cause.tool), *cited])][:_MOST_TOOLS],
            share=self._share(key, self._traffic),
            runs=self._runs(key),
            waiting=self._waits(key).runs,
            trend=[share.rate if share else None for share in trend],
            versions=[
                VersionShare(version, traffic.runs, self._share(key, traffic, version=version))
                for version, traffic in sorted(versions, key=lambda each: -each[1].runs)[:_MOST_VERSIONS]
            ],
            first_version=first.version if first else latest.version,
            first_at=timestamp((first.at if first else latest_at) / 1e6),
            latest_at=timestamp(latest_at / 1e6),
            examples=[*examples],
            message=message,
            scripted=scripted,
        )


def _title(problem: Problem | None, key: str, causes: Sequence[Cause]) -> str:
    if problem and problem.title:
        return problem.title
    cause = next((cause for cause in causes if cause.problem == key), causes[0])
    if not cause.check:
        return f"Fails {cause.criterion} of {cause.rubric}"
    if cause.check.startswith(faults.FEEDBACK):
        return f"Gets negative feedback: {cause.check.removeprefix(faults.FEEDBACK)}"
    return _CHECK_TITLES.get(cause.check, f"Breaks the rule {cause.check}")


def _evidence(run: Trajectory, members: Sequence[str]) -> tuple[str, list[str], bool]:
    """What a run says about a problem, the tools that its verdicts cite, and whether the demo's stand-in said it."""
    findings = [each for each in run.findings if each.severity == "flag" and faults.problem_of(run, each) in members]
    verdicts = [each for each in run.verdicts if faults.flags(each) and faults.problem_of(run, each) in members]
    cited = [run.calls[index].tool for verdict in verdicts for index in verdict.calls]
    if verdicts and not findings:
        return verdicts[0].reason, cited, verdicts[0].scripted
    return findings[0].message if findings else "", cited, False
