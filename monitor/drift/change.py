"""Turns a confirmed alarm into an episode, and keeps the episode up to date until the change is over."""

from collections.abc import Callable, Sequence
from hashlib import blake2b

from msgspec import Struct, structs

from monitor.drift import wording
from monitor.drift.baseline import Baseline
from monitor.drift.cusum import THRESHOLD
from monitor.drift.episode import Episode, Point, severity
from monitor.drift.features import KINDS, RUN, Feature, follows_from, share, topic
from monitor.drift.observation import Observation
from monitor.drift.rates import log_ratio, shifted, surprise
from monitor.drift.window import CONFIRMED, Bucket, Window, Windows, suffixes
from monitor.trajectory import timestamp

_EXAMPLES, _OTHERS, _MOST_JOINED, _MOST_POINTS = 5, 5, 20, 120
_QUICKEST_RECOVERY_BUCKETS, _RECOVERY_BUCKETS = 8, 36
_OTHERS_EVERY_BUCKETS = 10
_SAME_START_BUCKETS = 4
_PERSUASIVE_ODDS = 1.8
# A more serious change never joins an episode: it would get no alert of its own, and be accepted with the episode.
_SERIOUSNESS = {"faults": 2, "path": 1, "arguments": 1, "values": 1, "latency": 0, "tokens": 0, None: 0}


class OpenEpisode(Struct):
    """An open episode, with what it takes to follow it. This is a stored format: add fields with defaults only."""

    episode: Episode
    lead: str  # The feature that the episode is named after.
    shares: dict[str, tuple[int, int]]  # Hits and runs since it began, of the features that must recover.
    buckets: int  # Since it began.
    joined: list[str] = []  # Other changes that began with it. The episode shows them all.
    phrase: str = ""  # The lead, in words.
    witness: str = ""  # The feature by which example runs are chosen.

    def covers(self, feature: str) -> bool:
        return any(follows_from(feature, shown) for shown in (self.lead, *self.joined))

    def join(self, feature: str, window: Window, windows: Windows) -> bool:
        """Takes in another change if it is as old as this one, and no more serious. `window` holds its runs."""
        as_old = len(window.buckets) >= len(windows.last(self.buckets).buckets) - _SAME_START_BUCKETS
        if not as_old or _seriousness(feature) > _seriousness(self.lead) or len(self.joined) >= _MOST_JOINED:
            return False
        self.joined.append(feature)
        self._list_others(windows.last(self.buckets))
        return True

    def extend(self, windows: Windows, runs: Sequence[Observation]) -> None:
        """Takes in the latest bucket, which holds these runs."""
        latest = windows.last(1)
        self._count(latest.buckets, 1)
        series = _thinned((*self.episode.series, _point(self.lead, latest.buckets[0], began=True)))
        self.episode = structs.replace(self.episode, series=series)
        self._add_examples(latest.baseline, runs)
        if self.buckets % _OTHERS_EVERY_BUCKETS == 0:
            self._list_others(windows.last(self.buckets))

    def recover(self, windows: Windows) -> bool:
        """True if behaviour is back to normal. The episode then stops counting the runs since it came back."""
        own = windows.last(min(self.buckets - 1, _RECOVERY_BUCKETS))
        normal = [_normal_buckets(feature, own, *counted) for feature, counted in self.shares.items()]
        if all(normal):
            self._count(own.buckets[-min(normal) :], -1)
        return all(normal)

    def _count(self, buckets: Sequence[Bucket], sign: int) -> None:
        for feature, (hits, runs) in self.shares.items():
            more_hits, more_runs = share(feature, *(bucket.counts for bucket in buckets))
            self.shares[feature] = hits + sign * more_hits, runs + sign * more_runs
        self.buckets += sign * len(buckets)
        episode, (hits, runs) = self.episode, self.shares[self.lead]
        after = hits / runs if runs else episode.after
        sentence = wording.sentence(self.lead, self.phrase or episode.behaviour, episode.before, after)
        self.episode = structs.replace(
            episode,
            after=after,
            runs=episode.runs + sign * sum(bucket.counts.get(RUN, 0) for bucket in buckets),
            summary=f"{episode.subject} {sentence}",
        )

    def _add_examples(self, baseline: Baseline, runs: Sequence[Observation]) -> None:
        if len(known := self.episode.examples_after) < _EXAMPLES:
            rose = self.episode.after > self.episode.before
            found = _examples(self.witness or self.lead, baseline, runs, having=rose)
            self.episode = structs.replace(self.episode, examples_after=(*dict.fromkeys((*known, *found)),)[:_EXAMPLES])

    def _list_others(self, window: Window) -> None:
        """Every change that has joined, then the clearest side effect for each signal and tool."""
        weighted, baseline = _weighted_evidence(window), window.baseline
        effects = [key for key in sorted(weighted, key=lambda key: -weighted[key]) if weighted[key] > CONFIRMED]
        shown = {_heading(key): key for key in (self.lead, *self.joined)}
        listed = list(self.joined)
        for key in filter(self.covers, effects):
            if (
                len(listed) < _OTHERS
                and shown.setdefault(_heading(key), key) == key
                and key not in (self.lead, *listed)
            ):
                listed.append(key)
        others = tuple(
            wording.sentence(key, wording.phrase(key, baseline, window.counts), baseline.rate(key), hits / runs)
            for key, (hits, runs) in zip(listed, map(window.share, listed), strict=True)
            if runs
        )
        self.episode = structs.replace(self.episode, others=others)


def begin(
    trigger: str,
    window: Window,
    *,
    eligible: Callable[[str], bool],
    runs: Sequence[Observation],
    model: str | None,
    past: Sequence[Bucket],
    samples: Sequence[Observation],
) -> OpenEpisode:
    """An episode for the runs in `window`, of which `runs` are the last, made of the `eligible` changes in them.

    `past` holds the buckets before the change, and `samples` some runs from then.
    """
    baseline, since, run = window.baseline, window.buckets, runs[-1]
    weighted = {key: claim for key, claim in _weighted_evidence(window).items() if eligible(key)}
    ranked = sorted(weighted, key=lambda key: (weighted[key], len(key), key), reverse=True)
    lead = next((key for key in ranked if _may_lead(key, weighted[key], trigger)), trigger)
    feature, (hits, among) = Feature.of(lead), window.share(lead)
    kind, rose = KINDS[feature.kind], hits > among * baseline.rate(lead)
    witness = lead if rose else _witness(lead, window)
    episode = Episode(
        id=blake2b(
            repr((*run.subject, run.version, model, lead, run.id, since[-1].ended)).encode(), digest_size=8
        ).hexdigest(),
        agent=run.agent,
        environment=run.environment,
        version=run.version,
        model=model,
        tool=feature.tool,
        signal=kind.signal,
        severity=severity(kind.signal, run.environment),
        behaviour=feature.fill(kind.behaviour),
        among=feature.fill(kind.among),
        before=baseline.rate(lead),
        first_run=since[0].first_run,
        began=timestamp(since[0].began),
        detected=timestamp(since[-1].ended),
        examples_before=_examples(witness, baseline, samples, having=not rose)[:_EXAMPLES]
        or _examples(lead, baseline, samples, having=not rose)[:_EXAMPLES],
        series=(
            *(_point(lead, part, began=False) for part in past[-_RECOVERY_BUCKETS:]),
            *(_point(lead, part, began=True) for part in since),
        ),
    )
    phrase = wording.phrase(lead, baseline, window.counts)
    change = OpenEpisode(episode, lead, {lead: (0, 0), trigger: (0, 0)}, buckets=0, phrase=phrase, witness=witness)
    for key in (*(key for key in ranked if weighted[key] > CONFIRMED), trigger):
        if not change.covers(key) and _seriousness(key) <= _seriousness(lead) and len(change.joined) < _MOST_JOINED:
            change.joined.append(key)
    change._count(since, 1)
    change._add_examples(baseline, runs)
    change._list_others(window)
    return change


def _may_lead(feature: str, evidence: float, trigger: str) -> bool:
    """A more serious change than the trigger needs an alarm's worth of evidence, or chance would raise the severity."""
    excess = _seriousness(feature) - _seriousness(trigger)
    return excess == 0 or (excess > 0 and evidence > THRESHOLD)


def _seriousness(feature: str) -> int:
    """Calls to a tool that was not offered rank with its use, as the two are usually one change."""
    return _SERIOUSNESS["path" if Feature.of(feature).kind == "unknown" else topic(feature)]


def _heading(key: str) -> tuple[str, str]:
    feature = Feature.of(key)
    return KINDS[feature.kind].signal, feature.tool


def _normal_buckets(feature: str, window: Window, changed: int, among: int) -> int:
    """How many of the window's last buckets show the feature back in its range; 0 while that is not yet clear.

    Either 200 or more runs are clearly back in the usual range, or 900 are within the widest that is tolerated.
    With fewer runs, one lucky bucket could end an episode that has only partly recovered.
    """
    baseline = window.baseline
    rate = changed / among if among else baseline.rate(feature)
    fell = rate < baseline.rate(feature)

    def within(hits: int, runs: int, low: float, high: float) -> bool:
        return hits >= low * runs if fell else hits <= high * runs

    low, high = baseline.usual(feature)
    for length, hits, runs in suffixes(feature, window.buckets):
        clear = log_ratio(hits, runs, min(max(rate, low), high), rate) > THRESHOLD * baseline.dispersion
        if clear and length >= _QUICKEST_RECOVERY_BUCKETS and within(hits, runs, low, high):
            return length
        if length == _RECOVERY_BUCKETS:
            return length * within(hits, runs, *window.allowing_for_requests(feature, *baseline.tolerated(feature)))
    return 0


def _weighted_evidence(window: Window) -> dict[str, float]:
    """The evidence for each change, weighted by how well it would explain the rest to a person."""
    weighted: dict[str, float] = {}
    for key, evidence in window.changes.items():
        feature = Feature.of(key)
        plainer = _as_usage(feature, window) if feature.kind in ("with", "served") else key
        is_new_value = feature.kind == "value" and not window.baseline.rate(key)
        weighted[plainer] = max(
            weighted.get(plainer, 0), evidence * KINDS[feature.kind].weight * (1 + 3 * is_new_value)
        )
    return weighted


def _as_usage(conditional: Feature, window: Window) -> str:
    """Restates "calls A in fewer of the runs that call B" as "calls A less" or "calls B more", where one is clear.

    If neither tool's share of all runs has moved much, the conditional feature stays, as its figures show the change.
    """
    baseline, options = window.baseline, {conditional.key: CONFIRMED * window.baseline.dispersion}
    dropped, spread = Feature("used", conditional.tool).key, Feature("used", conditional.detail).key
    hits, runs = window.share(dropped)
    if hits < runs * shifted(baseline.rate(dropped), 1 / _PERSUASIVE_ODDS):
        options[dropped] = surprise(hits, runs, baseline.rate(dropped), 1) * 2  # The commoner cause, by far.
    hits, runs = window.share(spread)
    if hits > runs * shifted(baseline.rate(spread), _PERSUASIVE_ODDS):
        options[spread] = surprise(hits, runs, 0, baseline.rate(spread))
    return max(options, key=options.__getitem__)


def _witness(lead: str, window: Window) -> str:
    """The feature by which to choose examples of a dropped tool.

    Many runs without the tool never needed it, so this takes the population in which it was called most reliably.
    """
    feature, baseline = Feature.of(lead), window.baseline
    narrower = [
        key
        for key, evidence in window.changes.items()
        if Feature.of(key)[:2] in (("with", feature.tool), ("served", feature.tool)) and evidence > CONFIRMED / 2
    ]
    if feature.kind not in ("used", "with", "served"):
        return lead
    return max((lead, *narrower), key=lambda key: baseline.bounds(key)[0])


def _examples(feature: str, baseline: Baseline, runs: Sequence[Observation], *, having: bool) -> tuple[str, ...]:
    counts = ((run.id, dict.fromkeys(baseline.with_tails(run).features, 1)) for run in runs if run.id)
    return tuple(dict.fromkeys(run_id for run_id, own in counts if share(feature, own) == (having, 1)))


def _point(feature: str, bucket: Bucket, *, began: bool) -> Point:
    return Point(timestamp(bucket.ended), *share(feature, bucket.counts), "after" if began else "before")


def _thinned(series: tuple[Point, ...]) -> tuple[Point, ...]:
    """Joins the two neighbours with the fewest runs, so that a long episode's points stay few and even."""
    if len(series) <= _MOST_POINTS:
        return series
    joinable = (at for at in range(len(series) - 1) if series[at].period == "after")
    at = min(joinable, key=lambda at: series[at].runs + series[at + 1].runs)
    left, right = series[at : at + 2]
    return (*series[:at], Point(right.at, left.hits + right.hits, left.runs + right.runs, "after"), *series[at + 2 :])
