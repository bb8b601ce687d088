"""An old client's open question, while the replica that asked it shuts down."""

import signal

import pytest

from tests.harness.old_wire import initialized
from tests.harness.processes import PATIENCE, serve
from tests.harness.wire import YES, messages

pytestmark = pytest.mark.processes

APP = """
import os
from nonstick import Context, Limits, Server

server = Server("asker", limits=Limits(shutdown=float(os.environ["SHUTDOWN"])))

@server.tool
async def twice(ctx: Context) -> str:
    return str([await ctx.confirm("First?"), await ctx.confirm("Second?")])
"""


@pytest.fixture
def replica(tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    store = f"sqlite:///{tmp_path}/s.db"
    return lambda shutdown: serve(app, env={"NONSTICK_STORE": store, "SHUTDOWN": shutdown}, fresh=True)


async def test_answers_still_arrive_by_way_of_another_replica(replica):
    with replica(PATIENCE) as a, replica(PATIENCE) as b:
        wire = await initialized(a.url)
        async with wire.open(*wire.build("tools/call", {"name": "twice"})) as response:
            async for message in messages(response):
                if message.get("params", {}).get("message") == "First?":
                    a.signal(signal.SIGTERM)
                if "method" in message:
                    await wire.at(b.url).respond(message, YES)
        assert message["result"]["content"][0]["text"] == "[True, True]"
        assert a.popen.wait(PATIENCE) == 0


async def test_a_question_left_open_is_withdrawn_before_the_deadline(replica):
    with replica(4) as a:
        wire = await initialized(a.url)
        async with wire.open(*wire.build("tools/call", {"name": "twice"})) as response:
            seen = []
            async for message in messages(response):
                if not seen:
                    a.signal(signal.SIGTERM)
                seen.append(message)
        assert [each.get("method") for each in seen] == ["elicitation/create", "notifications/cancelled", None]
        assert "restarting" in message["result"]["content"][0]["text"]
