"""An old stdio server with bad manners. Its argument says what it does about a method that it does not know."""

import json
import os
import sys

manner = sys.argv[1]
print("Starting up...", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": {"name": "odd"}}
    elif method == "ping":
        result = {}
    elif method == "tools/list":
        result = {"tools": [{"name": "environment"}]}
    elif method == "prompts/get":
        print(params["arguments"]["reply"].replace("ID", str(message["id"])), flush=True)
        continue
    elif method == "tools/call":
        text = {"environment": json.dumps(dict(os.environ)), "half": "\ud83d", "pid": str(os.getpid())}
        result = {"content": [{"type": "text", "text": text.get(params["name"], "x" * 100_000)}]}
    elif "id" in message and manner == "exits":
        sys.exit("I do not know that method.")
    else:
        continue
    sys.stdout.write("[1, 2]\n\n" + json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) + "\r\n")
    sys.stdout.flush()
