"""A call that waits at a link, and what an outage does to it."""

import pytest

from nonstick import Context, Limits
from nonstick._store.base import Store, StoreError
from nonstick._store.rows import OperationWrite
from tests.confirming.visiting import User, link_of
from tests.durable.services import ORDER, history, reaches
from tests.harness.processes import eventually
from tests.harness.replicas import Pair, hosted, new_server
from tests.harness.wire import Wire


@pytest.mark.parametrize("end", ["stopped", "lapsed"])
async def test_a_repeat_that_is_cut_short_leaves_the_link_open(module_store_url, shop, monkeypatch, end):
    server = new_server(f"link {end}", module_store_url, limits=Limits(lease=1), confirm_by_link=True)
    pair, charge, write = Pair([server], ["unused"] * 2, module_store_url), shop.step("charge", tries=1), Store.write

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        assert await ctx.confirm("Buy?")
        return await ctx.step("charge", charge)

    async def lose_the_claims_reply(store, first, *others):
        types = [entry.type for entry in first.entries] if isinstance(first, OperationWrite) else []
        if "stopped" in types and end == "lapsed":
            raise StoreError("no reply")
        if (made := await write(store, first, *others)) and "called" in types:
            raise StoreError("no reply")
        return made

    async def has_ended():
        return end in [each["event"] for each in await history(pair, id)]

    async with hosted(server) as url:
        host = Wire(url, "alice", {})
        link = link_of((await host.call("buy", ORDER)).result)
        id = (await reaches(pair, "waiting"))["id"]
        with monkeypatch.context() as patch:
            patch.setattr(Store, "write", lose_the_claims_reply)
            await host.call("buy", ORDER)
            await eventually(has_ended)
        await User("alice").answer(link)
        await reaches(pair, "done")
    assert shop.done == ["charge"]
