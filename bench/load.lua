-- Sends the request that _load.py describes, and counts only the replies that hold the expected text.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int clock, moment *now);")
local moment, MONOTONIC = ffi.new("moment"), 1

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

local worker, expect, began

function setup(thread)
  worker = thread
end

function init(args)
  local plan = io.lines(args[1])
  local body, text, marker, prefix = plan(), plan(), plan(), plan()
  local values = {}
  for value in plan do
    values[#values + 1] = value
  end
  wrk.method, wrk.body, expect = "POST", body, text
  local from, to = body:find(marker, 1, true)
  if from then
    local head, tail, sent = body:sub(1, from - 1), body:sub(to + 1), 0
    vary = function()
      sent = sent + 1
      local value = #values > 0 and values[sent % #values + 1] or prefix .. sent
      return wrk.format(nil, nil, nil, head .. value .. tail)
    end
  end
  fixed = wrk.format()
  right, wrong, elapsed, first_wrong, began = 0, 0, 0, "", now()
end

function request()
  return vary and vary() or fixed
end

function response(status, _, body)
  -- The end is searched first: scanning a whole list of tools would make wrk slower than the server.
  if status == 200 and (body:find(expect, -1024, true) or body:find(expect, 1, true)) then
    -- Time runs to the last reply, so a slow server is not charged for the work that was cut off.
    right, elapsed = right + 1, now() - began
  else
    wrong = wrong + 1
    first_wrong = wrong == 1 and status .. " " .. body:sub(1, 500) or first_wrong
  end
end

function done(summary, latency)
  local errors = summary.errors
  print("figures " .. table.concat({
    worker:get("right"), worker:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout,
    worker:get("elapsed"), latency:percentile(50), latency:percentile(99), summary.bytes,
  }, " "))
  print(worker:get("first_wrong"))
end
