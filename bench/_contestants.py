"""How each server is started, and the two requests that all of them answer."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

from tests.harness.programs import PEERS, ROOT

from ._harness import nonstick, progress
from ._load import BenchError, call, request

TOOLS = 100

NONSTICK = "Nonstick"
SDK = f"Official SDK {version('mcp')}"
FASTMCP = f"FastMCP {version('fastmcp')}"
FLOOR = "Floor (bare ASGI)"

_SCRIPT = "bench/servers/typescript.cjs"


def uvicorn(module):
    flags = "--loop uvloop --http httptools --no-access-log --no-proxy-headers --no-server-header --log-level warning"
    return [sys.executable, "-m", "uvicorn", f"bench.servers.{module}:app", "--port", "{port}", *flags.split()]


def _typescript():
    node = shutil.which("node", path=os.pathsep.join([str(ROOT / ".tools/node/bin"), os.environ["PATH"]]))
    package = PEERS / "node_modules/@modelcontextprotocol/server/package.json"
    if not node or not package.exists():
        progress("The TypeScript SDK is left out: it needs Node.js and `make peers`.")
        return {}
    runtime = subprocess.check_output([node, "--version"], text=True).strip().removeprefix("v")
    name = f"TypeScript SDK {json.loads(package.read_text())['version']}, Node {runtime}"
    return {name: [node, _SCRIPT, "{port}"]}


COMMANDS = {
    NONSTICK: nonstick("serve", "bench/servers/plain.py"),
    SDK: uvicorn("official"),
    FASTMCP: uvicorn("fast"),
    **_typescript(),
    FLOOR: uvicorn("floor"),
}


def settings(tools=TOOLS):
    return {"BENCH_TOOLS": tools, "NODE_PATH": PEERS / "node_modules", "NODE_ENV": "production"}


def start(bench, name, tools=TOOLS, **env):
    return bench.start(COMMANDS[name], settings(tools) | env)


def plain_call(server, scale=1, **options):
    """About 100 bytes of arguments for each step of `scale`. The reply must hold a sum that only the tool works out."""
    cents = list(range(1000, 1000 + 5 * scale))
    arguments = {"customer": "c-1042", "cents": cents, "note": "Leave it with the neighbour at number 12. " * scale}
    warm_up = 6 if _SCRIPT in server.popen.args else 1  # Node's compiler needs that long to reach full speed
    return call(server, "quote_50", arguments, f'"total":{sum(cents) + 50}', warm_up=warm_up, **options)


def tool_list(server, tools=TOOLS, **options):
    load = request(server, "tools/list", {}, f'"name":"quote_{tools - 1}"', **options)
    if (listed := len(load.send()[1]["tools"])) != tools:
        raise BenchError(f"{server.popen.args} listed {listed} tools of {tools}")
    return load
