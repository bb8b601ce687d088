import asyncio
import json
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.harness.old_wire import OldWire
from tests.harness.servers import PLAIN
from tests.harness.wire import Wire

pytestmark = pytest.mark.processes

NEW, OLD = Wire(""), OldWire("")


class Child:
    def __init__(self, process):
        self.process = process

    def send(self, wire, method, meta=None, **params):
        message = wire.build(method, params, meta)[0]
        self.write(message)
        return message["id"]

    def write(self, message):
        self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")

    async def read(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60))

    async def finish(self):
        self.process.stdin.close()
        out, err = await asyncio.wait_for(self.process.communicate(), 60)
        assert self.process.returncode == 0, err
        return [json.loads(line) for line in out.splitlines()], err.decode()


@pytest.fixture
async def child():
    command = [sys.executable, "-m", "nonstick", "serve", str(PLAIN), "--stdio"]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    yield Child(process)
    if process.returncode is None:
        process.kill()
        await process.wait()


async def test_only_protocol_reaches_stdout_and_a_bad_line_spoils_nothing(child):
    call = json.dumps(NEW.build("tools/call", {"name": "add", "arguments": {"a": -1, "b": 3}})[0])
    child.write(
        b"not json\n\xff\xfe\n\r\n" + b"x" * 300_000 + b"\n" + call.encode("utf-8-sig") + b"\r\n" + call.encode()
    )
    replies, printed = await child.finish()
    assert [reply["error"]["code"] for reply in replies[:3]] == [-32700, -32700, -32600]
    assert [reply["result"]["structuredContent"] for reply in replies[3:]] == [2, 2]
    assert all(text in printed for text in ("importing", "adding", "a child"))


async def test_a_cancelled_call_gets_no_reply_and_others_finish_at_the_end_of_input(child):
    doomed = child.send(NEW, "tools/call", {"progressToken": 1}, name="wait", arguments={"seconds": 600})
    assert (await child.read())["method"] == "notifications/progress"
    child.write({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": doomed}})
    listening = child.send(NEW, "subscriptions/listen", notifications={"toolsListChanged": True})
    assert (await child.read())["method"] == "notifications/subscriptions/acknowledged"
    slow = child.send(NEW, "tools/call", name="wait", arguments={"seconds": 0.3})
    replies, printed = await child.finish()
    assert {reply["id"] for reply in replies if "result" in reply} == {listening, slow}
    assert "cancelled" in printed


async def test_a_client_of_2024_subscribes(child):
    child.send(OLD, "initialize", protocolVersion="2024-11-05", capabilities={})
    assert (await child.read())["result"]["protocolVersion"] == "2024-11-05"
    child.write({"jsonrpc": "2.0", "method": "notifications/initialized"})
    child.send(OLD, "tools/call", name="add", arguments={"a": 1, "b": 2})
    assert (await child.read())["result"] == {"content": [{"type": "text", "text": "3"}]}
    child.send(OLD, "resources/subscribe", uri="news://today")
    await child.read()
    child.send(OLD, "tools/call", name="publish")
    assert {"uri": "news://today"} in [(await child.read()).get("params") for _ in range(2)]


async def test_a_response_is_never_answered(child):
    child.write({"jsonrpc": "2.0", "id": None, "error": {"code": -32700, "message": "What?"}})
    child.write({"jsonrpc": "2.0", "id": "late", "result": {"action": "accept"}})
    id = child.send(OLD, "ping")
    assert [reply["id"] for reply in (await child.finish())[0]] == [id]
