"""A single-threaded 2025-06-18 server on stdio, whose tools misbehave: unruly_child.py FOLDER [stubborn] [new] [deaf]

It notes its process id in the file `starts`, and its work in `work`. A stubborn one ignores EOF and SIGTERM, and has
a child that does too. A new one speaks 2026-07-28, and a deaf one answers no ping.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(120)"]
NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x"}}
FLOODS = {
    "garbage": b"{not json\n",
    "notifications": json.dumps(NOTIFICATION).encode() + b"\n",
    "errors": b'{"jsonrpc":"2.0","id":null,"error":{"code":1}}\n',
    "endless": b"x",
}


def note(file, text):
    with (folder / file).open("a") as opened:
        print(text, file=opened)


def wait_for(name):
    """Whether to go on waiting for a file. It gives up after two minutes."""
    deadline = time.monotonic() + 120
    return lambda: not (folder / name).exists() and time.monotonic() < deadline


def call(name, arguments):
    if name == "crash":
        note("starts", subprocess.Popen(SLEEP).pid)  # it inherits the pipes
        os._exit(3)
    if name == "work":
        note("work", f"began-{arguments['job']}")
        waiting = wait_for("go")
        while waiting():
            time.sleep(0.02)
        time.sleep(arguments.get("seconds", 0))
        note("work", f"done-{arguments['job']}")
    if name == "start":
        return {"resultType": "task", "taskId": "job", "status": "working"}
    if name == "flood":
        stream, line, waiting = getattr(sys, arguments["stream"]).buffer, FLOODS[arguments["kind"]], wait_for("go")
        while waiting():
            stream.write(line * (2**16 // len(line)))
            note("work", "flooded")
        stream.write(b"\n")
        stream.flush()
    return {"content": [{"type": "text", "text": str(os.getpid())}]}


note("starts", os.getpid())
if stubborn := "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("starts", subprocess.Popen(SLEEP).pid)
NAMES = ("pid", "crash", "work", "start", "flood", "wedge")
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "unruly"}},
    "ping": {},
    "tools/list": {"tools": TOOLS},
}
if "new" in sys.argv:
    RESULTS["server/discover"] = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message or ("deaf" in sys.argv and message["method"] == "ping"):
        continue
    params = message.get("params", {})
    if "unreadable" in params.get("arguments", {}):
        outcome = {"id": None, "error": {"code": -32600, "message": "Unreadable."}}
    elif message["method"] == "tools/call":
        outcome = {"result": call(params["name"], params.get("arguments"))}
    elif message["method"] in RESULTS:
        outcome = {"result": RESULTS[message["method"]]}
    else:
        outcome = {"error": {"code": -32601, "message": "No such method."}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | outcome), flush=True)
    time.sleep(params.get("arguments", {}).get("linger", 0))
    if params.get("name") == "start":
        call("work", params["arguments"])
    if params.get("name") == "wedge":
        time.sleep(120)
if stubborn:
    time.sleep(120)
