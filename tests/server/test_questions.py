import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr, create_model

from nonstick import Context, Server
from tests.harness.hosted import hosted
from tests.harness.wire import NO, YES, Wire

OLD_KEY, NEW_KEY = "o" * 32, "n" * 32


class Delivery(BaseModel):
    floor: int
    speed: Literal["slow", "fast"] = "slow"
    note: str | None = None


def asking(**options):
    server = Server("asking", **options)

    @server.tool
    async def deliver(ctx: Context, parcel: str = "a"):
        if not await ctx.confirm("Deliver?"):
            return "Kept."
        return repr(await ctx.ask("Where?", Delivery))

    return server


async def test_each_round_may_land_on_another_replica(tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    async with hosted(asking(store=store)) as a, hosted(asking(store=store)) as b:
        first = await a.call("deliver")
        assert (await b.call("deliver", **first.answered(NO))).text == "Kept."
        second = await b.call("deliver", **first.answered(YES))
        (question,) = second.result["inputRequests"].values()
        assert question["params"]["requestedSchema"]["properties"]["note"] == {"type": "string", "title": "Note"}

        again = await a.call("deliver", **second.answered({"action": "accept", "content": {"floor": "top"}}))
        assert "floor: Input should be" in next(iter(again.result["inputRequests"].values()))["params"]["message"]
        done = await b.call("deliver", **again.answered({"action": "accept", "content": {"floor": 3}}))
        assert done.text == "Delivery(floor=3, speed='slow', note=None)"
        assert (await a.call("deliver", **second.answered(NO))).text == "None"
        assert (await a.call("deliver", {"parcel": "b"}, **first.answered(YES))).error["code"] == -32602


async def test_keys_rotate(caplog):
    async with (
        hosted(asking(keys=OLD_KEY)) as old,
        hosted(asking(keys=f"{NEW_KEY}, {OLD_KEY}")) as both,
        hosted(asking(keys=[NEW_KEY])) as new,
    ):
        before, after = (await old.call("deliver")).answered(NO), (await both.call("deliver")).answered(NO)
        assert (await both.call("deliver", **before)).text == "Kept."
        assert (await new.call("deliver", **after)).text == "Kept."
        assert (await new.call("deliver", **before)).error["code"] == -32602
    assert "unknown key" in caplog.text


async def test_a_missing_capability_is_named():
    async with hosted(asking(keys=NEW_KEY)) as wire:
        reply = await Wire(wire.url, capabilities={"elicitation": {"url": {}}}).call("deliver")
    assert (reply.status, reply.error["code"]) == (400, -32021)
    assert reply.error["data"] == {"requiredCapabilities": {"elicitation": {"form": {}}}}


async def test_url_sampling_and_roots_go_out_in_one_round(server):
    @server.tool
    async def gather(ctx: Context):
        opened, sampled, roots = await asyncio.gather(
            ctx.open_url("Sign in.", "https://example.com/in", key="url"),
            ctx.sample("Hello", system_prompt="Be brief.", max_tokens=5, key="model"),
            ctx.roots(key="roots"),
        )
        return [opened, sampled.content.text, str(roots[0].uri)]

    async with hosted(server) as wire:
        first = (await wire.call("gather")).result
        asked = first["inputRequests"]
        assert asked["url"]["params"] == {"mode": "url", "message": "Sign in.", "url": "https://example.com/in"}
        assert (asked["model"]["params"]["systemPrompt"], asked["model"]["params"]["maxTokens"]) == ("Be brief.", 5)
        responses = {
            "url": {"action": "accept"},
            "model": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
            "roots": {"roots": [{"uri": "file:///project"}]},
        }
        done = await wire.call("gather", inputResponses=responses, requestState=first["requestState"])
    assert done.result["structuredContent"] == [True, "Hi", "file:///project"]


@pytest.mark.parametrize(("field", "advice"), [(SecretStr, "ctx.open_url"), (Delivery, "cannot be in a form")])
async def test_a_form_is_flat_and_holds_no_secret(server, caplog, field, advice):
    @server.tool
    async def ask(ctx: Context):
        await ctx.ask("Tell me.", create_model("Form", value=field))

    async with hosted(server) as wire:
        assert (await wire.call("ask")).result["isError"]
    assert advice in caplog.text


async def test_an_answered_read_is_never_cached(server):
    @server.resource("vault://key", cache_ttl=60)
    async def key(ctx: Context):
        return str(await ctx.confirm("Show it?"))

    async with hosted(server) as wire:
        first = await wire.request("resources/read", uri="vault://key")
        result = (await wire.request("resources/read", uri="vault://key", **first.answered(YES))).result
    assert (result["contents"][0]["text"], result["ttlMs"]) == ("True", 0)
