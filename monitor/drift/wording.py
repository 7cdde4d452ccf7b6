"""Puts a change into words, with the figures that show it."""

from monitor.drift import measures
from monitor.drift.baseline import Baseline
from monitor.drift.features import KINDS, Counts, Feature
from monitor.drift.rates import percent

_MEASURED = {
    "larger": "passes {detail} near {after}, up from {before},",
    "smaller": "passes {detail} near {after}, down from {before},",
    "slower": "waits about {after} for {tool}, up from {before},",
    "longer": "takes about {after}, up from {before},",
    "costlier": "uses about {after} {detail} tokens, up from {before},",
}


def behaviour(key: str) -> str:
    """What the agent does, with no figures."""
    feature = Feature.of(key)
    if feature.kind == "value":
        return f'passes {feature.detail} "{feature.value}" to {feature.tool}'
    return feature.fill(KINDS[feature.kind].behaviour)


def phrase(key: str, baseline: Baseline, counts: Counts) -> str:
    """What the agent does, as in "calls lookup_policy". Unlike a kind's `behaviour`, this may name values."""
    feature = Feature.of(key)
    if feature.kind == "value":
        return f'passes {feature.detail} "{feature.value}"'
    if (measure := measures.population(key)) and key in baseline.edges:
        usual = measures.histograms(baseline.counts)[measure]
        if changed := measures.beyond(key, baseline.edges[key], measures.histograms(counts).get(measure, {})):
            shown = seconds if KINDS[feature.kind].signal == "latency" else number
            before, after = shown(measures.median(usual)), shown(measures.median(changed))
            return _MEASURED[feature.kind].format(**feature._asdict(), before=before, after=after)
    return feature.fill(KINDS[feature.kind].behaviour)


def sentence(key: str, phrase: str, before: float, after: float) -> str:
    feature = Feature.of(key)
    kind = KINDS[feature.kind]
    among = f"runs that pass it to {feature.tool}" if kind.signal == "values" else feature.fill(kind.among)
    if phrase.endswith(","):  # It already says how things were before.
        return f"{phrase} in {percent(after)} of {among}"
    return f"{phrase} in {percent(after)} of {among}, {'up' if after > before else 'down'} from {percent(before)}"


def number(value: float) -> str:
    """A histogram knows a number to within a tenth, so two digits are shown. A power of two is shown whole."""
    rounded = value if value >= 1 and value.is_integer() else float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def seconds(value: float) -> str:
    return f"{number(value)} s" if value >= 1 else f"{float(f'{value * 1000:.2g}'):.0f} ms"
