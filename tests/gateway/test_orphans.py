"""What a process has started ends when that process is killed."""

import json
import shlex
import signal
import socket
import subprocess
import sys

import pytest

from tests.harness.processes import eventually
from tests.harness.wire import Wire

from .children import UnrulyChild
from .cluster import gateway

# Its fork, which stays, must not keep the child alive.
CLIENT = """
import asyncio, os, sys
from nonstick import Client

async def main():
    async with Client(sys.argv[1:]) as client:
        await client.call("pid")
        if os.fork() == 0:
            os.read(0, 1)
            os._exit(0)
        print("called", flush=True)
        await asyncio.sleep(120)

asyncio.run(main())
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("killed", ["gateway", "its whole group", "supervisor"])
async def test_a_killed_gateways_children_end_though_they_ignore_eof_and_sigterm_behind_a_shell(tmp_path, killed):
    with UnrulyChild(tmp_path / "child", "stubborn") as child:
        entry = {"command": "sh", "args": ["-c", f"{shlex.join(child.command)}; true"], "listTimeout": 60}
        (config := tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": {"stubborn": entry}}))
        flags = ["--workers", "2"] if killed == "supervisor" else []
        env = {"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db"}
        with gateway(config, *flags, env=env, fresh=bool(flags)) as process:
            assert int((await Wire(process.url).call("stubborn_pid")).text) in child.running
            assert len(child.running) == 2
            if killed == "its whole group":
                process.kill()
            else:
                process.signal(signal.SIGKILL)
            await eventually(lambda: not child.running and not is_listening(process.port), 40)


async def test_a_killed_clients_child_ends(tmp_path):
    with UnrulyChild(tmp_path / "child", "stubborn") as child:
        command = [sys.executable, "-c", CLIENT, *child.command]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            called, running = program.stdout.readline(), child.running
            program.kill()
            assert (called, len(running)) == (b"called\n", 2)
            await eventually(lambda: not child.running, 40)
