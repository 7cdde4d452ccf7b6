"""The judge's hard cap. Each call reserves its largest possible cost from what the last hour has left.

After the call, the reservation is replaced by the real bill.
"""

from monitor.settings import Settings
from monitor.store.database import Database, digest
from monitor.store.transaction import REFUSE_NEWER_FORMAT
from monitor.trajectory import Record

_KEEP_SECONDS = 7200
_FIRST_CALL_SECONDS = 10

# KEYS: format, tokens by minute, dollars by minute, the model's corrections (below), the first call's lock.
# ARGV: the minute, then the estimate and the cap in tokens, then in dollars.
# An estimate can be too low, and a model under an alias has no list price. So a model's first call goes alone, and
# later reservations follow the bills: fields 1 and 2 hold bill / estimate for each unit, and `price` dollars a token.
_RESERVE = f"""#!lua flags=allow-oom{REFUSE_NEWER_FORMAT}
local minute, held = tonumber(ARGV[1]), {{}}
for unit = 1, 2 do
  local amount, cap, used = tonumber(ARGV[2 * unit]), tonumber(ARGV[2 * unit + 1]), 0
  local spent = redis.call('HGETALL', KEYS[unit + 1])
  for at = 1, #spent, 2 do
    if tonumber(spent[at]) < minute - 60 then redis.call('HDEL', KEYS[unit + 1], spent[at])
    else used = used + tonumber(spent[at + 1]) end
  end
  amount = amount * tonumber(redis.call('HGET', KEYS[4], unit) or 1)
  if unit == 2 and amount == 0 then amount = held[1] * tonumber(redis.call('HGET', KEYS[4], 'price') or 0) end
  if amount > 0 and (cap == 0 or used + math.min(cap, amount) > cap + 1e-9) then return nil end
  held[unit] = string.format('%.9f', math.min(cap, amount))
end
if redis.call('EXISTS', KEYS[4]) == 0 and not redis.call('SET', KEYS[5], 1, 'NX', 'EX', {_FIRST_CALL_SECONDS}) then
  return nil
end
for unit = 1, 2 do
  redis.call('HINCRBYFLOAT', KEYS[unit + 1], minute, held[unit])
  redis.call('EXPIRE', KEYS[unit + 1], {_KEEP_SECONDS})
end
return held
"""

# ARGV: the minute, then what was held, estimated and billed in tokens, then in dollars.
_SETTLE = f"""#!lua flags=allow-oom{REFUSE_NEWER_FORMAT}
local function learn(field, seen)  -- A correction rises at once, and falls by 1% a call.
  local known = 0.99 * tonumber(redis.call('HGET', KEYS[4], field) or 0)
  redis.call('HSET', KEYS[4], field, string.format('%.15f', math.max(seen, known)))
  redis.call('EXPIRE', KEYS[4], 86400)
end
for unit = 1, 2 do
  local held, estimate, billed = tonumber(ARGV[3 * unit - 1]), tonumber(ARGV[3 * unit]), tonumber(ARGV[3 * unit + 1])
  local spent = math.max(0, tonumber(redis.call('HGET', KEYS[unit + 1], ARGV[1]) or 0) - held) + billed
  redis.call('HSET', KEYS[unit + 1], ARGV[1], string.format('%.9f', spent))
  redis.call('EXPIRE', KEYS[unit + 1], {_KEEP_SECONDS})
  if billed > 0 and estimate > 0 then learn(unit, math.max(1, billed / estimate)) end
end
if tonumber(ARGV[4]) > 0 and tonumber(ARGV[7]) > 0 then learn('price', ARGV[7] / ARGV[4]) end
redis.call('DEL', KEYS[5])
"""


class Amount(Record):
    tokens: float
    dollars: float


class BudgetReservation(Record):
    minute: int
    estimate: Amount
    held: Amount


class BudgetState(Record):
    """Over the last hour, with what calls in flight have reserved."""

    tokens_used: int
    tokens_per_hour: int
    dollars_used: float
    dollars_per_hour: float


class Budget:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, model = database, digest(settings.judge_model)
        self.cap = Amount(settings.judge_tokens_per_hour, settings.judge_dollars_per_hour)
        names = [("tokens",), ("dollars",), ("overrun", model), ("first-call", model)]
        self._keys = [database.key("format"), *(database.key("budget", *name) for name in names)]
        self._reserve, self._settle = map(database.redis.register_script, (_RESERVE, _SETTLE))

    async def reserve(self, most: Amount, now: float) -> BudgetReservation | None:
        """None if the last hour has no room. A reservation that is never settled stays spent."""
        minute = int(now // 60)
        held = await self._reserve(self._keys, [minute, most.tokens, self.cap.tokens, most.dollars, self.cap.dollars])
        return BudgetReservation(minute, most, Amount(*map(float, held))) if held else None

    async def renew_first_call(self) -> None:
        """Others wait for as long as a model's first call lasts, but not for a worker that has died."""
        await self._database.redis.expire(self._keys[4], _FIRST_CALL_SECONDS)

    async def settle(self, reservation: BudgetReservation, billed: Amount | None) -> None:
        """With no bill, as after a timeout, all that was held stays spent."""
        estimate, billed = (reservation.estimate, billed) if billed else (Amount(0, 0), reservation.held)
        tokens = reservation.held.tokens, estimate.tokens, billed.tokens
        await self._settle(
            self._keys, [reservation.minute, *tokens, reservation.held.dollars, estimate.dollars, billed.dollars]
        )

    async def state(self) -> BudgetState:
        reads = self._database.redis.pipeline(transaction=False)
        *units, (now, _) = await reads.hgetall(self._keys[1]).hgetall(self._keys[2]).time().execute()
        tokens, dollars = (sum(float(v) for at, v in spent.items() if int(at) >= now // 60 - 60) for spent in units)
        return BudgetState(round(tokens), int(self.cap.tokens), dollars, self.cap.dollars)
