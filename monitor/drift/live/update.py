"""The detector's state in Redis, and the one way to change it: read, work, and commit if nobody else has.

Keys, under `drift:`
    head       the revision, each subject's traffic (`places`), and how many batches were folded and dropped
    queue      a stream of observed batches, bounded by MOST_BATCHES
    agents     the state of each agent in each environment, and `readiness` its summary; bounded by MOST_SUBJECTS
    open       the open episodes, a few at most for each version that a state follows
    ended      the last MOST_ENDED of the others
"""

import secrets
from collections.abc import Iterable
from datetime import datetime

import msgspec
import zstandard

from monitor.drift.detector import Detector
from monitor.drift.episode import Episode, Readiness, is_production
from monitor.drift.observation import Subject
from monitor.drift.state import AgentState
from monitor.metrics.busiest import BusiestNames
from monitor.store.database import Database, digest
from monitor.store.runs import Runs

MOST_BATCHES = 10_000
MOST_ENDED = 200
MOST_SUBJECTS = 200

_PLACE_HALF_LIFE_SECONDS = 7 * 86400  # Long, so that an agent that runs once a week keeps its baseline.


def pack(value: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(value), 1)


def unpack(stored: bytes) -> AgentState:
    return msgspec.msgpack.decode(zstandard.decompress(stored), type=AgentState)


async def read_agent(database: Database, name: str, environment: str | None = None) -> AgentState | None:
    stored = await database.redis.hget(database.key("drift", "agents"), _field(name, environment))
    return unpack(stored) if stored else None


async def read_episodes(database: Database, status: str, ids: Iterable[str] | None = None) -> list[Episode]:
    key = database.key("drift", status)
    stored = await (database.redis.hvals(key) if ids is None else database.redis.hmget(key, list(ids)))
    return [msgspec.json.decode(episode, type=Episode) for episode in stored if episode]


async def read_readiness(database: Database) -> list[Readiness]:
    stored = await database.redis.hvals(database.key("drift", "readiness"))
    return sorted((msgspec.json.decode(item, type=Readiness) for item in stored), key=_production_first)


def _production_first(item: Readiness) -> tuple[str, bool, float]:
    """By agent. Of its environments, those of production come first, and then the last to have had a run."""
    return item.agent, not is_production(item.environment), -datetime.fromisoformat(item.last_seen).timestamp()


def _field(agent: str, environment: str | None) -> str:
    return digest(agent, environment) if environment else digest(agent)


class StateUpdate:
    """One attempt at a change. Make it with `begin`, before reading anything that the change depends on."""

    def __init__(self, database: Database, revision: bytes | None, places: BusiestNames, now: float) -> None:
        self.now = now
        self.transaction = database.transaction()
        self.episodes: dict[str, Episode] = {}  # To write, besides those that the detectors change.
        self._database = database
        self._detectors: dict[str, Detector] = {}
        self._places = places
        self._drifting: set[str] | None = None
        self.transaction.expect("HGET", self._key("head"), "revision", reply=revision)

    @classmethod
    async def begin(cls, database: Database) -> "StateUpdate":
        revision, stored = await database.redis.hmget(database.key("drift", "head"), ["revision", "places"])
        if stored:
            places = msgspec.msgpack.decode(stored, type=BusiestNames)
        else:  # Format 1 kept none.
            held = {_field(item.agent, None): float(item.runs) for item in await read_readiness(database)}
            places = BusiestNames(MOST_SUBJECTS, _PLACE_HALF_LIFE_SECONDS, held)
        return cls(database, revision, places, await database.now())

    async def detector(self, subject: Subject, runs: int = 0) -> Detector | None:
        """A detector whose changes `commit` writes. None unless, with these `runs`, it is among the busiest."""
        if not await self._claim(field := _field(*subject), runs):
            return None
        if field not in self._detectors:
            self._detectors[field] = await self._read(*subject)
        return self._detectors[field]

    async def commit(self) -> bool:
        """False, with nothing written, if the state has changed since `begin`."""
        for field, detector in self._detectors.items():
            self.transaction.add("HSET", self._key("agents"), field, pack(detector.agent))
            self.transaction.add("HSET", self._key("readiness"), field, msgspec.json.encode(detector.readiness()))
            self.episodes |= detector.changed
        if self.episodes:
            await self._write_episodes()
        places = msgspec.msgpack.encode(self._places)
        self.transaction.add("HSET", self._key("head"), "revision", secrets.token_hex(8), "places", places)
        return not await self.transaction.commit()

    async def _claim(self, field: str, runs: int) -> bool:
        """A subject that has an open episode, or is part of this change, never loses its place."""
        protected: set[str] = set()
        if field not in self._places.held:
            if self._drifting is None:
                episodes = await read_episodes(self._database, "open")
                self._drifting = {_field(episode.agent, episode.environment) for episode in episodes}
            protected = {*self._drifting, *self._detectors}
        if loser := self._places.claim(field, runs, self.now, protected):
            self.transaction.add("HDEL", self._key("agents"), loser)
            self.transaction.add("HDEL", self._key("readiness"), loser)
        return field in self._places.held

    async def _read(self, name: str, environment: str | None) -> Detector:
        """What is known of an agent with no environment, as from a seed file or format 1, holds for production."""
        stored = await read_agent(self._database, name, environment)
        detector = Detector(stored or AgentState(name, environment=environment, last_seen=self.now))
        if environment and detector.learning and (general := await read_agent(self._database, name)):
            if not stored:
                detector.agent.announcements = general.announcements
            if is_production(environment) and not Detector(general).learning:
                detector.inherit(general)
        return detector

    async def _write_episodes(self) -> None:
        stored = await read_episodes(self._database, "open", self.episodes)
        kept = dict(self.episodes)
        if any(episode.ended for episode in kept.values()):
            earlier = await read_episodes(self._database, "ended")
            ended = {episode.id: episode for episode in (*earlier, *kept.values()) if episode.ended}
            # What people decided is the last to go.
            ranked = sorted(ended.values(), key=lambda episode: (bool(episode.acceptance), episode.ended))
            surplus = {episode.id for episode in ranked[:-MOST_ENDED]}
            stored += [episode for episode in earlier if episode.id in kept or episode.id in surplus]
            kept = {key: episode for key, episode in kept.items() if key not in surplus}
        runs = Runs(self._database)
        for episode in stored:
            self.transaction.add("HDEL", self._hash_of(episode), episode.id)
            for run_id in episode.examples:
                runs.unpin(self.transaction, run_id, f"episode:{episode.id}")
        for episode in kept.values():
            self.transaction.add("HSET", self._hash_of(episode), episode.id, msgspec.json.encode(episode))
            for run_id in episode.examples:
                runs.pin(self.transaction, run_id, f"episode:{episode.id}")

    def _hash_of(self, episode: Episode) -> str:
        return self._key("ended" if episode.ended else "open")

    def _key(self, name: str) -> str:
        return self._database.key("drift", name)
