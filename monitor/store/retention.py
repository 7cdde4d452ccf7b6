"""Drops runs from Redis: by age, and, while they take more than their bytes, clean ones before flagged ones.

A run that history has yet to copy stays beyond --retention-mb, in the room that the spool is not using. Only when that
is full too is such a run dropped, and counted as lost.
"""

from collections import Counter

from monitor.settings import MIB, Settings
from monitor.store.database import Database
from monitor.store.feed import Feed, WriterPositions
from monitor.store.runs import Runs
from monitor.store.transaction import PROCEDURES, REFUSE_NEWER_FORMAT

REASONS = ("age", "bytes")
UNWRITTEN = "unwritten"  # Counts those of the runs dropped for their bytes that no copy of history had.
GRACE_SECONDS = 30  # A writer that works has copied a run by then, so kept runs that fill Redis lose nothing.
_RECHECK_SECONDS = 60
_ALWAYS = 2**53
_PRELUDE = f"#!lua flags=allow-oom{REFUSE_NEWER_FORMAT}{PROCEDURES}"

# Goes through up to 200 of the oldest runs of a queue. Kept runs are set aside, out of the way of later sweeps.
# ARGV: the queue, how many runs to skip, the latest time of storing and the latest change with which a run may go,
# the bytes above which runs must go, and the position up to which history has them.
# Replies with the number dropped, those of them that history lacks, the number to skip next, and whether to go on.
_SWEEP = f"""{_PRELUDE}
local DROPPED = prefix .. 'feed:dropped'
local name, skip, latest_change = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4])
local excess, dropped, unwritten = (redis.call('GET', BYTES) or 0) - ARGV[5], 0, 0
local last = math.min(skip + 200, redis.call('ZCOUNT', queue(name), '-inf', ARGV[3])) - 1
if last < skip or excess <= 0 then return {{0, 0, skip, 0}} end
for _, id in ipairs(redis.call('ZRANGE', queue(name), skip, last)) do
  if excess <= 0 then break end
  local run = prefix .. 'run:' .. id
  local stored, changed, flagged = unpack(redis.call('HMGET', run, 'stored', 'changed', 'flagged'))
  if not stored then  -- Redis's own eviction took it.
    procedures.DROP_RUN(run, id)
  elseif is_kept(id) then
    redis.call('ZREM', queue(name), id)
    redis.call('HSET', run, 'flagged', name == 'flagged' and 1 or flagged or 0)
    redis.call('ZADD', queue('held'), whole(microseconds() + {_RECHECK_SECONDS}e6), id)
  elseif name == 'clean' and flagged == '1' then  -- By a verdict.
    redis.call('ZREM', queue(name), id)
    redis.call('ZADD', queue('flagged'), stored, id)
  elseif tonumber(changed) > latest_change then
    skip = skip + 1
  else
    excess, dropped = excess - procedures.DROP_RUN(run, id), dropped + 1
    if tonumber(changed) > tonumber(ARGV[6]) then unwritten = unwritten + 1 end
    if tonumber(stored) > tonumber(redis.call('GET', DROPPED) or 0) then redis.call('SET', DROPPED, stored) end
  end
end
return {{dropped, unwritten, skip, 1}}
"""

# Returns up to 200 of the runs that were set aside to their queues, when their time has come. Replies with how many.
_RECHECK = f"""{_PRELUDE}
local due = redis.call('ZRANGE', queue('held'), 0, whole(microseconds()), 'BYSCORE', 'LIMIT', 0, 200)
for _, id in ipairs(due) do
  local stored, flagged = unpack(redis.call('HMGET', prefix .. 'run:' .. id, 'stored', 'flagged'))
  redis.call('ZREM', queue('held'), id)
  redis.call('ZADD', queue(flagged == '1' and 'flagged' or 'clean'), stored or 0, id)
end
return #due
"""


class Retention:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings, self._runs = database, settings, Runs(database)
        self._keys = [database.key("format")]
        self._sweep, self._recheck = database.redis.register_script(_SWEEP), database.redis.register_script(_RECHECK)

    async def sweep(self, reserved_bytes: int = 0, spooled_bytes: int = 0) -> Counter[str]:
        """How many runs were dropped, by reason. `reserved_bytes` may take up half of the cap."""
        while await self._recheck(self._keys):
            pass
        now, dropped = await self._database.now(), Counter[str]()
        written = await Feed(self._database).progress() or WriterPositions(_ALWAYS, _ALWAYS)
        whole = int(self._settings.retention_mb * MIB)
        cap = max(whole - reserved_bytes, whole // 2)
        hard_cap = cap + max(0, int(self._settings.spool_mb * MIB) - spooled_bytes)
        expired, overdue = (int((now - age) * 1e6) for age in (self._settings.retention_days * 86400, GRACE_SECONDS))
        for reason, stored_by, changed_by, above, safe in (
            ("age", expired, _ALWAYS, -1, _ALWAYS),
            # First what every copy of history has, then what one has, and last what none has.
            ("bytes", written.everywhere, written.everywhere, cap, _ALWAYS),
            ("bytes", written.somewhere, written.somewhere, hard_cap, _ALWAYS),
            ("bytes", overdue, overdue, hard_cap, written.somewhere),
        ):
            for queue in ("clean", "flagged"):
                skip, more = 0, True
                while more:
                    arguments = [queue, skip, stored_by, changed_by, above, safe]
                    count, unwritten, skip, more = await self._sweep(self._keys, arguments)
                    dropped.update({reason: count, UNWRITTEN: unwritten})
        return +dropped
