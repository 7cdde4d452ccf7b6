"""Caps on the label values that come from traces. Whatever finds no place is counted under `other`."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from prometheus_client.metrics import MetricWrapperBase

OTHER = "other"
MOST_AGENTS = 100
MOST_VERSIONS = 10  # For each agent, as are the next two.
MOST_TOOLS = 100
MOST_UNDECLARED_TOOLS = 10
RETIRED_AFTER_SECONDS = 3600

_LONGEST = 100
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

_Metric = TypeVar("_Metric", bound=MetricWrapperBase)


def label(text: str | None) -> str:
    return _UNPRINTABLE.sub("\ufffd", text[:_LONGEST]) if text else "unknown"


def environment_label(environment: str | None) -> str:
    """Empty when there is none, which Prometheus takes for no label at all."""
    return label(environment) if environment else ""


@dataclass
class _Agent:
    last_seen: dict[str, float] = field(default_factory=dict)  # By version.
    tools: set[str] = field(default_factory=set)
    undeclared_tools: set[str] = field(default_factory=set)


class Labels:
    """Hands out the places of one process. Use it from the event loop only."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._agents: dict[str, _Agent] = {}
        self._metrics: list[MetricWrapperBase] = []

    def track(self, metric: _Metric) -> _Metric:
        """Marks a metric with `agent` and `version` labels, whose series go when their version retires."""
        self._metrics.append(metric)
        return metric

    def of(self, agent: str, version: str | None) -> tuple[str, str]:
        """The `agent` and `version` labels for a run."""
        agent, version = label(agent), label(version)
        if agent not in self._agents and len(self._agents) >= MOST_AGENTS:
            self.retire()
            if len(self._agents) >= MOST_AGENTS:
                agent = version = OTHER
        last_seen = self._agents.setdefault(agent, _Agent()).last_seen
        if version not in last_seen and len(last_seen) >= MOST_VERSIONS:
            self._retire_versions(agent)
            if len(last_seen) >= MOST_VERSIONS:
                version = OTHER
        last_seen[version] = self._clock()
        return agent, version

    def tool(self, agent_label: str, tool: str, *, real: bool) -> str:
        """A tool is real once it was offered or has run. Invented names have few places, and never a real one's."""
        places, tool = self._agents[agent_label], label(tool)
        if tool in places.tools or (not real and tool in places.undeclared_tools):
            return tool
        taken, most = (places.tools, MOST_TOOLS) if real else (places.undeclared_tools, MOST_UNDECLARED_TOOLS)
        if len(taken) >= most:
            return OTHER
        taken.add(tool)
        return tool

    def retire(self) -> None:
        """Frees the places of versions that have stopped running, and of agents with none left."""
        for agent in list(self._agents):
            self._retire_versions(agent)
            if not self._agents[agent].last_seen:
                del self._agents[agent]
                self._remove({"agent": agent})

    def _retire_versions(self, agent: str) -> None:
        last_seen = self._agents[agent].last_seen
        for version in [v for v, seen in last_seen.items() if self._clock() - seen > RETIRED_AFTER_SECONDS]:
            del last_seen[version]
            self._remove({"agent": agent, "version": version})

    def _remove(self, labels: dict[str, str]) -> None:
        for metric in self._metrics:
            if labels.keys() <= set(metric._labelnames):
                metric.remove_by_labels(labels)


LABELS = Labels()
