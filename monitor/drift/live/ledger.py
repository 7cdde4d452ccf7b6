"""The detector's state in Redis, and the one way to change it: read, work, and commit if nobody else has.

Keys, under `drift:`
    head       the revision, and how many batches were folded and dropped
    queue      a stream of observed batches, bounded by MOST_BATCHES
    agents     each agent's state, and `readiness` its summary; bounded by MOST_AGENTS
    open       the open episodes, at most one for each version that an agent's state follows
    ended      the last MOST_ENDED of the others
"""

import secrets
from collections.abc import Iterable

import msgspec
import zstandard

from monitor.drift.detector import Detector
from monitor.drift.episode import Episode, Readiness
from monitor.drift.state import Agent
from monitor.metrics.labels import MOST_AGENTS
from monitor.store.database import Database, digest
from monitor.store.runs import Runs
from monitor.trajectory import timestamp

MOST_BATCHES = 10_000
MOST_ENDED = 200

# How long an agent must have been silent to give up its place, when every place is taken.
_IDLE_SECONDS, _IDLE_SECONDS_IF_READY = 3600, 30 * 86400


def pack(value: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(value), 1)


async def read_agent(database: Database, name: str) -> Agent | None:
    stored = await database.redis.hget(database.key("drift", "agents"), digest(name))
    return msgspec.msgpack.decode(zstandard.decompress(stored), type=Agent) if stored else None


async def read_episodes(database: Database, shelf: str, ids: Iterable[str] | None = None) -> list[Episode]:
    key = database.key("drift", shelf)
    stored = await (database.redis.hvals(key) if ids is None else database.redis.hmget(key, list(ids)))
    return [msgspec.json.decode(episode, type=Episode) for episode in stored if episode]


async def read_readiness(database: Database) -> list[Readiness]:
    stored = await database.redis.hvals(database.key("drift", "readiness"))
    return sorted((msgspec.json.decode(item, type=Readiness) for item in stored), key=lambda item: item.agent)


class Ledger:
    """One attempt at a change. Make it with `begin`, before reading anything that the change depends on."""

    def __init__(self, database: Database, revision: bytes | None, now: float) -> None:
        self.now = now
        self.step = database.transaction()
        self.episodes: dict[str, Episode] = {}  # To write, besides those that the detectors change.
        self._database = database
        self._detectors: dict[str, Detector] = {}
        self._places: dict[str, Readiness | None] | None = None
        self.step.expect("HGET", self._key("head"), "revision", reply=revision)

    @classmethod
    async def begin(cls, database: Database) -> "Ledger":
        revision = await database.redis.hget(database.key("drift", "head"), "revision")
        return cls(database, revision, await database.now())

    async def detector(self, name: str) -> Detector | None:
        """An agent's detector, whose changes `commit` writes. None if the agent is new and there is no room."""
        if name not in self._detectors:
            if (agent := await read_agent(self._database, name)) is None and not await self._make_room(name):
                return None
            self._detectors[name] = Detector(agent or Agent(name, last_seen=self.now))
        return self._detectors[name]

    async def commit(self) -> bool:
        """False, with nothing written, if the state has changed since `begin`."""
        for name, detector in self._detectors.items():
            self.step.add("HSET", self._key("agents"), digest(name), pack(detector.agent))
            self.step.add("HSET", self._key("readiness"), digest(name), msgspec.json.encode(detector.readiness()))
            self.episodes |= detector.changed
        if self.episodes:
            await self._write_episodes()
        self.step.add("HSET", self._key("head"), "revision", secrets.token_hex(8))
        return not await self.step.commit()

    async def _make_room(self, name: str) -> bool:
        if self._places is None:
            self._places = {item.agent: item for item in await read_readiness(self._database)}
        if len(self._places) >= MOST_AGENTS:
            busy = {*self._detectors, *(episode.agent for episode in await read_episodes(self._database, "open"))}
            idle = [item for item in self._places.values() if item and item.agent not in busy and self._idle(item)]
            if not idle:
                return False
            leaver = min(idle, key=lambda item: (item.ready, item.last_seen)).agent
            del self._places[leaver]
            self.step.add("HDEL", self._key("agents"), digest(leaver))
            self.step.add("HDEL", self._key("readiness"), digest(leaver))
        self._places[name] = None
        return True

    def _idle(self, item: Readiness) -> bool:
        return item.last_seen < timestamp(self.now - (_IDLE_SECONDS_IF_READY if item.ready else _IDLE_SECONDS))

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
            self.step.add("HDEL", self._shelf(episode), episode.id)
            for run_id in episode.examples:
                runs.unpin(self.step, run_id, f"episode:{episode.id}")
        for episode in kept.values():
            self.step.add("HSET", self._shelf(episode), episode.id, msgspec.json.encode(episode))
            for run_id in episode.examples:
                runs.pin(self.step, run_id, f"episode:{episode.id}")

    def _shelf(self, episode: Episode) -> str:
        return self._key("ended" if episode.ended else "open")

    def _key(self, name: str) -> str:
        return self._database.key("drift", name)
