"""Waits and tasks while every process is replaced."""

import os
import subprocess
import sys

from tests.harness.processes import PATIENCE, eventually
from tests.harness.programs import ROOT
from tests.harness.replicas import polled, reason, text
from tests.harness.wire import TASKS, Wire
from tests.recovery.deployment import call, stop

SIGNAL = """
import asyncio, sys
from tests.recovery.shop import server
asyncio.run(server.signal(*sys.argv[1:]))
"""


def send_address(site, order, address):
    """From a script that only imports the server."""
    command = [sys.executable, "-W", "error", "-c", SIGNAL, f"address:{order}", address]
    ran = subprocess.run(command, env=os.environ | site.env, cwd=ROOT, capture_output=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stderr) == (0, b"")


async def result_of(replica, task):
    return text(await polled(Wire(replica.url, capabilities=TASKS), task))


async def test_waits_outlive_every_process_and_a_script_ends_the_right_ones(site):
    with site.replica(wait=0.1) as stopped:
        task = (await call(stopped, "buy", "task", task=True, address=None)).result["taskId"]
        assert await site.statuses() == ["waiting"]
        await stop(stopped)
    with site.replica(wait=0.1) as killed:
        for order in ("call", "other"):
            assert reason((await call(killed, "buy", order, address=None)).result) == "pending"

    send_address(site, "call", "Oslo")
    assert site.story("call") == "reserve charge"  # the script runs nothing itself
    with site.replica() as last:
        assert await site.statuses() == ["done", "waiting", "waiting"]
        send_address(site, "task", "Lima")
        assert await site.statuses() == ["done", "done", "waiting"]

        assert (await call(last, "buy", "call", address=None)).text == "charge of call, to Oslo"
        assert await result_of(last, task) == "charge of task, to Lima"
    assert site.story("call") == site.story("task") == "reserve charge ship"
    assert site.story("other") == "reserve charge"


async def test_more_deploys_than_task_attempts_hand_a_task_on_between_its_steps(site):
    task = None
    for _ in range(3):
        before = site.notes("stock")
        with site.replica(task_attempts=1, lease=600) as replica:
            task = task or (await call(replica, "take_stock", "stock", task=True)).result["taskId"]
            await eventually(lambda before=before: site.notes("stock") != before)
            await stop(replica)
    site.open_gate()
    with site.replica(task_attempts=1) as last:
        shelves = int(await result_of(last, task))
    assert site.notes("stock") == [str(shelf) for shelf in range(1, shelves + 1)]


async def test_deploys_that_cut_a_step_short_do_not_count_against_task_attempts(site):
    order, limits = "before charge", {"task_attempts": 1, "shutdown": 0.2}
    with site.replica(holds=True, **limits) as first:
        started = await site.hold(order, call(first, "buy", order, task=True))
        task = (await started).result["taskId"]
        await stop(first)
    with site.replica(holds=True, **limits) as second:
        await eventually(lambda: site.story(order) == "reserve held held")
        await stop(second)
    with site.replica(**limits) as last:
        assert await result_of(last, task) == f"charge of {order}, to home"
    assert site.story(order) == "reserve held held charge ship"
