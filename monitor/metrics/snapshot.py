"""Gauges that are replaced all at once, so that no scrape sees half of them or a stale one."""

from collections.abc import Iterable, Sequence

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


class Snapshot(Collector):
    def __init__(self) -> None:
        self.families: list[GaugeMetricFamily] = []
        REGISTRY.register(self)

    def collect(self) -> list[GaugeMetricFamily]:
        return self.families


def family(
    name: str, about: str, labels: list[str], series: Iterable[tuple[Sequence[str], float | None]]
) -> GaugeMetricFamily:
    """Leaves out the series whose value is None."""
    gauge = GaugeMetricFamily(f"toolwatch_{name}", about, labels=labels)
    for values, number in series:
        if number is not None:
            gauge.add_metric(values, number)
    return gauge
