"""Caps on the label values that come from traces. Values past a cap are counted under `other`."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from prometheus_client.metrics import MetricWrapperBase

from monitor.metrics.busiest import BusiestNames
from monitor.trajectory import Trajectory

OTHER = "other"
OF_RUN = ("agent", "version", "environment")  # The labels that `MetricLabels.of_run` fills.
MOST_AGENTS = 100
MOST_VERSIONS = 10  # For each agent, as are the next three.
MOST_ENVIRONMENTS = 5
MOST_TOOLS = 100
MOST_UNDECLARED_TOOLS = 10
RETIRED_AFTER_SECONDS = 3600

_LONGEST = 100
_RETIRE_EVERY_SECONDS = 60
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

_Metric = TypeVar("_Metric", bound=MetricWrapperBase)


def label(text: str | None) -> str:
    return _UNPRINTABLE.sub("\ufffd", text[:_LONGEST]) if text else "unknown"


def environment_label(environment: str | None) -> str:
    """Empty when there is none, which Prometheus takes for no label at all."""
    return label(environment) if environment else ""


class _Values:
    """The values of one label that have series. The busiest have the places."""

    def __init__(self, most: int) -> None:
        self._places = BusiestNames(most, half_life_seconds=RETIRED_AFTER_SECONDS)
        self.last_seen: dict[str, float] = {}

    def take(self, value: str, now: float) -> str:
        self._places.claim(value, 1, now)
        value = value if value in self._places.held else OTHER
        self.last_seen[value] = now
        return value

    def retire(self, now: float) -> list[str]:
        """Drops and returns the values that have gone silent, or have lost their place."""
        retired = [
            value
            for value, seen in self.last_seen.items()
            if now - seen > RETIRED_AFTER_SECONDS or (value != OTHER and value not in self._places.held)
        ]
        for value in retired:
            del self.last_seen[value]
            self._places.held.pop(value, None)
        return retired


@dataclass
class _Agent:
    versions: _Values = field(default_factory=lambda: _Values(MOST_VERSIONS))
    environments: _Values = field(default_factory=lambda: _Values(MOST_ENVIRONMENTS))
    tools: set[str] = field(default_factory=set)
    undeclared_tools: set[str] = field(default_factory=set)


class MetricLabels:
    """Gives the label values of one process. Use it from the event loop only."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._retired_at = clock, clock()
        self._names = _Values(MOST_AGENTS)
        self._agents: dict[str, _Agent] = {}
        self._metrics: list[MetricWrapperBase] = []

    @property
    def agents(self) -> list[str]:
        return [agent for agent in self._agents if agent != OTHER]

    def track(self, metric: _Metric) -> _Metric:
        """Marks a metric whose series go when their agent, version or environment retires."""
        self._metrics.append(metric)
        return metric

    def of(self, agent: str, version: str | None) -> tuple[str, str]:
        """The `agent` and `version` labels."""
        if (now := self._clock()) - self._retired_at > _RETIRE_EVERY_SECONDS:
            self.retire()
        placed = self._names.take(agent := label(agent), now)
        if placed not in self._agents:
            self._agents[placed] = _Agent()
        return placed, self._agents[placed].versions.take(label(version) if placed == agent else OTHER, now)

    def of_run(self, run: Trajectory) -> tuple[str, str, str]:
        agent, version = self.of(run.agent, run.version)
        return agent, version, self._agents[agent].environments.take(environment_label(run.environment), self._clock())

    def tool(self, agent_label: str, tool: str, *, real: bool) -> str:
        """A tool is real once it was offered or has run. Names that a model invents have a small cap of their own."""
        places, tool = self._agents[agent_label], label(tool)
        if tool in places.tools or (not real and tool in places.undeclared_tools):
            return tool
        taken, most = (places.tools, MOST_TOOLS) if real else (places.undeclared_tools, MOST_UNDECLARED_TOOLS)
        if len(taken) >= most:
            return OTHER
        taken.add(tool)
        return tool

    def retire(self) -> None:
        """Removes the series of every value that has stopped running or lost its place."""
        self._retired_at = now = self._clock()
        for agent in self._names.retire(now):
            del self._agents[agent]
            self._remove({"agent": agent})
        for agent, own in self._agents.items():
            for version in own.versions.retire(now):
                self._remove({"agent": agent, "version": version})
            for environment in own.environments.retire(now):
                self._remove({"agent": agent, "environment": environment})

    def _remove(self, labels: dict[str, str]) -> None:
        for metric in self._metrics:
            if labels.keys() <= set(metric._labelnames):
                metric.remove_by_labels(labels)


LABELS = MetricLabels()
