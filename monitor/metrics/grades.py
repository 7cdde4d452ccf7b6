"""Tool accuracy: each call's grade, from the checks, a reference or the judge."""

from collections.abc import Iterable

from prometheus_client import Counter

from monitor.metrics.labels import LABELS, OF_RUN
from monitor.trajectory import Grade, Trajectory

GRADES = LABELS.track(
    Counter(
        "toolwatch_tool_call_grades",
        "Tool calls by grade, on each basis that graded them.",
        [*OF_RUN, "tool", "basis", "grade"],
    )
)


def tool_labels(run: Trajectory, agent_label: str) -> list[str]:
    """The `tool` label of each call."""
    offered = {tool.name for tool in run.tools or ()}
    return [LABELS.tool(agent_label, c.tool, real=c.tool in offered or c.status == "ok") for c in run.calls]


def count(run: Trajectory, basis: str, grades: Iterable[Grade]) -> None:
    who = LABELS.of_run(run)
    for tool, grade in zip(tool_labels(run, who[0]), grades, strict=False):
        add(who, tool, basis, grade, 1)


def add(who: tuple[str, ...], tool: str, basis: str, grade: str, amount: int) -> None:
    # A series that first appears at 1 shows no increase, so a grade's siblings start at 0 with it.
    for sibling in ("pass", "fail", "unknown"):
        GRADES.labels(*who, tool, basis, sibling).inc(amount if sibling == grade else 0)
