"""Where spans wait, by trace, until their run is over. `spool.lua` holds the part that runs in Redis."""

import struct
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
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
LOOP = "loop-"  # Begins the id of a spool that gathers a loop's traces, where others have their trace's id.

# A trace's open runs are cut short if, once compacted, they reach one of these.
MOST_RAW_BYTES, MOST_BYTES, MOST_SPANS, MOST_SECONDS = 128 * MIB, 32 * MIB, 10_000, 6 * 3600
PIECE_BYTES = 4 * MIB  # A spool is read in pieces, since each reply must arrive within the connection's timeout.

_CONSTANTS = {
    "MOST_RAW_BYTES": MOST_RAW_BYTES,
    "MOST_BYTES": MOST_BYTES,
    "MOST_SPANS": MOST_SPANS,
    # A trace is compacted at the last two, and at these, which count from its last compaction.
    "LONG_RAW_BYTES": 64 * MIB,
    "LONG_MS": 3600_000,
    "CROWDED_RAW_BYTES": 8 * MIB,  # In place of LONG_RAW_BYTES, while the spool is over half full.
    # Links wait this long, and up to this size, for an agent span to show up in their trace.
    "LINK_MS": 60_000,
    "MOST_LINK_BYTES": MIB,
    "KEY_BYTES": 300,  # What Redis spends on a trace beyond its parcels.
    "OUTAGE_MS": 2000,  # A longer silence between heartbeats is an outage.
    "BEAT_MS": round(BEAT_SECONDS * 1000),
    "MOST_RECOUNTED": 10_000,  # Traces. Redis does nothing else while it counts them.
    "LEASE_MS": 10_000,  # And a second for each MB.
    "LONGEST_LEASE_MS": 40_000,  # If its evaluator dies, a full trace refuses spans until the lease ends.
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


class Claim(Struct, frozen=True, gc=False):
    """A trace that is due, as it was when leased. `Spool.read` gives its parcels."""

    trace_id: str
    length: int  # Of its spool, in bytes.
    state: bytes  # What the trace has yielded so far.
    long: bool  # It is due because of its size or age, so its agent may still be sending.
    old: bool  # Because of its age.
    idle: bool  # Nothing has come for --idle.
    claims: int  # Times that it was read, as it is, without a commit.
    head: bytes

    @property
    def agent_spans(self) -> int:
        return int(_HEAD.unpack(self.head)[6])

    @property
    def is_loop(self) -> bool:
        return self.trace_id.startswith(LOOP)

    @property
    def may_wait(self) -> bool:
        """Whether the trace can be put off: it has not been already, and it is at no limit."""
        return self.claims == 1 and not self.long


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
        self._note_prefix = database.key("spool-note", "")
        # Filling stops when Redis is full. Draining goes on.
        self._fill = database.redis.register_script(f"#!lua{_SOURCE}")
        self._drain = database.redis.register_script(f"#!lua flags=allow-oom{_SOURCE}")

    async def add(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        """Returns the parcels of links that found no room. If one trace is refused, the others are still kept."""
        reply = await self._add(self._fill, parcels, self.limit_bytes)
        if reply is None:
            raise Unavailable("spool_full", "the spool is full: add evaluate replicas, or raise --spool-mb")
        if reply[0]:
            raise Unavailable("spool_full", "one trace is growing faster than it is evaluated: add evaluate replicas")
        return [parcels[index] for index in reply[1]]

    async def copy(self, moves: Sequence[tuple[Claim, str]]) -> set[str]:
        """Adds each claim's parcels to the spool of a loop. Returns the ids of the traces that must be tried again.

        The claims are to be released next, so this goes on when Redis is full. If it is repeated, they are duplicates.
        """
        read = await self.read([claim for claim, _ in moves])
        parcels = {
            claim.trace_id: Parcel(loop, data, int(_HEAD.unpack(claim.head)[4]), claim.agent_spans, 1, has_root=True)
            for claim, loop in moves
            if (data := read.get(claim.trace_id))
        }
        refused, _ = await self._add(self._drain, list(parcels.values()), 2**53)
        copied = {trace_id for index, trace_id in enumerate(parcels) if index not in refused}
        return {claim.trace_id for claim, _ in moves} - copied

    async def notes(self, keys: Sequence[str]) -> dict[str, str]:
        values = await self._database.redis.mget([self._note_prefix + key for key in keys]) if keys else []
        return {key: value.decode() for key, value in zip(keys, values, strict=True) if value}

    def leave_notes(self, step: Transaction, notes: Mapping[str, str]) -> None:
        """For traces that are still to be evaluated. A note lasts as long as one of them can wait."""
        for key, note in notes.items():
            step.add("SET", self._note_prefix + key, note, "PX", self._idle_ms + 3 * self._settle_ms + 60_000)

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
                length=length,
                state=state,
                long=bool(long),
                old=now_ms - _HEAD.unpack(head)[2] >= _CONSTANTS["LONG_MS"],
                idle=bool(idle),
                claims=head[0],
                head=head,
            )
            for trace_id, long, idle, head, length, state in claimed
        ]
        return claims, len(claims) < len(due) or len(due) == _BATCH_TRACES

    async def read(self, claims: Sequence[Claim]) -> dict[str, bytes]:
        """The claimed parcels, by trace id. A spool that has been compacted or ended since its claim is left out."""
        small = [claim.trace_id for claim in claims if claim.length <= PIECE_BYTES]
        values = await self._database.redis.mget([self._spool_prefix + key for key in small]) if small else []
        spools, read = dict(zip(small, values, strict=True)), {}
        for claim in claims:
            spool = spools[claim.trace_id] if claim.trace_id in spools else await self._read_in_pieces(claim)
            # Until then, a spool only grows, and keeps the time of its first parcel.
            if spool and spool[2:10] == claim.head[2:10] and len(spool) >= claim.length:
                read[claim.trace_id] = spool[_HEAD.size : claim.length]
        return read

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
        step.add("ZADD", self._due, min(last + self._idle_ms, first + _CONSTANTS["LONG_MS"]), claim.trace_id)

    def compact(self, step: Transaction, claim: Claim, state: bytes, rest: Parcel, now: float) -> None:
        """Puts `rest` in place of the claimed parcels. Any that have come since are kept, and break nothing."""
        key, state_key = self._spool_prefix + claim.trace_id, self._memory_prefix + claim.trace_id
        _, _, first, _, raw, _, spans = _HEAD.unpack(claim.head)
        # Each compaction moves the time of the first parcel, so an equal time means that the same parcels lead.
        step.expect("GETRANGE", key, 2, 9, reply=claim.head[2:10], tag=claim.trace_id)
        step.expect("GET", state_key, reply=claim.state, tag=claim.trace_id)
        step.add("SET", state_key, state, "EX", 2 * MEMORY_SECONDS)  # The next compaction may be an hour away.
        growth = _HEAD.size + len(rest.data) - claim.length
        # It counts as one batch at most: enough to be claimed alone, and far from being long again.
        changes = min(rest.raw_bytes, _BATCH_BYTES) - raw, growth, rest.agent_spans - spans
        step.add("COMPACT_SPOOL", key, claim.length, rest.data, max(int(now * 1000), first + 1), *changes)
        step.add("INCRBY", self._bytes, growth)
        step.add("ZADD", self._due, now * 1000 + self._settle_ms, claim.trace_id)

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

    async def _read_in_pieces(self, claim: Claim) -> bytes:
        """The head is read last, so that it shows a change made between two pieces."""
        redis, key, pieces = self._database.redis, self._spool_prefix + claim.trace_id, []
        for start in range(_HEAD.size, claim.length, PIECE_BYTES):
            pieces.append(await redis.getrange(key, start, min(start + PIECE_BYTES, claim.length) - 1))
        return b"".join([await redis.getrange(key, 0, _HEAD.size - 1), *pieces])

    def _memory_tally(self, minute: int) -> str:
        return self._database.key("memory-bytes", str(minute))

    def _save_state(self, step: Transaction, claim: Claim, state: bytes) -> None:
        self._expect_unchanged(step, claim)
        step.add("SET", self._memory_prefix + claim.trace_id, state, "EX", MEMORY_SECONDS)

    def _expect_unchanged(self, step: Transaction, claim: Claim) -> None:
        spool_key, state_key = self._spool_prefix + claim.trace_id, self._memory_prefix + claim.trace_id
        step.expect("GETRANGE", spool_key, 1, _HEAD.size - 1, reply=claim.head[1:], tag=claim.trace_id)
        step.expect("GET", state_key, reply=claim.state, tag=claim.trace_id)

    async def _add(self, script: Any, parcels: Sequence[Parcel], limit_bytes: int) -> Any:
        arguments: list[Argument] = [limit_bytes]
        for parcel in parcels:
            flags = 2 * bool(parcel.agent_records) + parcel.has_root
            arguments += (parcel.trace_id, parcel.data, parcel.raw_bytes, parcel.agent_spans, flags)
        return await self._call(script, "add", [parcel.trace_id for parcel in parcels], arguments)

    async def _call(self, script: Any, operation: str, trace_ids: list[str], arguments: list[Argument]) -> Any:
        keys = self._keys.copy()
        for trace_id in trace_ids:
            keys += (self._spool_prefix + trace_id, self._memory_prefix + trace_id)
        return await script(keys, [operation, self._settle_ms, self._idle_ms, *arguments])
