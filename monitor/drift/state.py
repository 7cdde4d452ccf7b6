"""All that the detector remembers of one agent in one environment.

This is a stored format: add fields with defaults only.
"""

from msgspec import Struct, field

from monitor.drift.baseline import Baseline
from monitor.drift.change import OpenEpisode
from monitor.drift.cusum import Scores
from monitor.drift.episode import Announcement
from monitor.drift.features import Counts
from monitor.drift.observation import Observation, Subject
from monitor.drift.shifts import ShiftWatch
from monitor.drift.window import Bucket


class VersionState(Struct):
    """One version's runs, or those that it makes on a new model. Variables call it a track."""

    version: str | None
    model: str | None
    baseline: int  # A key of `AgentState.baselines`.
    last_run: int  # `AgentState.runs` at its last run.
    last_seen: float
    longest_gap: int = 0  # How many runs of other tracks may come between two of its own.
    longest_pause: float = 0

    pending: list[Observation] = []  # The bucket that is filling.
    pending_since: float = 0
    recent: list[Bucket] = []
    unlearned: int = 0  # How many of the recent buckets have not been offered to the baseline.
    totals: list[Counts] = []  # Its last few thousand runs, in two blocks, for comparing versions.

    rises: Scores = {}
    falls: Scores = {}
    changes: list[OpenEpisode] = []  # Its open episodes.
    founded_baseline: bool = False  # Its baseline began when its own change was accepted.
    change: OpenEpisode | None = None  # Where format 1 kept its one open episode.

    def __post_init__(self) -> None:
        if self.change:
            self.changes, self.change = [self.change], None


class AgentState(Struct):
    name: str
    runs: int = 0
    last_seen: float = 0
    baselines: dict[int, Baseline] = {}  # 0 is the first. Each accepted change adds one.
    learning: list[Observation] = []  # Towards the first baseline, from every version.
    usual_models: list[str] = []  # Those of the first baseline. Their mix is part of what is normal.
    tracks: list[VersionState] = []  # In the order in which they first ran.
    samples: list[Observation] = []  # Some quiet runs, to serve as examples.
    announcements: list[Announcement] = []
    environment: str | None = None
    requests: list[Observation] = []  # Towards the kinds of request, while those are being learned.
    shifts: ShiftWatch = field(default_factory=ShiftWatch)

    @property
    def subject(self) -> Subject:
        return self.name, self.environment
