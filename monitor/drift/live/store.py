"""Drift as the pipeline, the pages and the commands see it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from monitor.drift.baseline import Baseline
from monitor.drift.comparison import Comparison, compare
from monitor.drift.detector import Detector
from monitor.drift.episode import Acceptance, Announcement, Episode, Readiness, signature
from monitor.drift.live.judged import pass_rates
from monitor.drift.live.metrics import labels_of
from monitor.drift.live.queue import DriftQueue
from monitor.drift.live.update import MOST_SUBJECTS, StateUpdate, read_agent, read_episodes, read_readiness
from monitor.drift.observation import Observation, Subject, observe
from monitor.drift.state import AgentState
from monitor.errors import InputError, Unavailable
from monitor.names import short_name
from monitor.rubric import Rubric
from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory, timestamp

ANNOUNCED_FOR_SECONDS = 7 * 86400
_MOST_ANNOUNCED_TOOLS = 100
_ATTEMPTS = 100
_RUNS_FOR_A_DECISION = 100  # At the cap on baselines, an announcement or a restore counts as this much traffic.

_Result = TypeVar("_Result")


class SavedAgent(Record):
    name: str
    baseline: Baseline | None
    usual_models: tuple[str, ...]
    announcements: tuple[Announcement, ...]
    environment: str | None = None


class DriftBackup(Record):
    """What people decided, and the baselines that came of it."""

    agents: tuple[SavedAgent, ...] = ()
    accepted: tuple[Episode, ...] = ()


class DriftStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def observe(
        self, transaction: Transaction, runs: Sequence[Trajectory], now: float, rubrics: Sequence[Rubric] = ()
    ) -> None:
        if runs:
            DriftQueue(self._database).push(transaction, [observe(run, rubrics) for run in runs], now)

    async def seed(self, subject: Subject, runs: Sequence[Observation]) -> bool:
        """Makes these runs an agent's baseline. False if it already has as good a one, or has no place."""

        async def work(update: StateUpdate) -> bool:
            detector = await update.detector(subject, len(runs))
            if not detector or not detector.learning or detector.readiness().runs >= len(runs):
                return False
            detector.seed(runs)
            return True

        return await self._change(work)

    async def baselines(self) -> list[Readiness]:
        return await read_readiness(self._database)

    async def episodes(
        self,
        agent: str | None = None,
        version: str | None = None,
        tool: str | None = None,
        signal: str | None = None,
        environment: str | None = None,
        *,
        open_only: bool = False,
    ) -> list[Episode]:
        """The open ones first, then the newest. A filter takes a value, or the metric label that stands for it."""

        def wanted(episode: Episode) -> bool:
            own = (episode.agent, episode.version, episode.tool, episode.signal, episode.environment)
            filters = zip((agent, version, tool, signal, environment), own, labels_of(episode), strict=True)
            return all(not asked or short_name(asked) in values for asked, *values in filters)

        found = [await read_episodes(self._database, status) for status in ("open", "ended")[: 1 if open_only else 2]]
        latest = {episode.id: episode for status in found for episode in status}.values()
        return sorted(filter(wanted, latest), key=lambda episode: (not episode.ended, episode.detected), reverse=True)

    async def episode(self, episode_id: str) -> Episode | None:
        for status in ("open", "ended"):
            if found := await read_episodes(self._database, status, [episode_id]):
                return found[0]
        return None

    async def accept(self, episode_id: str, *, by: str, why: str) -> Episode | None:
        """Makes an episode's behaviour the new normal. Accepting it again changes nothing."""
        by, why = signature(by, why)

        async def work(update: StateUpdate) -> Episode | None:
            if (episode := await self.episode(episode_id)) is None or episode.acceptance:
                return episode
            if episode.ended:
                raise InputError(
                    f"this episode ended at {episode.ended} ({episode.ending}); there is nothing to accept"
                )
            detector = await self._detector(update, (episode.agent, episode.environment))
            detector.accept(episode.id, Acceptance(by=by, why=why, at=timestamp(update.now)), update.now)
            return detector.changed.get(episode.id)

        return await self._change(work)

    async def announce(self, agent: str, version: str, *, by: str, why: str, tools: Sequence[str] = ()) -> Announcement:
        """Accepts the version's open episode, or else its next one, in each environment."""
        by, why = signature(by, why)
        if not agent.strip() or not version.strip():
            raise InputError("an announcement needs an agent and a version, as the traces name them")
        if len(tools) > _MOST_ANNOUNCED_TOOLS:
            raise InputError(f"an announcement names at most {_MOST_ANNOUNCED_TOOLS} tools; name none to cover all")

        async def work(update: StateUpdate) -> Announcement:
            announcement = Announcement(
                agent=short_name(agent),
                version=short_name(version),
                tools=tuple(map(short_name, tools)),
                by=by,
                why=why,
                at=timestamp(update.now),
                expires=timestamp(update.now + ANNOUNCED_FOR_SECONDS),
            )
            for environment in await self._environments(agent) or [None]:
                detector = await self._detector(update, (announcement.agent, environment), _RUNS_FOR_A_DECISION)
                detector.announce(announcement, update.now)
            return announcement

        return await self._change(work)

    async def compare(
        self,
        agent: str,
        *,
        baseline: str,
        candidate: str,
        environment: str | None = None,
        tolerance: float | None = None,
    ) -> Comparison:
        """With no `environment`, in the first one that has run both versions. Production comes first."""
        if not baseline or not candidate or baseline == candidate:
            raise InputError("name two different versions: the baseline and the candidate")
        versions = {short_name(baseline), short_name(candidate)}
        if environment:
            environment = None if environment == "unknown" else short_name(environment)
        else:
            own = [item for item in await self.baselines() if item.agent == short_name(agent)]
            best = max(own, key=lambda item: len(versions & {v or "unknown" for v in item.versions}), default=None)
            environment = best.environment if best else None
        state = await read_agent(self._database, short_name(agent), environment)
        return compare(
            state or AgentState(short_name(agent), environment=environment),
            short_name(baseline),
            short_name(candidate),
            await pass_rates(self._database, agent, environment, baseline, candidate),
            await self._database.now(),
            tolerance,
        )

    async def forget(self, run_ids: Iterable[str]) -> None:
        gone = set(run_ids)
        while (await DriftQueue(self._database).fold()).more:  # The queue holds ids too.
            pass

        async def work(update: StateUpdate) -> None:
            for episode in await read_episodes(self._database, "ended"):
                if gone & {episode.first_run, *episode.examples}:
                    update.episodes[episode.id] = episode.without(gone)
            for item in await self.baselines():
                (await self._detector(update, (item.agent, item.environment))).forget(gone)

        await self._change(work)

    async def dump(self) -> DriftBackup:
        saved = []
        for item in await self.baselines():
            if agent := await read_agent(self._database, item.agent, item.environment):
                baseline = agent.baselines[Detector(agent).current_baseline()] if item.ready else None
                models, announcements = tuple(agent.usual_models), tuple(agent.announcements)
                saved.append(SavedAgent(agent.name, baseline, models, announcements, agent.environment))
        return DriftBackup(tuple(saved), tuple(episode for episode in await self.episodes() if episode.acceptance))

    async def restore(self, backup: DriftBackup) -> None:
        """An agent whose baseline is already armed keeps it."""

        async def work(update: StateUpdate) -> None:
            update.episodes |= {episode.id: episode for episode in backup.accepted if episode.ended}
            for saved in backup.agents:
                detector = await self._detector(update, (saved.name, saved.environment), _RUNS_FOR_A_DECISION)
                if saved.baseline and detector.learning:
                    agent = detector.agent
                    agent.baselines, agent.learning, agent.usual_models = {0: saved.baseline}, [], [*saved.usual_models]
                for announcement in saved.announcements:
                    detector.announce(announcement, update.now)

        await self._change(work)

    async def _change(self, work: Callable[[StateUpdate], Awaitable[_Result]]) -> _Result:
        for _ in range(_ATTEMPTS):
            update = await StateUpdate.begin(self._database)
            result = await work(update)
            if await update.commit():
                return result
        raise Unavailable("overloaded", "the drift detector is working through a backlog; try again")

    async def _environments(self, agent: str) -> list[str | None]:
        return [item.environment for item in await self.baselines() if item.agent == short_name(agent)]

    @staticmethod
    async def _detector(update: StateUpdate, subject: Subject, runs: int = 0) -> Detector:
        if (detector := await update.detector(subject, runs)) is None:
            raise InputError(f"{subject[0]!r} is a new agent, and busier ones have all {MOST_SUBJECTS} baselines")
        return detector
