import asyncio
import subprocess
import sys
import time

import pytest

from nonstick import Caller, Context, Limits, Server, StaticTokens
from tests.harness.hosted import hosted
from tests.harness.processes import eventually
from tests.harness.wire import PREFIX, TASKS, YES, Wire


def notes(store, callers=None, **options):
    auth = StaticTokens({"a": "alice", "b": "bob"} | (callers or {}))
    server = Server("notes", store=store, auth=auth, changing_lists=True, **options)

    @server.resource("notes://{owner}")
    def note(owner: str, ctx: Context):
        return "Mine." if owner == ctx.caller.subject else None

    @server.tool
    async def write(ctx: Context):
        await ctx.resource_updated(f"notes://{ctx.caller.subject}")

    @server.tool(task=True)
    async def review(ctx: Context):
        return str(await ctx.confirm("Good?"))

    return server


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.mark.processes
async def test_a_listener_hears_other_replicas_and_scripts(store_url):
    async with (
        hosted(notes(store_url), token="a") as a,
        hosted(other := notes(store_url), token="a") as b,
        a.listen(resourceSubscriptions=["notes://alice", "notes://bob"], toolsListChanged=True) as heard,
    ):
        first = (await anext(heard))["params"]
        assert first["notifications"] == {"toolsListChanged": True, "resourceSubscriptions": ["notes://alice"]}
        await Wire(b.url, "b").call("write")
        await other.list_changed("resources")
        await b.call("write")
        assert (await anext(heard))["params"] == {"uri": "notes://alice", "_meta": first["_meta"]}
        await other.list_changed("tools")
        assert (await anext(heard))["method"] == "notifications/tools/list_changed"

        script = "import asyncio, nonstick, sys\n"
        script += "asyncio.run(nonstick.Server('notes', store=sys.argv[1]).resource_updated('notes://alice'))"
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", script, store_url], check=True, timeout=60)
        assert (await anext(heard))["params"]["uri"] == "notes://alice"


async def test_a_caller_may_listen_only_to_what_it_may_read(store):
    async with hosted(notes(store), token="b") as wire:
        refused = await wire.request("subscriptions/listen", notifications={"resourceSubscriptions": ["notes://alice"]})
        assert (refused.status, refused.error["data"]) == (400, {"uri": "notes://alice"})
        malformed = await wire.request("subscriptions/listen", notifications={"resourceSubscriptions": "notes://bob"})
        assert malformed.error["code"] == -32602


@pytest.mark.slow
async def test_a_stream_is_kept_alive_and_ends_cleanly_when_its_token_expires(store):
    brief = {"c": Caller("carol", expires_at=time.time() + 3)}
    async with hosted(notes(store, brief, limits=Limits(stream_keep_alive=0.05)), token="c") as wire:
        async with wire.open(
            *wire.build("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        ) as reply:
            events = (await reply.read()).split(b"\n\n")
        assert b":" in events
        assert b'"result"' in events[-2]
        assert (PREFIX + "subscriptionId").encode() in events[-2]


async def test_a_stream_that_falls_behind_ends(store):
    async with (
        hosted(server := notes(store, limits=Limits(stream_buffer=4)), token="a") as wire,
        wire.listen(toolsListChanged=True) as heard,
    ):
        await anext(heard)
        await asyncio.gather(*(server.list_changed("tools") for _ in range(50)))
        assert "result" in [message async for message in heard][-1]


async def test_a_stream_ends_when_the_store_goes_down(postgres):
    async with hosted(notes(postgres.database()), token="a") as wire:
        async with wire.listen(toolsListChanged=True) as heard:
            await anext(heard)
            with postgres.stopped():
                assert "result" in await anext(heard)
                assert (
                    await wire.request("subscriptions/listen", notifications={"toolsListChanged": True})
                ).status == 503

        async def listens():
            async with wire.listen(toolsListChanged=True) as heard:
                return "method" in await anext(heard)

        await eventually(listens)


async def test_streams_are_limited_and_a_closed_one_frees_its_place(store):
    async with hosted(notes(store, limits=Limits(streams=1)), token="a") as wire:

        async def status():
            return (await wire.request("subscriptions/listen", notifications={})).status

        async with wire.listen(toolsListChanged=True) as heard:
            await anext(heard)
            assert await status() == 503
        await eventually(lambda: _equals(status(), 200))


async def _equals(awaitable, expected):
    return await awaitable == expected


async def test_task_notifications_reach_their_owner_on_another_replica(store):
    async with hosted(notes(store), token="a", capabilities=TASKS) as a, hosted(notes(store)) as b:
        id = (await a.call("review")).result["taskId"]
        stranger = await Wire(b.url, "b", TASKS).request("subscriptions/listen", notifications={"taskIds": [id]})
        unable = await Wire(b.url, "a").request("subscriptions/listen", notifications={"taskIds": [id]})
        assert (stranger.error["code"], unable.error["code"]) == (-32602, -32021)
        async with Wire(b.url, "a", TASKS).listen(taskIds=[id]) as heard:
            async for message in heard:
                task = message["params"]
                if task.get("status") == "input_required":
                    await a.request("tasks/update", taskId=id, inputResponses=dict.fromkeys(task["inputRequests"], YES))
                elif task.get("status") == "completed":
                    break
        assert task["result"]["content"][0]["text"] == "True"
