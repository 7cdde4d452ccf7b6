"""Where spans wait, by trace, until their run is over. `spool.lua` holds the part that runs in Redis."""

import struct
from collections.abc import AsyncIterator, Iterable, Sequence
from importlib.resources import files
from typing import Any

from msgspec import Struct

from monitor.errors import Unavailable
from monitor.settings import MIB, Settings
from monitor.span import Parcel
from monitor.store.database import Database
from monitor.store.transaction import REFUSE_NEWER_FORMAT, Argument, Transaction

MEMORY_SECONDS = 3600  # How long a trace's stored spans are remembered, so that resending them changes nothing.
MOST_CLAIMS = 6  # A trace that was claimed this often with no commit is stored as unreadable.
BEAT_SECONDS = 0.5

_CONSTANTS = {
    # A trace is sealed, and evaluated as it is, at any of these four.
    "MOST_RAW_BYTES": 128 * MIB,
    "MOST_BYTES": 32 * MIB,
    "MOST_SPANS": 10_000,
    "LONGEST_MS": 3600_000,
    # Links wait this long, and up to this size, for an agent span to show up in their trace.
    "LINK_MS": 60_000,
    "MOST_LINK_BYTES": MIB,
    "KEY_BYTES": 300,  # What Redis spends on a trace beyond its parcels.
    "OUTAGE_MS": 2000,  # A longer silence between heartbeats is an outage.
    "BEAT_MS": round(BEAT_SECONDS * 1000),
    "MOST_RECOUNTED": 10_000,  # Traces. Redis does nothing else while it counts them.
    "LEASE_MS": 10_000,
    "MOST_CLAIMS": MOST_CLAIMS,
    "SUSPECT_CLAIMS": MOST_CLAIMS // 2,
}
_SOURCE = "".join(
    [
        REFUSE_NEWER_FORMAT,
        *(f"local {name} = {value}\n" for name, value in _CONSTANTS.items()),
        files(__package__).joinpath("spool.lua").read_text(encoding="utf-8"),
    ]
)
_HEAD = struct.Struct(">BBddddd")
_MEMORY_KEY_BYTES = 180
_BATCH_TRACES, _BATCH_BYTES = 256, 4 * MIB


class Claim(Struct, frozen=True, kw_only=True, gc=False):
    """A trace that is due, as it was when read."""

    trace_id: str
    parcels: bytes
    state: bytes  # What the trace has yielded so far.
    sealed: bool
    idle: bool  # Nothing has come for --idle.
    claims: int  # Times that it was read, as it is, without a commit.
    head: bytes

    @property
    def agent_spans(self) -> int:
        return int(_HEAD.unpack(self.head)[6])

    @property
    def may_wait(self) -> bool:
        """Whether the trace can be put off: it has not been already, and it is at no limit."""
        return self.claims == 1 and not self.sealed


class Backlog(Struct, frozen=True):
    spooled_bytes: int
    overdue_traces: int
    lag_seconds: float


class Spool:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settle_ms, self._idle_ms = round(settings.settle * 1000), round(settings.idle * 1000)
        self.limit_bytes = round(settings.spool_mb * MIB)
        names = ("format", "spool-due", "spool-bytes", "link-bytes", "heartbeat")
        self._keys = [database.key(name) for name in names]
        _, self._due, self._bytes, self._link_bytes, _ = self._keys
        self._spool_prefix, self._memory_prefix = database.key("spool", ""), database.key("memory", "")
        # Filling stops when Redis is full. Draining goes on.
        self._fill = database.redis.register_script(f"#!lua{_SOURCE}")
        self._drain = database.redis.register_script(f"#!lua flags=allow-oom{_SOURCE}")

    async def add(self, parcels: Sequence[Parcel]) -> tuple[list[Parcel], list[Parcel]]:
        """Returns the parcels not kept: those of sealed traces, and links that found no room."""
        arguments: list[Argument] = [self.limit_bytes]
        for parcel in parcels:
            flags = 2 * bool(parcel.agent_records) + parcel.has_root
            arguments += (parcel.trace_id, parcel.data, parcel.raw_bytes, parcel.agent_spans, flags)
        reply = await self._call(self._fill, "add", [parcel.trace_id for parcel in parcels], arguments)
        if reply is None:
            raise Unavailable("spool_full", "the spool is full: add evaluate replicas, or raise --spool-mb")
        return [parcels[index] for index in reply[0]], [parcels[index] for index in reply[1]]

    async def beat(self) -> None:
        """Shows that Redis is reachable. Traces that fall due in an outage wait another --settle after it."""
        await self._call(self._drain, "beat", [], [])

    async def claim(self) -> tuple[list[Claim], bool]:
        """Leases a batch of due traces, and says whether more are due.

        A lease only saves work: `release` and `keep` are what make the commit safe.
        """
        now_ms = await self._database.now() * 1000
        due = [key.decode() for key in await self._database.redis.zrangebyscore(self._due, 0, now_ms, 0, _BATCH_TRACES)]
        if not due:
            return [], False
        now_ms, *claimed = await self._call(self._drain, "claim", due, [_BATCH_BYTES, *due])
        claims = [
            Claim(
                trace_id=trace_id.decode(),
                parcels=spool[_HEAD.size :],
                state=state,
                sealed=bool(sealed),
                idle=now_ms - _HEAD.unpack_from(spool)[3] >= self._idle_ms,
                claims=spool[0],
                head=spool[: _HEAD.size],
            )
            for trace_id, sealed, spool, state in claimed
        ]
        return claims, len(claims) < len(due) or len(due) == _BATCH_TRACES

    async def isolate(self, claims: Sequence[Claim]) -> None:
        """After a batch has killed its worker: each of its traces is tried once more, alone, and then given up."""
        trace_ids = [claim.trace_id for claim in claims]
        await self._call(self._drain, "isolate", trace_ids, [*trace_ids])

    async def recount(self) -> int:
        """Sets the count of spooled bytes right, as is needed once Redis has evicted keys. Returns the correction."""
        return int(await self._call(self._drain, "recount", [], [self._spool_prefix]))

    def release(self, step: Transaction, claims: Sequence[tuple[Claim, bytes]], now: float) -> None:
        """Ends these spools, each with its new state. One that has changed breaks the step, tagged by trace id."""
        for claim, state in claims:
            self._save_state(step, claim, state)
            step.add("DEL", self._spool_prefix + claim.trace_id)
        if claims:
            step.add("ZREM", self._due, *(claim.trace_id for claim, _ in claims))
            step.add("DECRBY", self._bytes, sum(int(_HEAD.unpack(claim.head)[5]) for claim, _ in claims))
            grown = sum(len(new) - (len(claim.state) or -_MEMORY_KEY_BYTES) for claim, new in claims)
            step.add("INCRBY", self._memory_tally(int(now // 60)), grown)
            step.add("EXPIRE", self._memory_tally(int(now // 60)), MEMORY_SECONDS)

    def keep(self, step: Transaction, claim: Claim, state: bytes) -> None:
        """As `release`, for a trace with a run still open: it waits for more spans, or for --idle."""
        self._save_state(step, claim, state)
        _, _, first, last, *_ = _HEAD.unpack(claim.head)
        step.add("SETRANGE", self._spool_prefix + claim.trace_id, 0, b"\0")
        step.add("ZADD", self._due, min(last + self._idle_ms, first + _CONSTANTS["LONGEST_MS"]), claim.trace_id)

    def recheck(self, step: Transaction, claim: Claim, now: float) -> None:
        """Leaves the trace as it is, to be claimed again after --settle. Its count of claims shows that it waited."""
        self._expect_unchanged(step, claim)
        step.add("ZADD", self._due, now * 1000 + self._settle_ms, claim.trace_id)

    def retry(self, step: Transaction, claim: Claim, now: float) -> None:
        """Ends the lease at once, and does not count this claim against the trace."""
        self._expect_unchanged(step, claim)
        step.add("SETRANGE", self._spool_prefix + claim.trace_id, 0, bytes([claim.claims - 1]))
        step.add("ZADD", self._due, int(now * 1000), claim.trace_id)

    async def waiting(self) -> AsyncIterator[tuple[str, bytes]]:
        """The id and parcels of each trace that has agent spans here."""
        async for trace_id, _ in self._database.redis.zscan_iter(self._due):
            if spool := await self._database.redis.get(self._spool_prefix + trace_id.decode()):
                yield trace_id.decode(), spool[_HEAD.size :]

    async def forget(self, trace_ids: Iterable[str]) -> None:
        for trace_id in trace_ids:
            key = self._spool_prefix + trace_id
            while True:
                head, step = await self._database.redis.getrange(key, 0, _HEAD.size - 1), self._database.transaction()
                step.expect("GETRANGE", key, 0, _HEAD.size - 1, reply=head)
                if head and head[1]:
                    step.add("DECRBY", self._bytes, int(_HEAD.unpack(head)[5]))
                step.add("DEL", key)
                step.add("DEL", self._memory_prefix + trace_id)
                step.add("ZREM", self._due, trace_id)
                if not await step.commit():
                    break

    async def backlog(self) -> Backlog:
        now_ms, reads = await self._database.now() * 1000, self._database.redis.pipeline(transaction=False)
        reads.get(self._bytes).zcount(self._due, 0, now_ms).zrange(self._due, 0, 0, withscores=True)
        spooled, overdue, oldest = await reads.execute()
        return Backlog(int(spooled or 0), overdue, max(0, now_ms - oldest[0][1]) / 1000 if oldest else 0)

    async def memory_bytes(self) -> int:
        """What Redis spends on remembering the last hour's spans."""
        minute = int(await self._database.now() // 60)
        tallies = [self._memory_tally(minute - age) for age in range(MEMORY_SECONDS // 60 + 1)]
        return sum(int(tally or 0) for tally in await self._database.redis.mget(tallies))

    async def has_recent_links(self) -> bool:
        """Whether spans with no agent activity came within about the last minute."""
        return bool(await self._database.redis.exists(self._link_bytes))

    def _memory_tally(self, minute: int) -> str:
        return self._database.key("memory-bytes", str(minute))

    def _save_state(self, step: Transaction, claim: Claim, state: bytes) -> None:
        self._expect_unchanged(step, claim)
        step.add("SET", self._memory_prefix + claim.trace_id, state, "EX", MEMORY_SECONDS)

    def _expect_unchanged(self, step: Transaction, claim: Claim) -> None:
        spool_key, state_key = self._spool_prefix + claim.trace_id, self._memory_prefix + claim.trace_id
        step.expect("GETRANGE", spool_key, 1, _HEAD.size - 1, reply=claim.head[1:], tag=claim.trace_id)
        step.expect("GET", state_key, reply=claim.state, tag=claim.trace_id)

    async def _call(self, script: Any, operation: str, trace_ids: list[str], arguments: list[Argument]) -> Any:
        keys = self._keys.copy()
        for trace_id in trace_ids:
            keys += (self._spool_prefix + trace_id, self._memory_prefix + trace_id)
        return await script(keys, [operation, self._settle_ms, self._idle_ms, *arguments])
