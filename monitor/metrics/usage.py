"""What each agent's runs take: time, tokens and money."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec
from prometheus_client import Counter, Histogram

from monitor.metrics.labels import LABELS, OF_RUN
from monitor.trajectory import Record, Trajectory

RUN_SECONDS = LABELS.track(
    Histogram(
        "toolwatch_run_duration_seconds",
        "Time of one run.",
        OF_RUN,
        buckets=(0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600),
    )
)
TOOL_SECONDS = LABELS.track(
    Histogram(
        "toolwatch_tool_duration_seconds",
        "Time of one tool call.",
        [*OF_RUN, "tool"],
        buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 120),
    )
)
TOKENS = LABELS.track(Counter("toolwatch_run_tokens", "Tokens that the agent's own model used.", [*OF_RUN, "type"]))
COST = LABELS.track(Counter("toolwatch_run_cost_dollars", "Those tokens at list price, where that is known.", OF_RUN))


class _Price(Record):
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None


class Usage:
    """Gathers a batch of runs, so that each series is looked up once."""

    def __init__(self) -> None:
        self._seconds = defaultdict[tuple[Histogram, tuple[str, ...]], list[float]](list)
        self._sums = defaultdict[tuple[Counter, tuple[str, ...]], float](float)

    def add(self, run: Trajectory, who: tuple[str, ...], tool_labels: Sequence[str]) -> None:
        if run.duration_seconds is not None:
            self._seconds[RUN_SECONDS, who].append(run.duration_seconds)
        for tool, call in zip(tool_labels, run.calls, strict=True):
            if call.duration_seconds is not None and not call.is_pending:
                self._seconds[TOOL_SECONDS, (*who, tool)].append(call.duration_seconds)
        if run.input_tokens is None and run.output_tokens is None:
            return
        read, written = max(0, run.input_tokens or 0), max(0, run.output_tokens or 0)
        self._sums[TOKENS, (*who, "input")] += read
        self._sums[TOKENS, (*who, "output")] += written
        if run.model and (price := _prices().get(run.model) or _prices().get(run.model.partition("/")[2])):
            self._sums[COST, who] += read * price[0] + written * price[1]

    def count(self) -> None:
        for (histogram, labels), durations in self._seconds.items():
            series = histogram.labels(*labels)
            for seconds in durations:
                series.observe(max(0, seconds))
        for (counter, labels), amount in self._sums.items():
            counter.labels(*labels).inc(amount)


@cache
def _prices() -> dict[str, tuple[float, float]]:
    """Dollars for a token of input and of output, from litellm's table. Importing litellm would take over 100 MB."""
    if not (litellm := find_spec("litellm")) or not litellm.origin:  # The sidecar's image leaves it out.
        return {}
    table = Path(litellm.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    return {
        model: (price.input_cost_per_token, price.output_cost_per_token or 0)
        for model, price in msgspec.json.decode(table, type=dict[str, _Price]).items()
        if price.input_cost_per_token
    }
