"""The first look at a large catalogue leaves the event loop free for others."""

import asyncio
from collections import Counter

import pytest

from nonstick import Client, Server
from nonstick._server.tools import Tool
from nonstick.extensions import CodeMode, ToolSearch

TOOLS = 300


@pytest.fixture
async def listed_by_turn(monkeypatch):
    """How many tools were described in each turn of the event loop."""
    counts, turn, listing = Counter(), 0, Tool.listing

    def counted(tool):
        counts[turn] += 1
        return listing(tool)

    async def count_turns():
        nonlocal turn
        while True:
            await asyncio.sleep(0)
            turn += 1

    monkeypatch.setattr(Tool, "listing", counted)
    counting = asyncio.create_task(count_turns())
    yield counts
    counting.cancel()


async def forecast(city: str, days: int = 3) -> dict[str, int]:
    """Get the weather."""


def large(*middleware):
    server = Server("large", cache_ttl=0)
    for layer in middleware:
        server.middleware(layer())
    for number in range(TOOLS):
        server.tool(forecast, name=f"forecast_{number}")
    return server


@pytest.mark.parametrize("middleware", [[], [ToolSearch], [CodeMode]])
async def test_the_first_requests_share_the_work_and_do_it_in_slices(listed_by_turn, middleware):
    async with Client(large(*middleware)) as client:
        if middleware:
            await asyncio.gather(*(client.call("search_tools", {"query": "weather"}) for _ in range(5)))
        else:
            await asyncio.gather(*(client.list_tools() for _ in range(5)))
    assert listed_by_turn.total() == TOOLS
    assert max(listed_by_turn.values()) < TOOLS / 4


async def test_a_tool_that_is_added_while_the_list_is_made_is_in_the_next(listed_by_turn):
    server = large()
    async with Client(server) as client:
        first = asyncio.create_task(client.list_tools())
        while not listed_by_turn:
            await asyncio.sleep(0)
        server.tool(forecast, name="late")
        await first
        assert len(await client.list_tools()) == TOOLS + 1
