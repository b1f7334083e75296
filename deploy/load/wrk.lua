-- wrk -t1 -c32 -d10s --latency -s deploy/load/wrk.lua http://127.0.0.1:8080/predict
-- BODY names a file with the JSON to send; by default, a digit for the demo. POLYLOGIT_API_KEY is the key.

local folder = debug.getinfo(1, "S").source:match("^@(.-)[^/]*$")
local key = (os.getenv("POLYLOGIT_API_KEY") or ""):match("[^,]+")
local file, problem = io.open(os.getenv("BODY") or folder .. "digit.json", "rb")
if not file then -- after an error in its script, wrk would go on and send GETs
  io.stderr:write(problem, "\n")
  os.exit(1)
end

wrk.method = "POST"
wrk.body = file:read("*a")
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = key and "Bearer " .. key
