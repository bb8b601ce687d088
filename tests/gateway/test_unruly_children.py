"""Children that crash, hang, flood or are crowded, and what that costs later calls and other callers."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import ExitStack

import pytest

from tests.harness.processes import eventually
from tests.harness.wire import TASKS, Wire

from .children import UnrulyChild, is_running, reason
from .cluster import AUTH, page, single

IMPATIENT = {"hangTimeout": 2}
KEYS = {
    "crashing": {},
    "stopped": IMPATIENT,
    "wedged": IMPATIENT,
    "unasked": IMPATIENT | {"shared": True},
    "frozen": IMPATIENT,
    "busy": IMPATIENT,
    "lingering": {"hangTimeout": 3},
    "overdue": IMPATIENT | {"timeout": 5},
    "crowded": {"shared": True},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unruly")
    with ExitStack() as stack:
        children = {name: stack.enter_context(UnrulyChild(folder / name, **keys)) for name, keys in KEYS.items()}
        children["tasked"] = stack.enter_context(UnrulyChild(folder / "tasked", "new", **IMPATIENT))
        children["deaf"] = stack.enter_context(UnrulyChild(folder / "deaf", "deaf", timeout=20, **IMPATIENT))
        config = {"mcpServers": {name: each.entry for name, each in children.items()}, "auth": AUTH}
        site = stack.enter_context(single(folder, config))
        site.children = children
        yield site


def reach(site, name, caller="alice"):
    return Wire(f"{site.url}/{name}", caller), site.children[name]


async def status(site, name):
    return json.loads((await page(site, "/upstreams"))[1])[name]["status"]


async def until_status(site, name, wanted):
    async def has_it():
        return await status(site, name) == wanted

    await eventually(has_it)


async def test_a_child_that_crashes_while_its_own_child_holds_the_pipes_is_replaced(site):
    wire, child = reach(site, "crashing")
    first = (await wire.call("pid")).text
    assert reason(await wire.call("crash")) == "outcome_unknown"
    second = int((await wire.call("pid")).text)
    assert str(second) != first
    await eventually(lambda: child.running == [second])


@pytest.mark.parametrize("name", ["stopped", "wedged"])
async def test_a_child_that_hangs_between_calls_is_replaced_and_no_call_is_left_in_doubt(site, name):
    wire, child = reach(site, name)
    first = int((await wire.call("wedge" if name == "wedged" else "pid")).text)
    if name == "stopped":
        os.kill(first, signal.SIGSTOP)
    assert reason(await wire.call("pid", {"more than a pipe holds": "x" * 2**20})) == "session_lost"
    second = int((await wire.call("pid")).text)
    assert child.running == [second] != [first]
    await until_status(site, name, "up")


async def test_a_hung_child_is_found_without_a_call(site):
    wire, _ = reach(site, "unasked")
    first = int((await wire.call("wedge")).text)
    await eventually(lambda: not is_running(first))
    assert "A child of unasked has not answered for 2 s, and is ended." in site.log()
    assert int((await wire.call("pid")).text) != first


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is taken to be at work")
async def test_a_child_that_is_stopped_during_a_call_is_not_taken_to_be_at_work(site):
    wire, child = reach(site, "frozen")
    call = asyncio.create_task(wire.call("work", {"job": 1}))
    await eventually(lambda: child.work)
    os.kill(child.running[0], signal.SIGSTOP)
    assert reason(await call) == "outcome_unknown"
    assert not child.running


@pytest.mark.parametrize("job", ["awaited", "cancelled"])
async def test_a_busy_child_finishes_its_effect_while_later_calls_are_refused(site, job):
    wire, child = reach(site, "busy")
    child.go.unlink(missing_ok=True)
    pid = (await wire.call("pid")).text
    call = asyncio.create_task(wire.call("work", {"job": job}))
    await eventually(lambda: f"began-{job}" in child.work)
    if job == "cancelled":
        call.cancel()
    refused = await wire.call("work", {"job": "later"})
    assert refused.error["data"]["retryable"] and "hangTimeout" in refused.error["message"]
    await until_status(site, "busy", "degraded")
    assert reason(await reach(site, "busy", "bob")[0].call("pid")) is None
    child.go.touch()
    await until_status(site, "busy", "up")
    assert (await wire.call("pid")).text == pid
    assert child.work[-2:] == [f"began-{job}", f"done-{job}"]
    assert job == "cancelled" or (await call).text == pid


async def test_a_child_that_has_just_replied_is_not_taken_to_have_hung(site):
    wire, child = reach(site, "lingering")
    call = asyncio.create_task(wire.call("work", {"job": 1, "linger": 0.7}))
    await eventually(lambda: child.work)
    assert "hangTimeout" in (await wire.call("pid")).error["message"]
    child.go.touch()
    pid = (await call).text
    await until_status(site, "lingering", "up")
    assert (await wire.call("pid")).text == pid


async def test_a_child_that_is_busy_with_a_task_finishes_it(site):
    wire, child = Wire(f"{site.url}/tasked", "alice", capabilities=TASKS), site.children["tasked"]
    assert (await wire.call("start", {"job": 1})).result["taskId"] == "job"
    assert "hangTimeout" in json.dumps((await wire.call("pid")).messages)
    child.go.touch()
    await eventually(lambda: child.work == ["began-1", "done-1"])


async def test_a_child_that_ignores_pings_is_served_and_its_errors_are_heard(site):
    wire, _ = reach(site, "deaf")
    pid = (await wire.call("pid")).text
    assert "Unreadable." in json.dumps((await wire.call("pid", {"unreadable": True})).messages)
    assert (await wire.call("pid")).text == pid


async def test_a_child_that_is_still_silent_after_its_calls_timeout_is_replaced(site):
    wire, child = reach(site, "overdue")
    assert reason(await wire.call("work", {"job": 1})) == "outcome_unknown"
    await eventually(lambda: not child.running)
    assert reason(await wire.call("pid")) == "session_lost"
    assert child.running == [int((await wire.call("pid")).text)]


async def test_callers_take_turns_at_a_shared_child(site):
    (alice, child), (bob, _) = reach(site, "crowded"), reach(site, "crowded", "bob")
    await bob.call("pid")
    crowd = asyncio.gather(*(alice.call("work", {"job": "alice", "seconds": 0.1}) for _ in range(30)))
    child.go.touch()
    await eventually(lambda: child.work.count("done-alice") >= 2)
    await bob.call("work", {"job": "bob"})
    assert {reply.status for reply in await crowd} == {200}
    assert child.work[-1] == "done-alice"


@pytest.mark.parametrize(
    ("stream", "kind"),
    [
        *[("stdout", kind) for kind in ("garbage", "notifications", "errors")],
        *[("stderr", kind) for kind in ("garbage", "endless")],
    ],
)
async def test_a_flood_holds_up_nobody_else_and_the_log_says_what_it_dropped(tmp_path, stream, kind):
    with UnrulyChild(tmp_path / "child") as child:
        with single(tmp_path, {"mcpServers": {"loud": child.entry}, "auth": AUTH}) as site:
            alice, bob = (Wire(f"{site.url}/loud", caller) for caller in ("alice", "bob"))
            await bob.call("pid")
            flood = asyncio.create_task(alice.call("flood", {"stream": stream, "kind": kind}))
            await eventually(lambda: len(child.work) > 20)
            for _ in range(10):
                assert (await bob.call("pid")).text.isdigit()
            child.go.touch()
            await flood
            site.signal(signal.SIGTERM)
            await eventually(lambda: site.popen.poll() is not None)
            log = site.log()
        dropped = re.findall(r"Dropped from the log: \d+ lines \((\d+) bytes\) of .*loud", log)
        assert len(log) < 2**20 * max(len(dropped), 1) / 2
        assert dropped or kind == "notifications"
        if stream == "stderr":
            assert sum(map(int, dropped)) == pytest.approx(len(child.work) * 2**16, abs=2**19 * len(dropped), rel=0.01)


async def test_an_endless_line_on_stdout_ends_the_child(tmp_path):
    child = UnrulyChild(tmp_path / "child", maxResultBytes=2**20)
    with child, single(tmp_path, {"mcpServers": {"loud": child.entry}}) as site:
        wire = Wire(f"{site.url}/loud")
        assert reason(await wire.call("flood", {"stream": "stdout", "kind": "endless"})) == "outcome_unknown"
        await eventually(lambda: not child.running)
        assert "loud wrote a line of over 1048576 bytes" in site.log()
