"""What a process has started ends when that process is killed."""

import json
import shlex
import signal
import socket
import subprocess
import sys

import pytest

from nonstick import Client
from nonstick._outbound import reaper
from tests.harness.processes import PATIENCE, eventually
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


def test_a_group_that_takes_the_number_of_an_ended_one_is_left_alone():
    leads_later = "import os; input(); os.setsid(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, "-c", leads_later], **pipes) as stranger,
        subprocess.Popen([sys.executable, reaper.__file__], **pipes) as program,
    ):
        line = b"%d\n" % stranger.pid
        for _ in range(2**18 // len(line)):  # more than a pipe holds, so it has been read and looked at
            program.stdin.write(line)
        stranger.stdin.write(b"\n")
        stranger.stdout.readline()
        program.stdin.close()
        program.wait(PATIENCE)
        stranger.stdin.write(b"\n")
    assert stranger.returncode == 0


async def test_a_frozen_app_does_not_start_itself(tmp_path, monkeypatch, caplog):
    (app := tmp_path / "app").write_text(f"#!/bin/sh\ntouch {shlex.quote(str(tmp_path))}/started\n")
    app.chmod(0o755)
    with UnrulyChild(tmp_path / "child") as child:
        monkeypatch.setattr("nonstick._outbound.stdio.reaper", reaper.Reaper())
        monkeypatch.setattr(sys, "frozen", True, raising=False)
        monkeypatch.setattr(sys, "executable", str(app))
        async with Client(child.command) as client:
            await client.call("pid")
    assert not (tmp_path / "started").exists()
    assert "would outlive this process" in caplog.text


async def test_a_killed_clients_child_ends(tmp_path):
    with UnrulyChild(tmp_path / "child", "stubborn") as child:
        command = [sys.executable, "-c", CLIENT, *child.command]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            called, running = program.stdout.readline(), child.running
            program.kill()
            assert (called, len(running)) == (b"called\n", 2)
            await eventually(lambda: not child.running, 40)
