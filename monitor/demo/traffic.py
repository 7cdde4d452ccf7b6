"""The demo's story: a good version earns a baseline, a bad one ships, and traffic calms down."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from random import Random

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from monitor.demo import shop
from monitor.demo.conversations import Conversation
from monitor.drift.live.metrics import MIRROR

GOOD, BAD = "1.4.2", "1.5.0"
INSTRUCTIONS = {GOOD: shop.SUPPORT_INSTRUCTIONS, BAD: shop.SUPPORT_INSTRUCTIONS.replace(shop.POLICY_SENTENCE, "")}

_HEAD_START_NS = 15 * 10**9  # A conversation's clock runs ahead of ours, and should not end in the future.


@dataclass(frozen=True, kw_only=True)
class Phase:
    news: str
    conversations: int | None  # None goes on for ever.
    per_second: float
    bad_share: float


STORY = (
    Phase(news=f"support {GOOD} is building its baseline.", conversations=650, per_second=50, bad_share=0),
    Phase(
        news=f"support {BAD} has shipped, with a shorter prompt.",
        conversations=400,
        per_second=40,
        bad_share=0.8,
    ),
    Phase(news="Traffic has calmed down to one customer a second.", conversations=None, per_second=1, bad_share=0.8),
)


class Traffic(threading.Thread):
    def __init__(
        self, endpoint: str, headers: Mapping[str, str], web_url: str, announce: Callable[[str], None]
    ) -> None:
        super().__init__(name="demo-traffic", daemon=True)
        self._web_url, self._announce = web_url, announce
        self._told: set[str] = set()
        self._stopping = threading.Event()
        self._providers = {version: _provider(version, endpoint, headers) for version in INSTRUCTIONS}

    def run(self) -> None:
        random = Random(0)  # The same story each time; only the ids of traces and conversations are new.
        tracers = {version: provider.get_tracer(__package__) for version, provider in self._providers.items()}
        for phase in STORY:
            self._announce(phase.news)
            for _ in self._paced(phase):
                version = BAD if random.random() < phase.bad_share else GOOD
                start_ns = time.time_ns() - _HEAD_START_NS
                Conversation(tracers[version], random, start_ns, INSTRUCTIONS[version]).play()
                if version == BAD:
                    self._tell_of_drift()
            if self._stopping.is_set():
                return

    def stop(self) -> None:
        self._stopping.set()

    def _tell_of_drift(self) -> None:
        for episode in MIRROR.episodes:
            if episode.version == BAD and episode.id not in self._told:
                self._told.add(episode.id)
                self._announce(f"\nDrift: {episode.summary}.\nSee the runs at {self._web_url}/drift/{episode.id}\n")

    def _paced(self, phase: Phase) -> Iterator[None]:
        """Catches up after a delay of up to a second, but not after a laptop's sleep."""
        due = time.monotonic()
        for _ in range(phase.conversations) if phase.conversations else count():
            due = max(due + 1 / phase.per_second, time.monotonic() - 1)
            if self._stopping.wait(due - time.monotonic()):
                return
            yield


def _provider(version: str, endpoint: str, headers: Mapping[str, str]) -> TracerProvider:
    """Spelled out, so that OTEL_ variables meant for a real agent cannot thin out or cut the demo's spans."""
    provider = TracerProvider(
        resource=Resource({"service.name": "support", "service.version": version}),
        sampler=ALWAYS_ON,
        span_limits=SpanLimits(max_span_attributes=128, max_span_attribute_length=SpanLimits.UNSET),
        shutdown_on_exit=False,  # By then, the receiver has gone.
    )
    exporter = OTLPSpanExporter(endpoint, headers=headers)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=20_000, schedule_delay_millis=500))
    return provider
