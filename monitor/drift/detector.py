"""Follows one agent: learns its baseline, tests each version against it, and opens and ends episodes."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import structs

from monitor.drift import measures, requests
from monitor.drift.baseline import ARMED_RUNS, FULL_RUNS, MOST_FEATURES, Baseline
from monitor.drift.change import OpenEpisode, begin
from monitor.drift.cusum import Cusum, set_back
from monitor.drift.episode import Acceptance, Announcement, Ending, Episode, Peer, Readiness
from monitor.drift.features import RUN, Counts, share, topic, total, trimmed
from monitor.drift.observation import Observation, count
from monitor.drift.requests import Classifier
from monitor.drift.state import AgentState, VersionState
from monitor.drift.window import CONFIRMED, Bucket, Window, Windows
from monitor.trajectory import timestamp

BUCKET_RUNS = 25
MOST_TRACKS = 20
MOST_OPEN = 5  # Episodes of one version. Faults may have as many again.

_RECENT_BUCKETS = 40
_MOST_MODELS, _MOST_ANNOUNCEMENTS, _MOST_ACCEPTED = 50, 50, 100
_SAMPLES_PER_BUCKET, _MOST_SAMPLES = 3, 90
_TOTALS_BLOCK_RUNS = 2000
_GROWTH_BUCKETS = 10  # The baseline learns this many at a time, once the next ten show no change either.
_UNFIT_TO_LEARN = 4  # Evidence of a change that is far too weak for an alarm, but enough to keep runs out.
_REPLACED_AFTER_RUNS, _FIRST_GAP_RUNS = 500, 300
_SHORTEST_SILENCE, _LONGEST_SILENCE = 3600, 3 * 86400
_LASTING_SHIFT_SECONDS = 86400


class Detector:
    """Changes `agent` in place. The same calls in the same order give the same state, in any process."""

    def __init__(self, agent: AgentState) -> None:
        self.agent = agent
        self.changed: dict[str, Episode] = {}  # Each episode that has opened, grown or ended, as it is now.
        self._cusums: dict[int, Cusum] = {}
        self._classifiers: dict[int, Classifier] = {}
        self._tracks = {(track.version, track.model): track for track in agent.tracks}
        if not agent.baselines:
            agent.baselines[0] = Baseline()

    @property
    def learning(self) -> bool:
        """True until the first baseline is armed."""
        return 0 in self.agent.baselines and not self.agent.baselines[0].armed

    def seed(self, runs: Sequence[Observation]) -> None:
        """Makes these runs the first baseline, in place of any that is not yet armed."""
        self.agent.baselines, self.agent.learning = {0: Baseline()}, []
        self._learn_first(runs)
        self.agent.requests = [run for run in runs if run.words][-FULL_RUNS:]
        self._learn_requests(0, now=0)

    def inherit(self, other: AgentState) -> None:
        """Takes over another state's baselines, and which version is held to which. Its episodes stay with it."""
        agent = self.agent
        agent.baselines, agent.usual_models, agent.samples = other.baselines, other.usual_models, other.samples
        agent.runs, agent.learning, agent.requests = other.runs, [], other.requests
        agent.tracks = [
            structs.replace(track, pending=[], recent=[], unlearned=0, rises={}, falls={}, changes=[])
            for track in other.tracks
        ]
        self._tracks = {(track.version, track.model): track for track in agent.tracks}

    def add(self, run: Observation, now: float) -> None:
        agent, learning = self.agent, self.learning
        agent.runs += 1
        agent.last_seen = now
        if run.model and not agent.usual_models:  # A seed file need not name its model.
            agent.usual_models = [run.model]
        track = self._track(run, None if learning or run.model in agent.usual_models else run.model, now)
        if not track.pending:
            track.pending_since = now
        track.pending.append(run)
        if len(track.pending) >= BUCKET_RUNS:
            self._close_bucket(track, now)
        if learning:
            agent.learning.append(run)
            if len(agent.learning) >= BUCKET_RUNS:
                self._learn_first(agent.learning)
                agent.learning = []
        if run.words:
            self._watch_requests(track, run, now)
        if agent.runs % BUCKET_RUNS == 0:
            self.tidy(now)

    def tidy(self, now: float) -> None:
        """Ends the episodes of versions that have stopped running."""
        for track in self.agent.tracks:
            silence = min(max(_SHORTEST_SILENCE, 2 * track.longest_pause), _LONGEST_SILENCE)
            if self._replaced(track) or now - track.last_seen > silence:
                self._stop(track, now)
        for track in sorted(filter(self._replaced, self.agent.tracks), key=lambda track: -track.last_run)[1:]:
            track.recent, track.unlearned = [], 0  # The last version to stop keeps its buckets, for an episode's chart.

    def end_lost(self, episodes: Iterable[Episode], now: float) -> None:
        """Ends those of these open episodes that its state has lost, since nothing else could end their alerts.

        That happens when Redis evicts the state, or a replica of format 1 rewrites it during a rolling upgrade.
        """
        followed = {change.episode.id for track in self.agent.tracks for change in track.changes}
        for episode in episodes:
            if (episode.agent, episode.environment) == self.agent.subject and episode.id not in followed:
                self.changed[episode.id] = structs.replace(episode, ended=timestamp(now), ending="stopped")

    def accept(self, episode_id: str, acceptance: Acceptance, now: float) -> None:
        for track in self.agent.tracks:
            for change in track.changes:
                if change.episode.id == episode_id:
                    self._accept(track, change, acceptance, now)

    def announce(self, announcement: Announcement, now: float) -> None:
        others = [item for item in self.agent.announcements if item.version != announcement.version]
        self.agent.announcements = [*others, announcement][-_MOST_ANNOUNCEMENTS:]
        for track in self.agent.tracks:
            for change in track.changes if track.version == announcement.version else ():
                if all(map(announcement.covers, (change.lead, *change.joined))):
                    self._accept(track, change, announcement.acceptance, now)
                    self._remove_announcement(announcement)

    def announcement(self, version: str | None, now: float) -> Announcement | None:
        current = (item for item in self.agent.announcements if item.expires > timestamp(now))
        return next((item for item in current if item.version == version), None)

    def forget(self, run_ids: set[str]) -> None:
        """These runs stay in the counts, but lose their ids and their words."""

        def unnamed(runs: list[Observation]) -> list[Observation]:
            return [structs.replace(run, id="", words="") if run.id in run_ids else run for run in runs]

        self.agent.samples = [sample for sample in self.agent.samples if sample.id not in run_ids]
        self.agent.learning = unnamed(self.agent.learning)
        self.agent.requests = [run for run in self.agent.requests if run.id not in run_ids]
        self.agent.shifts.forget(run_ids)
        for track in self.agent.tracks:
            track.pending = unnamed(track.pending)
            track.recent = [structs.replace(b, first_run="") if b.first_run in run_ids else b for b in track.recent]
        for change in (change for track in self.agent.tracks for change in track.changes):
            change.episode = self.changed[change.episode.id] = change.episode.without(run_ids)

    def current_baseline(self) -> int:
        """What a new version is held to: the latest accepted behaviour that is still running."""
        running = [track.baseline for track in self.agent.tracks if not self._replaced(track)]
        return max(running or self.agent.baselines)

    def readiness(self) -> Readiness:
        agent = self.agent
        baseline = agent.baselines[self.current_baseline()]
        versions = dict.fromkeys(track.version for track in agent.tracks)
        return Readiness(
            agent=agent.name,
            environment=agent.environment,
            runs=baseline.runs + len(agent.learning),
            needed=ARMED_RUNS,
            ready=baseline.armed,
            versions=tuple(reversed(versions)),
            last_seen=timestamp(agent.last_seen),
            shifts=tuple(reversed(agent.shifts.shifts)),
        )

    def _learn_first(self, runs: Sequence[Observation]) -> None:
        """Learns whole buckets only, as later tests use those. Runs that are left over wait for the next bucket."""
        agent, whole = self.agent, len(runs) - len(runs) % BUCKET_RUNS
        agent.baselines[0].learn(_in_buckets(runs[:whole]))
        agent.learning = list(runs[whole:]) if self.learning else []
        models = dict.fromkeys([*agent.usual_models, *(run.model for run in runs if run.model)])
        agent.usual_models = list(models)[:_MOST_MODELS]

    def _track(self, run: Observation, model: str | None, now: float) -> VersionState:
        agent = self.agent
        if (track := self._tracks.get((run.version, model))) is None:
            track = VersionState(run.version, model, self.current_baseline(), last_run=agent.runs, last_seen=now)
            self._tracks[run.version, model] = track
            if len(agent.tracks) >= MOST_TRACKS:
                self._evict(now)
            agent.tracks = list(self._tracks.values())
        if (gap := agent.runs - track.last_run) > track.longest_gap:
            # At most doubled, since one long absence may be a rollback and a second try, not a version that is rare.
            track.longest_gap = min(gap, max(2 * track.longest_gap, _FIRST_GAP_RUNS))
        track.longest_pause = max(track.longest_pause, now - track.last_seen)
        track.last_run, track.last_seen = agent.runs, now
        return track

    def _evict(self, now: float) -> None:
        """Drops the version with the least traffic, so that a flood of junk names cannot push out a real one."""

        def worth(track: VersionState) -> tuple[bool, bool, int, int]:
            running = not self._replaced(track)
            return bool(track.changes), running, (BUCKET_RUNS if track.totals else len(track.pending)), track.last_run

        track = min(self.agent.tracks, key=worth)
        self._stop(track, now)
        del self._tracks[track.version, track.model]
        self._drop_unused_baselines()

    def _replaced(self, track: VersionState) -> bool:
        """Whether the version has stopped: others have made far more runs without it than they ever did before."""
        return self.agent.runs - track.last_run > max(_REPLACED_AFTER_RUNS, 3 * track.longest_gap)

    def _watch_requests(self, track: VersionState, run: Observation, now: float) -> None:
        """Gathers runs to learn the kinds of request from: at first, and again once a shift has lasted a day."""
        agent, baseline = self.agent, self.agent.baselines[track.baseline]
        if baseline.requests:
            agent.shifts.add(run, baseline.requests, baseline.dispersion, now)
            if not (shift := agent.shifts.open) or shift.began > timestamp(now - _LASTING_SHIFT_SECONDS):
                return
        if not self._drifting and track.baseline == self.current_baseline():
            agent.requests.append(run)
            self._learn_requests(track.baseline, now)

    def _learn_requests(self, key: int, now: float) -> None:
        agent, baseline = self.agent, self.agent.baselines[key]
        if len(runs := agent.requests) < requests.FEWEST_RUNS:
            return
        if baseline.requests:  # The shift has lasted, so the agent's behaviour under it becomes the baseline.
            baseline = baseline.replaced(_in_buckets(runs), lambda feature: topic(feature) != "faults")
            agent.baselines[key] = baseline
            for track in (track for track in agent.tracks if track.baseline == key):
                track.rises, track.falls, track.recent, track.unlearned = {}, {}, [], 0
            agent.shifts.end(now)
            agent.shifts.reset()
        baseline.learn_requests(runs)
        agent.requests = []
        self._cusums.pop(key, None)
        self._classifiers.pop(key, None)

    @property
    def _drifting(self) -> bool:
        return any(track.changes for track in self.agent.tracks)

    def _close_bucket(self, track: VersionState, now: float) -> None:
        raw, track.pending, baseline = track.pending, [], self.agent.baselines[track.baseline]
        counts = baseline.without_free_values(count(raw))
        if not self.learning and (unrequested := baseline.without_requested_values(raw, counts)) is not raw:
            raw, counts = unrequested, baseline.without_free_values(count(unrequested))
        if not track.totals or track.totals[-1][RUN] >= _TOTALS_BLOCK_RUNS:
            track.totals = [*track.totals[-1:], {}]
        track.totals[-1] = trimmed(total([counts], onto=track.totals[-1]), MOST_FEATURES)

        runs = self._classified(track.baseline, raw)
        counts = counts if runs is raw else baseline.without_free_values(count(runs))
        counts = counts | measures.in_tails(counts, baseline.edges)
        bucket = Bucket(runs[0].id, track.pending_since, now, counts, requests.mix(counts))
        track.recent = [*track.recent[1 - _RECENT_BUCKETS :], bucket]
        if not self.learning:
            self._test(track, runs, now)
        if not track.changes and track.recent:
            samples = (structs.replace(run, words="") for run in runs[:_SAMPLES_PER_BUCKET])
            self.agent.samples = [*self.agent.samples, *samples][-_MOST_SAMPLES:]
            if not self.learning:
                followed, learned = baseline.follow(counts), self._grow_baseline(track, baseline)
                if followed or learned:
                    self._cusums.pop(track.baseline, None)

    def _classified(self, key: int, runs: list[Observation]) -> list[Observation]:
        if not (kinds := self.agent.baselines[key].requests):
            return runs
        if key not in self._classifiers:
            self._classifiers[key] = Classifier(kinds)
        return list(map(self._classifiers[key].classified, runs))

    def _test(self, track: VersionState, runs: Sequence[Observation], now: float) -> None:
        """Follows the open episodes, then opens one for each change that neither they nor the requests explain."""
        baseline = self.agent.baselines[track.baseline]
        windows = Windows(baseline, track.recent)
        for change in track.changes:
            change.extend(windows, runs)
            self._report(track, change)
            if change.recover(windows):
                self._end(track, change, "recovered", now)
        if not track.recent:
            return
        for trigger in self._cusum(track).add(track.recent[-1].counts, track.rises, track.falls):
            set_back(trigger, track.rises, track.falls, to=CONFIRMED * baseline.dispersion)
            if not _explained(track, trigger) and (window := windows.confirming(trigger)):
                if joined := next((own for own in track.changes if own.join(trigger, window, windows)), None):
                    self._report(track, joined)
                elif len(track.changes) < MOST_OPEN * (1 + (topic(trigger) == "faults")):
                    self._open(track, trigger, window, runs, now)
            if not track.recent or self.agent.baselines.get(track.baseline) is not baseline:
                return  # An announcement has accepted the change, so the other alarms are out of date.

    def _cusum(self, track: VersionState) -> Cusum:
        if track.baseline not in self._cusums:
            self._cusums[track.baseline] = Cusum(self.agent.baselines[track.baseline])
        return self._cusums[track.baseline]

    def _grow_baseline(self, track: VersionState, baseline: Baseline) -> bool:
        """Adds recent runs to the baseline, unless they or the runs after them differ from it. True if it learned."""
        if track.founded_baseline and not baseline.armed:
            baseline.learn([track.recent[-1].counts])
            return True
        track.unlearned += 1
        if track.unlearned < 2 * _GROWTH_BUCKETS:
            return False
        track.unlearned = _GROWTH_BUCKETS
        if self._drifting:
            return False
        buckets = [bucket.counts for bucket in track.recent[-2 * _GROWTH_BUCKETS :]]
        older = buckets[:_GROWTH_BUCKETS]
        if baseline.runs < FULL_RUNS and max(baseline.surprises(total(buckets)).values(), default=0) < _UNFIT_TO_LEARN:
            baseline.learn(older)
        else:
            baseline.learn_new_measures(total(older))
        return True

    def _open(self, track: VersionState, trigger: str, window: Window, runs: Sequence[Observation], now: float) -> None:
        announcement = self.announcement(track.version, now)
        announced = announcement.covers if announcement else lambda _: False
        if announced(trigger) and len(window.buckets) * BUCKET_RUNS <= ARMED_RUNS:
            return  # Until there are enough runs to arm the baseline that will replace this one.
        change = begin(
            trigger,
            window,
            eligible=lambda feature: announced(feature) == announced(trigger) and not _explained(track, feature),
            runs=runs,
            model=track.model,
            past=self._buckets_before(track, window),
            samples=self._samples_before(track, window),
        )
        track.changes = [*track.changes, change]
        self.agent.requests = []
        self._report(track, change)
        if announcement and announced(trigger):
            self._accept(track, change, announcement.acceptance, now, also=announced)
            self._remove_announcement(announcement)

    def _buckets_before(self, track: VersionState, window: Window) -> list[Bucket]:
        """The version's own, preceded by those of the version that last ran quietly."""
        own = track.recent[: -len(window.buckets)]
        peers = [other for other in self.agent.tracks if other is not track and not other.changes]
        earlier = max(peers, key=lambda peer: (bool(peer.recent), peer.last_run)).recent if peers else ()
        return [*(bucket for bucket in earlier if bucket.ended <= track.recent[0].ended), *own]

    def _samples_before(self, track: VersionState, window: Window) -> list[Observation]:
        """Runs that show the old behaviour: those of other versions, then this one's from before the change."""
        own = [sample for sample in self.agent.samples if sample.version == track.version]
        changed = {bucket.first_run for bucket in window.buckets}
        first_changed = next((at for at, sample in enumerate(own) if sample.id in changed), len(own))
        others = [sample for sample in self.agent.samples if sample.version != track.version]
        return [*reversed(others), *own[:first_changed]]

    def _report(self, track: VersionState, change: OpenEpisode) -> None:
        edges = self.agent.baselines[track.baseline].edges

        def peer(other: VersionState) -> Peer:
            tails = [measures.in_tails(part, edges) for part in other.totals if change.lead in edges]
            return Peer(other.version, other.model, *share(change.lead, *other.totals, *tails))

        peers = tuple(peer(other) for other in self.agent.tracks if other.totals and other is not track)
        change.episode = self.changed[change.episode.id] = structs.replace(change.episode, peers=peers)

    def _accept(
        self,
        track: VersionState,
        change: OpenEpisode,
        acceptance: Acceptance,
        now: float,
        also: Callable[[str], bool] | None = None,
    ) -> None:
        """Gives the version a baseline of its own, which differs from the old one only in what the episode shows."""
        baselines, others = self.agent.baselines, [other for other in track.changes if other is not change]

        def covers(feature: str) -> bool:
            if change.covers(feature):
                return True
            return bool(also and also(feature)) and not any(other.covers(feature) for other in others)

        changed = [bucket.counts for bucket in track.recent[-change.buckets :][1:]]  # The first bucket is mixed.
        baseline = baselines[track.baseline].replaced(changed, covers)
        earlier = baselines[track.baseline].accepted if track.founded_baseline else []
        baseline.accepted = [*earlier, change.lead, *change.joined][-_MOST_ACCEPTED:]
        track.baseline, track.founded_baseline = max(baselines) + 1, True
        baselines[track.baseline] = baseline
        self._end(track, change, "accepted", now, acceptance)
        self._drop_unused_baselines()

    def _remove_announcement(self, announcement: Announcement) -> None:
        self.agent.announcements = [item for item in self.agent.announcements if item != announcement]

    def _stop(self, track: VersionState, now: float) -> None:
        for change in track.changes:
            self._end(track, change, "stopped", now)

    def _end(
        self, track: VersionState, change: OpenEpisode, ending: Ending, now: float, acceptance: Acceptance | None = None
    ) -> None:
        """Forgets the evidence too: whatever else is still changed will have to raise its own alarm."""
        episode = structs.replace(change.episode, ended=timestamp(now), ending=ending, acceptance=acceptance)
        self.changed[episode.id] = episode
        track.changes = [other for other in track.changes if other is not change]
        track.rises, track.falls, track.unlearned = {}, {}, 0
        if not track.changes:
            track.recent = []

    def _drop_unused_baselines(self) -> None:
        used = {track.baseline for track in self._tracks.values()}
        self.agent.baselines = {key: baseline for key, baseline in self.agent.baselines.items() if key in used}
        self._cusums.clear()
        self._classifiers.clear()


def _explained(track: VersionState, feature: str) -> bool:
    return any(change.covers(feature) for change in track.changes)


def _in_buckets(runs: Sequence[Observation]) -> list[Counts]:
    return [count(runs[at : at + BUCKET_RUNS]) for at in range(0, len(runs), BUCKET_RUNS)]
