"""Is a candidate version as good as the one it replaces? An answer that a rollout can gate on.

A row fails when the two are clearly apart, and passes when they are clearly close. Until then, it waits.
"""

from collections.abc import Callable, Iterator, Sequence
from math import hypot
from typing import Literal, NamedTuple

from msgspec import structs

from monitor.drift import measures, wording
from monitor.drift.baseline import Baseline
from monitor.drift.detector import Detector
from monitor.drift.episode import Episode
from monitor.drift.features import KINDS, RUN, Counts, Feature, share, total
from monitor.drift.observation import RULES_KNOWN, count
from monitor.drift.rates import bounds, percent, shifted
from monitor.drift.state import AgentState, VersionState
from monitor.scoring import CHECKS
from monitor.trajectory import Record

GateVerdict = Literal["pass", "fail", "not enough data"]
RowKind = Literal["usage", "errors", "findings", "pass_rate", "drift", "values", "latency", "tokens"]

LEAST_RUNS = 100
_APART = 1.25  # In odds, between the nearer ends of two ranges.
_CLOSE, _CLOSE_PASS_RATE = 0.15, 0.1  # Differences in rate that pass.
_CLOSE_FAULTS, _CLOSE_FAULTS_RELATIVE = 0.05, 0.25
_NEGLIGIBLE = 0.02  # A share of all runs too small to hold up a rollout while more evidence comes.
_MEASURES: dict[str, RowKind] = {"values": "values", "latency": "latency", "tokens": "tokens"}
_WORST_FIRST = ("fail", "not enough data", "pass")
_SUBJECTS = {
    "usage": "calls to {}",
    "errors": "errors from {}",
    "findings": "findings of {}",
    "pass_rate": "the pass rate for {}",
}


class Estimate(NamedTuple):
    rate: float
    low: float
    high: float


class PassRates(NamedTuple):
    """Both versions' pass rates under one rubric and one judge."""

    rubric: str
    baseline: Estimate | None
    candidate: Estimate | None
    scripted: bool = False


class Row(Record, kw_only=True):
    kind: RowKind
    name: str  # Of a tool, a check or rule, a rubric, or a behaviour.
    baseline: float | None  # A share of the version's runs. None when it is not known.
    candidate: float | None
    verdict: GateVerdict
    note: str = ""
    scripted: bool = False  # Its verdicts are from the demo's stand-in, not from a model.


class Comparison(Record, kw_only=True):
    agent: str
    environment: str | None = None
    baseline: str
    candidate: str
    verdict: GateVerdict
    reason: str
    baseline_runs: int
    candidate_runs: int
    rows: tuple[Row, ...]


def compare(
    agent: AgentState,
    baseline: str,
    candidate: str,
    judged: Sequence[PassRates],
    now: float,
    tolerance: float | None = None,
) -> Comparison:
    """`tolerance` is the largest difference in any row's share that passes. None gives each kind of row its own."""
    detector, old_tracks, new_tracks = Detector(agent), _tracks(agent, baseline), _tracks(agent, candidate)
    announcement = detector.announcement(candidate, now)
    own_normals = [agent.baselines[track.baseline] for track in new_tracks if track.founded_baseline]

    def intended(feature: str) -> bool:
        accepted = any(normal.was_accepted(feature) for normal in own_normals)
        return accepted or bool(announcement and announcement.covers(feature))

    old, new = _counts(old_tracks), _counts(new_tracks)
    free = {argument for normal in agent.baselines.values() for argument in normal.free_arguments}
    sides = _Sides(old, new, agent.baselines[detector.current_baseline()].dispersion, free, tolerance, intended)
    rows = list(map(sides.pass_rate, judged))
    if old and new:
        rows += (*sides.usage(), *sides.errors(), *sides.findings(), *sides.measures())
    rows += _episode_rows(old_tracks, new_tracks, tolerance)
    rows.sort(key=lambda row: (_WORST_FIRST.index(row.verdict), -_distance(row)))
    runs = {baseline: old.get(RUN, 0), candidate: new.get(RUN, 0)}
    verdict, reason = _conclusion(rows, runs)
    return Comparison(
        agent=agent.name,
        environment=agent.environment,
        baseline=baseline,
        candidate=candidate,
        verdict=verdict,
        reason=reason,
        baseline_runs=runs[baseline],
        candidate_runs=runs[candidate],
        rows=tuple(rows),
    )


class _Sides(NamedTuple):
    """The two versions' counts, and the rows that come of them."""

    old: Counts
    new: Counts
    dispersion: float
    free_arguments: set[str]  # The totals leave out their values, so they would seem to have few.
    tolerance: float | None
    intended: Callable[[str], bool]

    def usage(self) -> Iterator[Row]:
        for feature in self._features("used"):
            before, after = (self._estimate(side.get(feature.key, 0), side[RUN]) for side in (self.old, self.new))
            verdict = _worst(self._no_higher(after, before, _CLOSE), self._no_higher(before, after, _CLOSE))
            yield self._unless_intended(feature.key, _row("usage", feature.tool, before, after, verdict))

    def errors(self) -> Iterator[Row]:
        def estimate(tool: str, side: Counts) -> Estimate | None:
            """Calls whose outcome is not recorded are taken to fail as often as the others."""
            failed, answered, used = (side.get(Feature(kind, tool).key, 0) for kind in ("failed", "answered", "used"))
            runs = side[RUN] * (max(failed, answered) / max(failed, used) if used else 1)
            return self._estimate(failed, runs) if runs else None

        for feature in self._features("failed"):
            before, after = estimate(feature.tool, self.old), estimate(feature.tool, self.new)
            if before and after:
                yield _row("errors", feature.tool, before, after, self._no_more_faults(after, before))
            else:
                note = "One version's traces do not show how its calls ended."
                yield _row("errors", feature.tool, before, after, "not enough data", note)

    def findings(self) -> Iterator[Row]:
        for check in dict.fromkeys(feature.detail for feature in self._features("finding", "undecided")):
            old, new = _checked(check, self.old), _checked(check, self.new)
            if new.runs:  # Otherwise the rule is no longer in force.
                row = self._compared_check(check, old, new) if old.runs else self._new_rule(check, new)
                if old.flagged or new.flagged or row.verdict != "pass":
                    yield row

    def measures(self) -> Iterator[Row]:
        """The candidate's values, latency and tokens, against a baseline that is learned from the other version."""
        usual = Baseline(dispersion=self.dispersion, free_arguments=set(self.free_arguments))
        usual.learn_new_measures(self.old)
        new = self.new | measures.in_tails(self.new, usual.edges)
        values = sorted({key for side in (self.old, new) for _, key in measures.values(side)})
        for key in (*usual.edges, *values):
            if usual.share(key)[1] and (row := self._measure(key, usual, new)):
                yield self._unless_intended(key, row)

    def pass_rate(self, judged: PassRates) -> Row:
        rubric, before, after, scripted = judged
        if before and after:
            row = _row("pass_rate", rubric, before, after, self._no_higher(before, after, _CLOSE_PASS_RATE))
        else:
            note = "This judge has seen only one of the versions."
            row = _row("pass_rate", rubric, before, after, "not enough data", note)
        return structs.replace(row, scripted=scripted)

    def _compared_check(self, check: str, old: "_Checked", new: "_Checked") -> Row:
        """Where a check is undecided more often for one version, any of those runs may have been a violation."""
        before, after = self._estimate(old.flagged, old.runs), self._estimate(new.flagged, new.runs)
        hidden = new.undecided / new.runs - old.undecided / old.runs
        verdict = self._no_more_faults(
            after._replace(high=min(1, after.high + max(0, hidden))),
            before._replace(high=min(1, before.high + max(0, -hidden))),
        )
        if verdict == "pass" and hidden > (self.tolerance or _CLOSE_FAULTS):
            verdict = "not enough data"
        note = ""
        if old.undecided or new.undecided:
            old_share, new_share = (percent(side.undecided / side.runs) for side in (old, new))
            note = f"Undecided in {new_share} of the candidate's runs, and {old_share} of the baseline's."
        return _row("findings", check, before if old.known else None, after if new.known else None, verdict, note)

    def _new_rule(self, rule: str, new: "_Checked") -> Row:
        """A rule that the older version never had passes if it is rarely broken. It cannot fail: both may break it."""
        after, never = self._estimate(new.flagged, new.runs), Estimate(0, 0, 1)
        verdict = self._no_more_faults(after._replace(high=after.high + new.undecided / new.runs), never)
        note = "This rule was not in force for the baseline version."
        return _row("findings", rule, None, after if new.known else None, verdict, note)

    def _measure(self, key: str, usual: Baseline, new: Counts) -> Row | None:
        """Fails when it is surely outside the range that drift allows, and passes while it lies inside."""
        feature, (hits, runs) = Feature.of(key), share(key, new)
        kind, name = _MEASURES[KINDS[feature.kind].signal], wording.behaviour(key)
        before = self._estimate(usual.share(key)[0], self.old[RUN])
        if not runs:  # For a tool, the row of its use says so.
            note = "The candidate's traces do not show this."
            return None if feature.tool else _row(kind, name, before, None, "not enough data", note)
        after, (low, high), own = self._estimate(hits, new[RUN]), usual.usual(key), self._estimate(hits, runs)
        changed = own.low > high or (KINDS[feature.kind].falls and own.high < low)
        if self.tolerance is not None:
            verdict = self._no_higher(after, before, _CLOSE)
            verdict = _worst(verdict, self._no_higher(before, after, _CLOSE)) if feature.value else verdict
        elif changed:
            verdict = "fail"
        else:
            usual_so_far = own.rate <= high and (own.rate >= low or not KINDS[feature.kind].falls)
            rare = max(hits / new[RUN], before.rate) < _NEGLIGIBLE
            verdict = "pass" if usual_so_far or rare else "not enough data"
        if verdict == "pass" and feature.tool:
            return None  # There are many of these, and they would hide the other rows.
        note = f"It {wording.sentence(key, wording.phrase(key, usual, new), usual.rate(key), own.rate)}."
        return _row(kind, name, before, after, verdict, note if verdict != "pass" else "")

    def _features(self, *kinds: str) -> list[Feature]:
        return [feature for feature in map(Feature.of, sorted({*self.old, *self.new})) if feature.kind in kinds]

    def _estimate(self, hits: int, runs: float) -> Estimate:
        return Estimate(hits / runs, *bounds(hits, runs, self.dispersion))

    def _unless_intended(self, feature: str, row: Row) -> Row:
        if row.verdict != "pass" and self.intended(feature):
            return structs.replace(row, verdict="pass", note="The change is intended.")
        return row

    def _no_more_faults(self, after: Estimate, before: Estimate) -> GateVerdict:
        return self._no_higher(after, before, _CLOSE_FAULTS + _CLOSE_FAULTS_RELATIVE * before.rate)

    def _no_higher(self, this: Estimate, other: Estimate, close: float) -> GateVerdict:
        if self.tolerance is None:
            apart = this.low > shifted(other.high, _APART)
        else:
            apart, close = -_largest_excess(other, this) > self.tolerance, self.tolerance
        return "fail" if apart else "pass" if _largest_excess(this, other) <= close else "not enough data"


class _Checked(NamedTuple):
    """One version's runs under one check or rule."""

    runs: int
    flagged: int
    undecided: int

    @property
    def known(self) -> bool:
        return bool(self.flagged) or not self.undecided


def _checked(check: str, counts: Counts) -> _Checked:
    in_force, flagged, undecided = (
        counts.get(Feature(kind, "", check).key, 0) for kind in ("rule", "finding", "undecided")
    )
    if check in (*CHECKS, "reference"):
        in_force = counts[RUN]
    elif flagged:  # Runs that do not list their rules count, once a finding shows that the rule existed.
        in_force += counts[RUN] - counts.get(RULES_KNOWN, 0)
    return _Checked(max(in_force, flagged + undecided) if in_force else 0, flagged, undecided)


def _largest_excess(this: Estimate, other: Estimate) -> float:
    """Newcombe's upper bound for a difference of two shares: p₁ - p₂ + √((high₁ - p₁)² + (p₂ - low₂)²)."""
    return this.rate - other.rate + hypot(this.high - this.rate, other.rate - other.low)


def _tracks(agent: AgentState, version: str) -> list[VersionState]:
    return [track for track in agent.tracks if (track.version or "unknown") == version]


def _counts(tracks: Sequence[VersionState]) -> Counts:
    return total(part for track in tracks for part in (*track.totals, count(track.pending)))


def _row(
    kind: RowKind, name: str, before: Estimate | None, after: Estimate | None, verdict: GateVerdict, note: str = ""
) -> Row:
    old, new = (side.rate if side else None for side in (before, after))
    return Row(kind=kind, name=name, baseline=old, candidate=new, verdict=verdict, note=note)


def _episode_rows(old: Sequence[VersionState], new: Sequence[VersionState], tolerance: float | None) -> Iterator[Row]:
    """The candidate's open episodes. One that the other version has too is not the candidate's doing."""

    def episodes(tracks: Sequence[VersionState]) -> list[Episode]:
        return [change.episode for track in tracks for change in track.changes]

    shared = {(episode.tool, episode.signal) for episode in episodes(old)}
    for episode in episodes(new):
        if (episode.tool, episode.signal) not in shared and abs(episode.after - episode.before) > (tolerance or 0):
            name, note = episode.behaviour, f"An episode is open: {episode.summary}."
            yield Row(
                kind="drift", name=name, baseline=episode.before, candidate=episode.after, verdict="fail", note=note
            )


def _worst(*verdicts: GateVerdict) -> GateVerdict:
    return min(verdicts, key=_WORST_FIRST.index)


def _distance(row: Row) -> float:
    return abs((row.candidate or 0) - (row.baseline or 0))


def _conclusion(rows: Sequence[Row], runs: dict[str, int]) -> tuple[GateVerdict, str]:
    """From rows that are sorted worst first, and the runs of the baseline and the candidate."""
    verdict, fewest = rows[0].verdict if rows else "pass", min(runs, key=runs.__getitem__)
    if verdict != "fail" and runs[fewest] < LEAST_RUNS:
        return "not enough data", f"{fewest} has {runs[fewest]} runs; a pass takes at least {LEAST_RUNS}."
    if verdict == "pass":
        judged = any(row.kind == "pass_rate" for row in rows)
        return verdict, "The two are close" + (", as are their pass rates." if judged else ". Nothing was judged.")
    row, (baseline, candidate) = rows[0], runs
    old, new = ("unknown" if rate is None else percent(rate) for rate in (row.baseline, row.candidate))
    subject = _SUBJECTS.get(row.kind, "how often it {}").format(row.name) + " (scripted)" * row.scripted
    start = "A clear difference in" if verdict == "fail" else "Too few runs to be sure of"
    return verdict, f"{start} {subject}: {new} for {candidate}, against {old} for {baseline}. {row.note}".rstrip()
