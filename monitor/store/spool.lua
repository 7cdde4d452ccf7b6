-- The spool's operations. ARGV[1] picks one; times are milliseconds of Redis's clock.
-- KEYS: format, due, bytes, link bytes, heartbeat, then a spool key and a memory key for each trace.
local due, bytes, link_bytes, heartbeat = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local settle, idle = tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A spool is a head followed by parcels. The head: claims without a commit, state, when the first and the
-- last parcel came, raw bytes, spooled bytes, agent spans.
local HEAD, HEAD_BYTES = '>BBddddd', 42
local LINKS, OPEN, ROOTED = 0, 1, 2

-- A long trace is due at once, whether or not it is quiet: the evaluator stores what is over, and compacts the rest.
local function is_long(first, raw, size, spans)
  return raw >= LONG_RAW_BYTES or size >= MOST_BYTES or spans >= MOST_SPANS or now - first >= LONG_MS
end

-- Spans go on arriving meanwhile. This much means that no evaluator is keeping up, and the sender must wait.
local function is_full(raw, size, spans)
  return raw >= 2 * MOST_RAW_BYTES or size >= 2 * MOST_BYTES or spans >= 3 * MOST_SPANS
end

-- ARGV[4] is the cap; then for each trace: id, parcel, raw bytes, agent spans, 2 * is active + has root.
-- Returns false when full, else the indexes of the parcels of full traces, and of the links left out.
local function add()
  local cap, added, linked, refused, left_out = tonumber(ARGV[4]), 0, 0, {}, {}
  local used = tonumber(redis.call('GET', bytes) or 0)
  if used >= cap then return false end
  local room_for_links = tonumber(redis.call('GET', link_bytes) or 0) < cap / 4
  local link_ms = math.max(LINK_MS, 2 * settle)
  for index = 0, (#ARGV - 4) / 5 - 1 do
    local key, at = KEYS[6 + 2 * index], 5 + 5 * index
    local parcel, flags = ARGV[at + 1], tonumber(ARGV[at + 4])
    local active, has_root = flags >= 2, flags % 2 == 1
    local head = redis.call('GETRANGE', key, 0, HEAD_BYTES - 1)
    local claims, state, first, last, raw, size, spans = 0, LINKS, now, now, 0, 0, 0
    if head ~= '' then claims, state, first, last, raw, size, spans = struct.unpack(HEAD, head) end
    local was_links = state == LINKS
    if was_links then
      -- While it holds only links, `spans` notes whether one of them is a root.
      has_root, first, spans = has_root or spans > 0, now, 0
      if size > MOST_LINK_BYTES then head, raw, size = '', 0, 0 end
    end
    -- An evaluator that is compacting the trace keeps its lease: parcels that are appended do not undo its work.
    local is_compacting = claims > 0 and not was_links and is_long(first, raw, size, spans)
    if not was_links and is_full(raw, size, spans) then
      refused[#refused + 1] = index
      if not is_compacting then redis.call('ZADD', due, 'LT', now, ARGV[at]) end
    elseif was_links and not active and not room_for_links then
      left_out[#left_out + 1] = index
    else
      local growth = #parcel + (head == '' and KEY_BYTES or 0)
      raw, size, spans = raw + ARGV[at + 2], size + growth, spans + ARGV[at + 3]
      if was_links and not active then
        spans, linked = has_root and 1 or 0, linked + growth
      else
        added = added + (was_links and size or growth)
        -- With a memory, these may be late or resent spans, which need not wait for a root.
        local rooted = has_root or state == ROOTED or (was_links and redis.call('EXISTS', KEYS[7 + 2 * index]) == 1)
        state = rooted and ROOTED or OPEN
        -- Open runs could fill the spool while none is due. So once it is half full, a smaller one counts as long.
        if not rooted and used > cap / 2 and raw >= CROWDED_RAW_BYTES then raw = math.max(raw, LONG_RAW_BYTES) end
        local at_latest = is_long(first, raw, size, spans) and now or first + LONG_MS
        local when = math.min(now + (rooted and settle or idle), at_latest)
        if not is_compacting then
          -- Links never put off a run that could close, and nothing puts off a long trace.
          if (rooted and not active) or at_latest == now then redis.call('ZADD', due, 'LT', when, ARGV[at])
          else redis.call('ZADD', due, when, ARGV[at]) end
        end
      end
      local new_head = struct.pack(HEAD, is_compacting and claims or 0, state, first, now, raw, size, spans)
      if head == '' then
        if state == LINKS then redis.call('SET', key, new_head .. parcel, 'PX', link_ms)
        else redis.call('SET', key, new_head .. parcel) end
      else
        redis.call('SETRANGE', key, 0, new_head)
        redis.call('APPEND', key, parcel)
        if state == LINKS then redis.call('PEXPIRE', key, link_ms) elseif was_links then redis.call('PERSIST', key) end
      end
    end
  end
  if added > 0 then redis.call('INCRBY', bytes, added) end
  if linked > 0 and redis.call('INCRBY', link_bytes, linked) == linked then redis.call('PEXPIRE', link_bytes, link_ms) end
  return {refused, left_out}
end

-- A break between heartbeats means that Redis or every evaluator was away, and that senders may still be retrying.
-- So each outage holds back the traces that fell due after it began, until Redis has been up for `settle` in all.
-- No outage renews the hold of an earlier one, so a Redis that pauses often only delays evaluation.
-- Returns the latest due time that may close.
local function beat()
  local stored = redis.call('GET', heartbeat)
  local last, outages = unpack(stored and cmsgpack.unpack(stored) or {0, {}})
  local was_away, holding = now - last > OUTAGE_MS, {}
  local uptime = was_away and BEAT_MS or math.max(0, now - last)
  for _, outage in ipairs(outages) do
    local began, left = outage[1], outage[2] - uptime
    if left > 0 then holding[#holding + 1] = {began, left} end
  end
  if was_away and settle > 0 then holding[#holding + 1] = {last, settle} end
  redis.call('SET', heartbeat, cmsgpack.pack({now, holding}))
  return holding[1] and math.min(holding[1][1], now) or now
end

-- ARGV[4] is the batch's raw bytes; then trace ids. Returns the time, then each one's id, whether it is long, whether
-- it is idle, its head, its spool's length, and its state. Parcels are read apart, as Lua hashes every byte of a string.
local function claim()
  local room, claimed, latest = tonumber(ARGV[4]), {now}, beat()
  for index = 0, #ARGV - 5 do
    local id, key = ARGV[5 + index], KEYS[6 + 2 * index]
    if tonumber(redis.call('ZSCORE', due, id) or now + 1) <= latest then
      local head = redis.call('GETRANGE', key, 0, HEAD_BYTES - 1)
      if head == '' then -- Redis has evicted it.
        redis.call('ZREM', due, id)
      else
        local claims, _, first, last, raw, size, spans = struct.unpack(HEAD, head)
        -- A trace that may have crashed an evaluator goes alone, so that it takes no other down with it.
        local weight = claims >= SUSPECT_CLAIMS and math.huge or raw
        if weight > room and #claimed > 1 then break end
        room = room - weight
        redis.call('ZADD', due, now + math.min(LEASE_MS + raw / 1000, LONGEST_LEASE_MS), id)
        local count = string.char(math.min(claims + 1, 255))
        local length = redis.call('SETRANGE', key, 0, count)
        local memory = redis.call('GET', KEYS[7 + 2 * index]) or ''
        local long = is_long(first, raw, size, spans) and 1 or 0
        -- A full trace is quiet because its spans are refused, not because its agent has stopped.
        local is_idle = now - last >= idle and not is_full(raw, size, spans) and 1 or 0
        claimed[#claimed + 1] = {id, long, is_idle, count .. head:sub(2), length, memory}
      end
    end
  end
  return claimed
end

-- ARGV[4] onwards are trace ids. Leaves each with one claim to go at most, and ends its lease.
local function isolate()
  for index = 0, #ARGV - 4 do
    local key = KEYS[6 + 2 * index]
    local claims = string.byte(redis.call('GETRANGE', key, 0, 0))
    -- No claims: it has been committed, or has new spans, since it was read.
    if claims and claims > 0 then
      redis.call('SETRANGE', key, 0, string.char(math.max(claims, MOST_CLAIMS - 1)))
      redis.call('ZADD', due, 'XX', now, ARGV[4 + index])
    end
  end
end

-- ARGV[4] is the prefix of the spool keys, which share the slot of KEYS. Returns how far the count was moved.
-- A large spool is left for later: if its count is too high, senders are refused and it soon becomes small.
local function recount()
  if redis.call('ZCARD', due) > MOST_RECOUNTED then return 0 end
  local total = 0
  for _, id in ipairs(redis.call('ZRANGE', due, 0, -1)) do
    local head = redis.call('GETRANGE', ARGV[4] .. id, 0, HEAD_BYTES - 1)
    if head ~= '' then
      local _, state, _, _, _, size = struct.unpack(HEAD, head)
      if state ~= LINKS then total = total + size end
    end
  end
  local correction = total - tonumber(redis.call('GET', bytes) or 0)
  if correction ~= 0 then redis.call('INCRBY', bytes, correction) end
  return correction
end

return ({add = add, beat = beat, claim = claim, isolate = isolate, recount = recount})[ARGV[1]]()
