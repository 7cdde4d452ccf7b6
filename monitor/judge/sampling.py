"""Which runs are judged. A run's chance is fixed first; its id then decides, the same way on every replica."""

import math
from hashlib import blake2b
from zlib import crc32

import msgspec
from msgspec import Struct, field

from monitor.judge.pacing import Pace
from monitor.trajectory import Record, Trajectory

MOST_WAITING_JOBS = 10_000
QUIET_AGENT_RUNS_PER_HOUR = 10
_FLAG_BOOST, _NOTE_BOOST, _NEW_VERSION_BOOST, _RARE_PATH_BOOST = 10, 4, 4, 3
_NEW_VERSION_RUNS, _MOST_VERSIONS = 200, 20
_RARE_SHARE, _PATHS_REMEMBERED_RUNS, _MOST_PATHS = 0.01, 2000, 256
_PROMPT_OVERHEAD_TOKENS, _LONGEST_GUESS_TOKENS = 1500, 30_000


def draw(name: str) -> float:
    """A hash of the name, uniform between 0 and 1 with both excluded."""
    return (int.from_bytes(blake2b(name.encode(), digest_size=6).digest()) + 0.5) / 2**48


def guess_tokens(run: Trajectory) -> float:
    """What judging might take, without writing the prompt. The judge role measures how far off this is."""
    return min(_PROMPT_OVERHEAD_TOKENS + len(msgspec.json.encode(run)) / 6, _LONGEST_GUESS_TOKENS)


class AgentProfile(Struct):
    """What is usual for one agent."""

    at: float = 0
    last_hour: float = 0  # Runs, as a count that decays over an hour.
    versions: dict[str, int] = field(default_factory=dict)
    paths: dict[int, int] = field(default_factory=dict)
    runs: int = 0  # The number of runs that `paths` counts.

    def observe(self, run: Trajectory, rate: float, now: float) -> tuple[float, str]:
        """Counts the run, and gives its chance before the budget is considered, with the reason for that chance."""
        if now > self.at:
            self.last_hour, self.at = self.last_hour * math.exp((self.at - now) / 3600), now
        self.last_hour += 1
        rare, new = self._is_rare(run), self._is_new(run.version or "")
        if run.flagged or run.findings:
            boost, reason = _FLAG_BOOST if run.flagged else _NOTE_BOOST, "findings"
        elif new:
            boost, reason = _NEW_VERSION_BOOST, "new_version"
        elif rare:
            boost, reason = _RARE_PATH_BOOST, "rare_path"
        else:
            boost, reason = 1, "sampled"
        if rate in (0, 1):
            return rate, "sampled"
        if (chance := rate * boost) >= 1:
            return 1, reason
        if (floor := QUIET_AGENT_RUNS_PER_HOUR / self.last_hour) > chance:
            return min(1, floor), "quiet_agent"
        return chance, reason

    def _is_new(self, version: str) -> bool:
        runs = self.versions[version] = self.versions.pop(version, 0) + 1
        if len(self.versions) > _MOST_VERSIONS:
            del self.versions[next(iter(self.versions))]
        return runs <= _NEW_VERSION_RUNS and len(self.versions) > 1

    def _is_rare(self, run: Trajectory) -> bool:
        """A path is the run's tools, in the order of their first use."""
        path = crc32(" ".join({call.tool: None for call in run.calls}).encode())
        seen = self.paths.get(path, 0)
        if seen or len(self.paths) < _MOST_PATHS:
            self.paths[path] = seen + 1
        self.runs += 1
        if self.runs >= _PATHS_REMEMBERED_RUNS:
            self.paths, self.runs = {p: runs // 2 for p, runs in self.paths.items() if runs > 1}, self.runs // 2
        return seen + 1 <= self.runs * _RARE_SHARE


class Choice(Record):
    reason: str  # One of judge.decisions.
    chance: float


class Sampler:
    """Decides one batch, updating the pace and the agents' profiles that replicas share."""

    def __init__(self, rate: float, pace: Pace, *, waiting_jobs: int, now: float) -> None:
        self._rate, self._pace, self._waiting, self._now = rate, pace, waiting_jobs, now
        pace.advance(now)

    def choose(self, run: Trajectory, profile: AgentProfile, *, uniform: float, cost: float, jobs: int = 1) -> Choice:
        """The run is chosen if `uniform` is below its chance. `cost` is one job's share of an hour's budget."""
        wanted, reason = profile.observe(run, self._rate, self._now)
        # A queue that is over half full lowers the chance. Dropping jobs later would make the weights wrong.
        room = 2 - 2 * (self._waiting + jobs - 1) / MOST_WAITING_JOBS
        queueable, chance = wanted if room >= 1 else wanted * max(0, room), 0.0
        if queueable and cost < math.inf:
            chance = queueable * self._pace.admit(run.agent, queueable * min(1, cost * jobs))
        if uniform < chance:
            self._waiting += jobs
            return Choice(reason, chance)
        return Choice("budget" if uniform < queueable else "shed" if uniform < wanted else "not_sampled", chance)
