-- Sends the request that _load.py describes, and counts only replies that hold the expected text and a pending id.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int clock, moment *now);")
local moment, MONOTONIC = ffi.new("moment"), 1

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

local worker, expect, head, tail, prefix, connections, began
local values, pending, sent = {}, {}, 0

function setup(thread)
  worker = thread
end

function init(args)
  local plan = io.lines(args[1])
  head, tail, expect, prefix, connections = plan(), plan(), plan(), plan(), tonumber(plan())
  for value in plan do
    values[#values + 1] = value
  end
  right, wrong, elapsed, first_wrong, delays, began = 0, 0, 0, "", {}, now()
end

function request()
  sent = sent + 1
  local value = tail == "" and "" or #values > 0 and values[sent % #values + 1] or prefix .. sent
  local text = wrk.format("POST", nil, nil, '{"id":' .. sent .. "," .. head .. value .. tail)
  pending[sent] = now()
  return text
end

function response(status, _, body)
  -- The ends are searched first: scanning a whole list of tools would make wrk slower than the server.
  local id = tonumber(body:sub(1, 48):match('"id":(%d+)') or body:match('"id":(%d+)', -48))
  if status == 200 and pending[id] and (body:find(expect, -1024, true) or body:find(expect, 1, true)) then
    -- Time runs to the last reply, so a slow server is not charged for the work that was cut off.
    right, elapsed = right + 1, now() - began
    -- A connection's first request also waits to be accepted. And wrk builds one request that it never sends.
    if id > connections + 1 then
      delays[#delays + 1] = now() - pending[id]
    end
    pending[id] = nil
  else
    wrong = wrong + 1
    first_wrong = wrong == 1 and status .. " " .. body:sub(1, 500) or first_wrong
  end
end

function done(summary)
  local errors, sorted = summary.errors, worker:get("delays")
  table.sort(sorted)
  print("figures " .. table.concat({
    worker:get("right"), worker:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout,
    worker:get("elapsed"), sorted[math.ceil(#sorted * 0.5)] or "nan", sorted[math.ceil(#sorted * 0.99)] or "nan",
    summary.bytes,
  }, " "))
  print(worker:get("first_wrong"))
end
