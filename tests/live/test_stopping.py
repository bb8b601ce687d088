"""Between the closing of a stopping replica's objects and the mark in the store, it alone knows that they are lost."""

import asyncio

import pytest

from nonstick import Client, Context, Handle, Server, ToolError
from nonstick._handles.live import LiveObjects
from nonstick._handles.live_directory import Directory
from tests.harness.processes import eventually


async def test_a_call_that_arrives_before_the_mark_is_told_of_the_loss(tmp_path, monkeypatch):
    server = Server("tills", store=f"sqlite:///{tmp_path / 'store.db'}")
    locate, mark_lost, located, told = LiveObjects.locate, Directory.mark_lost, [], asyncio.Future()

    @server.handle(ttl=600, live=True)
    class Till:
        pass

    @server.tool
    async def open_till(ctx: Context) -> str:
        return (await ctx.create(Till, Till)).id

    @server.tool
    async def ring(till: Handle[Till]) -> None:
        pass

    async def noting(live, named, made):
        located.append((live, named))
        return await locate(live, named, made)

    async def after_a_late_call(directory, key):
        live, named = located[-1]
        await eventually(lambda: key not in live._held)
        with pytest.raises(ToolError) as refusal:
            await locate(live, named, {})
        told.set_result(str(refusal.value))
        await mark_lost(directory, key)

    monkeypatch.setattr(LiveObjects, "locate", noting)
    monkeypatch.setattr(Directory, "mark_lost", after_a_late_call)
    async with Client(server) as client:
        await client.call("ring", {"till": (await client.call("open_till")).text})
    assert "The Till was lost" in told.result()
