"""Conversations' memories in Redis: one field of a hash each, with a sorted set that orders them by last use.

A memory that expires, or that the cap pushes out, leaves the count of the user's messages behind for a while.
Without it, a later turn with a trimmed history would pass for the start of a conversation.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b

import msgspec
import zstandard

from monitor import zstd
from monitor.rebuild import memory
from monitor.rebuild.memory import Memory, Turn
from monitor.settings import MIB, Settings
from monitor.store.database import Database
from monitor.store.transaction import REFUSE_NEWER_FORMAT, Transaction
from monitor.trajectory import Trajectory

KEPT_SECONDS = 86400  # After a conversation's last turn.
_SHARE_OF_RETENTION = 1 / 8  # For memories. The counts that they leave may take a quarter as much again.
_ENTRY_BYTES = 200  # What Redis spends on a field and its place in a sorted set, beyond the value.
_COUNT = struct.Struct(">H")  # Begins each value. The compressed turns follow.

_decode = msgspec.json.Decoder(Memory).decode
_compress = zstandard.ZstdCompressor(level=1).compress

# KEYS: format, memories, the live ones by last use, the dropped ones by last use, the bytes of the live ones.
# ARGV: the oldest use and the most bytes for live ones, then the oldest use and the largest number for dropped ones.
# Replies with whether there is more to do.
_SWEEP = f"""#!lua flags=allow-oom{REFUSE_NEWER_FORMAT}
local memories, live, dropped, bytes = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
for _ = 1, 500 do
  local key, used = unpack(redis.call('ZRANGE', live, 0, 0, 'WITHSCORES'))
  if not key then redis.call('DEL', bytes) end
  if key and (tonumber(used) < tonumber(ARGV[1]) or tonumber(redis.call('GET', bytes) or 0) > tonumber(ARGV[2])) then
    local value = redis.call('HGET', memories, key) or ''
    redis.call('HSET', memories, key, value:sub(1, {_COUNT.size}))
    redis.call('DECRBY', bytes, #value + {_ENTRY_BYTES})
    redis.call('ZREM', live, key)
    redis.call('ZADD', dropped, used, key)
  else
    key, used = unpack(redis.call('ZRANGE', dropped, 0, 0, 'WITHSCORES'))
    if not key or (tonumber(used) >= tonumber(ARGV[3]) and redis.call('ZCARD', dropped) <= tonumber(ARGV[4])) then
      return 0
    end
    redis.call('HDEL', memories, key)
    redis.call('ZREM', dropped, key)
  end
end
return 1
"""


class MemoryUpdate(msgspec.Struct, frozen=True, gc=False):
    """One conversation's stored memory, as it was read and as it is to be."""

    before: bytes
    after: bytes


def storage_key(run: Trajectory, secret: bytes) -> str | None:
    """Of the run's conversation, if it has one. A keyed hash, since an id may be an address or a phone number."""
    conversation = memory.memory_key(run)
    return blake2b(msgspec.json.encode(conversation), key=secret, digest_size=12).hexdigest() if conversation else None


def encode(turns: Memory) -> bytes:
    count = min(memory.total_user_messages(turns), 2**16 - 1)
    return _COUNT.pack(count) + _compress(msgspec.json.encode(turns)) if turns else b""


def decode(value: bytes) -> Memory:
    if len(value) > _COUNT.size:
        return _decode(zstd.decompress(value[_COUNT.size :]))
    return memory.expired(*_COUNT.unpack(value)) if value else ()


class Memories:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._memories = database.key("conversation-memory")
        self._live, self._dropped, self._bytes = (f"{self._memories}:{name}" for name in ("live", "dropped", "bytes"))

    async def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Each one's stored value, which is empty if there is none."""
        keys = list(keys)
        values = await self._database.redis.hmget(self._memories, keys) if keys else []
        return {key: value or b"" for key, value in zip(keys, values, strict=True)}

    def write(self, step: Transaction, changes: Mapping[str, MemoryUpdate], now: float) -> None:
        """A memory that has changed since it was read breaks the step, with its key as the tag."""
        if not (changes := {key: change for key, change in changes.items() if change.after}):
            return
        for key, change in changes.items():
            step.expect("HGET", self._memories, key, reply=change.before or None, tag=key)
        if not (changes := {key: change for key, change in changes.items() if change.after != change.before}):
            return
        step.add("HSET", self._memories, *(part for key, change in changes.items() for part in (key, change.after)))
        step.add("ZADD", self._live, *(part for key in changes for part in (int(now), key)))
        if revived := [key for key, change in changes.items() if change.before]:
            step.add("ZREM", self._dropped, *revived)
        step.add("INCRBY", self._bytes, sum(_cost(change.after) - _cost(change.before) for change in changes.values()))

    async def sweep(self, settings: Settings) -> int:
        """Drops memories that are too old or too many. Returns the bytes that the rest take."""
        redis, now = self._database.redis, await self._database.now()
        most_bytes, retained = settings.retention_mb * MIB * _SHARE_OF_RETENTION, settings.retention_days * 86400
        keys = [self._database.key("format"), self._memories, self._live, self._dropped, self._bytes]
        limits = [now - min(KEPT_SECONDS, retained), most_bytes, now - retained, most_bytes / 4 / _ENTRY_BYTES]
        while await redis.register_script(_SWEEP)(keys, limits):
            pass
        live_bytes, dropped = await redis.pipeline(transaction=False).get(self._bytes).zcard(self._dropped).execute()
        return int(live_bytes or 0) + int(dropped) * _ENTRY_BYTES

    async def forget(self, is_theirs: Callable[[Turn], bool]) -> None:
        """Deletes each memory that has such a turn. Its other turns may quote that one."""
        async for name, value in self._database.redis.hscan_iter(self._memories, count=500):
            key = name.decode()
            while any(map(is_theirs, decode(value))):
                step = self._database.transaction()
                step.expect("HGET", self._memories, key, reply=value)
                step.add("HDEL", self._memories, key)
                step.add("ZREM", self._live, key)
                step.add("DECRBY", self._bytes, _cost(value))
                value = (await self.read([key]))[key] if await step.commit() else b""


def _cost(value: bytes) -> int:
    """What a value adds to the bytes of live memories."""
    return len(value) + _ENTRY_BYTES if len(value) > _COUNT.size else 0
