"""The drift detector's metrics. The gauges mirror Redis, so they are the same on every replica."""

from collections.abc import Iterator, Sequence

from prometheus_client import REGISTRY, Counter, Gauge
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.drift.episode import Episode, Readiness
from monitor.metrics.labels import environment_label, label

RUNS = Counter("toolwatch_drift_runs", "Runs that this process gave to the drift detector, or left out.", ["outcome"])
BACKLOG = Gauge("toolwatch_drift_backlog_batches", "Batches of runs that wait for the drift detector.")
DROPPED = Gauge("toolwatch_drift_dropped_batches", "Batches that were ever dropped from the detector's full queue.")

_EPISODE = ("agent", "version", "tool", "signal", "environment", "episode")


def labels_of(episode: Episode) -> tuple[str, ...]:
    """Not through the capped places of this process, which differ between replicas; the store bounds episodes."""
    names = label(episode.agent), label(episode.version), label(episode.tool or "any")
    return *names, episode.signal, environment_label(episode.environment)


class _Mirror(Collector):
    """Swapped whole, so that no scrape sees an open episode missing and resolves its alert."""

    episodes: Sequence[Episode] = ()  # The open ones.
    baselines: Sequence[Readiness] = ()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def family(name: str, about: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"toolwatch_{name}", about, labels=labels)

        drift = family("drift", "1 while an episode of drift is open.", *_EPISODE)
        rate = family("drift_ratio", "Share of runs with the leading signal, before and after.", *_EPISODE, "period")
        info = family("drift_info", "An episode's words and severity.", *_EPISODE, "behaviour", "among", "severity")
        for episode in self.episodes:
            labels = *labels_of(episode), episode.id
            drift.add_metric(labels, 1)
            rate.add_metric((*labels, "before"), episode.before)
            rate.add_metric((*labels, "after"), episode.after)
            info.add_metric((*labels, _printable(episode.behaviour), _printable(episode.among), episode.severity), 1)
        ready = family("drift_baseline_ready", "1 once the agent's baseline has enough runs.", "agent", "environment")
        runs = family("drift_baseline_runs", "Runs in the agent's baseline.", "agent", "environment")
        baselines = {(label(item.agent), environment_label(item.environment)): item for item in self.baselines}
        for labels, baseline in baselines.items():
            ready.add_metric(labels, baseline.ready)
            runs.add_metric(labels, baseline.runs)
        yield from (drift, rate, info, ready, runs)


def _printable(phrase: str) -> str:
    return " ".join(map(label, phrase.split()))


MIRROR = _Mirror()
REGISTRY.register(MIRROR)
