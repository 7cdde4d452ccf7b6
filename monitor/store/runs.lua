-- The operations on a run's hash that must keep the feed and the count of bytes in step with it.
-- KEYS[1] is the namespace's `format` key. The other keys are derived from it, and so share its cluster slot.
local prefix = KEYS[1]:sub(1, -#'format' - 1)
local FEED, HEAD, BYTES = prefix .. 'feed', prefix .. 'feed:head', prefix .. 'stored-bytes'
local PINS, QUEUES = prefix .. 'pins', {'clean', 'flagged', 'held'}
-- Roughly what Redis spends beyond the values: on a run's hash and its two sorted-set entries, and on a later field.
local RUN_BYTES, FIELD_BYTES, ROUNDING = 750, 80, 1.1

local function whole(number) return string.format('%.0f', number) end
local function queue(name) return prefix .. 'retention:' .. name end
local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- A position in the feed is Redis's time in microseconds, raised where needed so that positions only ever grow.
local head
local function next_position()
  head = head and head + 1 or math.max(microseconds(), (redis.call('GET', HEAD) or 0) + 1)
  local position = whole(head)
  redis.call('SET', HEAD, position)
  return position
end

local function write(run, id, growth, ...)
  local position = next_position()
  redis.call('HSET', run, 'changed', position, ...)
  redis.call('HINCRBY', run, 'bytes', whole(growth))
  redis.call('INCRBY', BYTES, whole(growth))
  redis.call('ZADD', FEED, position, id)
end

local procedures = {}

function procedures.STORE_RUN(run, id, queue_name, stored, record)
  write(run, id, RUN_BYTES + #record * ROUNDING, 'stored', stored, 'record', record)
  redis.call('ZADD', queue(queue_name), stored, id)
end

-- Takes fields and values, or none to announce a change that another command made.
function procedures.AMEND_RUN(run, id, ...)
  if redis.call('EXISTS', run) == 0 then return end
  local fields, growth = {...}, 0
  for at = 1, #fields, 2 do
    local before = redis.call('HSTRLEN', run, fields[at])
    growth = growth + (#fields[at + 1] - before) * ROUNDING + (before == 0 and FIELD_BYTES or 0)
  end
  write(run, id, math.max(growth, 0), ...)
end

-- Returns the bytes that it freed.
function procedures.DROP_RUN(run, id)
  local bytes = tonumber(redis.call('HGET', run, 'bytes') or 0)
  redis.call('DEL', run)
  redis.call('ZREM', FEED, id)
  redis.call('ZREMRANGEBYLEX', PINS, '[' .. id .. ' ', '(' .. id .. '!')
  for _, name in ipairs(QUEUES) do redis.call('ZREM', queue(name), id) end
  if redis.call('DECRBY', BYTES, whole(bytes)) <= 0 then redis.call('DEL', BYTES) end
  return bytes
end

-- Adds a member to a sorted set at the feed's next position.
function procedures.APPEND(key, member)
  redis.call('ZADD', key, next_position(), member)
end

-- Replaces the first `length` bytes of a spool, and keeps the parcels after them. spool.lua describes the head.
function procedures.COMPACT_SPOOL(key, length, parcel, first, raw_change, size_change, spans_change)
  local HEAD = '>BBddddd'
  local _, state, _, last, raw, size, spans = struct.unpack(HEAD, redis.call('GETRANGE', key, 0, struct.size(HEAD)))
  local new_head = struct.pack(HEAD, 0, state, first, last, raw + raw_change, size + size_change, spans + spans_change)
  redis.call('SET', key, new_head .. parcel .. redis.call('GETRANGE', key, length, -1))
end

-- Whether a pin or a hold keeps the run. A hold is a time to wait for, or the key of a list that must name the run.
local function is_kept(id)
  if redis.call('ZLEXCOUNT', PINS, '[' .. id .. ' ', '(' .. id .. '!') > 0 then return true end
  local run = prefix .. 'run:' .. id
  for _, field in ipairs(redis.call('HKEYS', run)) do
    if field:sub(1, #'hold:') == 'hold:' then
      local hold = redis.call('HGET', run, field)
      if tonumber(hold) then
        if tonumber(hold) * 1e6 > microseconds() then return true end
      elseif redis.call('LPOS', hold, id) then
        return true
      end
    end
  end
  return false
end
