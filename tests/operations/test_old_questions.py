"""What an old client is told when a call stops at a question that came after a step. It can only start over."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from nonstick import Client, Context, Gateway, Limits, ProtocolError, RateLimit, ToolError
from tests.harness.replicas import Provider, hosted, new_server

OLD = "2025-11-25"
RESERVED = "Already carried out, and not undone: 'reserve'."


def shop(name, store, *, once=False, provider=None, **options):
    server = new_server(name, store, **options)
    provider = provider or Provider()

    @server.tool(once=once)
    async def buy(order: str, ctx: Context) -> bool:
        await ctx.step("reserve", provider.charge, order)
        return await ctx.confirm("Go on?")

    return server


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("NONSTICK_STORE", f"sqlite:///{tmp_path}/gateway.db")

    @asynccontextmanager
    async def start(server, question_ttl=900, **keys):
        async with hosted(server) as url:
            upstream = {"url": url, "prefix": "", "headers": {"Authorization": "Bearer alice"}, **keys}
            config = {"mcpServers": {"shop": upstream}, "limits": {"questionTtl": question_ttl}}
            config |= {"auth": {"tokens": {"alice": "alice"}}}
            async with hosted(Gateway(config)) as front:
                yield front

    return start


async def agree(question):
    return True


async def disagree(question):
    return False


async def stay_silent(question):
    await asyncio.Event().wait()


async def buy(server, on_question):
    async with Client(server, auth="alice", revision=OLD, on_question=on_question, retries=0) as client:
        return await client.call("buy", {"order": "17"}, check=False)


@pytest.mark.parametrize(("once", "advice"), [(False, "a new call would do that again"), ("order", "is safe")])
async def test_an_unanswered_question_names_the_finished_steps(request, module_store_url, once, advice):
    result = await buy(shop(request.node.name, module_store_url, once=once, limits=Limits(question_ttl=1)), stay_silent)
    assert "was not answered" in result.text and RESERVED in result.text
    assert advice in result.text and "Call again" not in result.text
    assert result.raw["_meta"]["nonstick/finished"] == ["reserve"]


async def test_a_refused_answer_does_not_advise_starting_over(request, module_store_url):
    result = await buy(shop(request.node.name, module_store_url, rate_limits=[RateLimit(calls=1, seconds=600)]), agree)
    assert "rate_limited" in result.text and "'reserve'. Do not start over" in result.text
    assert "Try again" not in result.text


@pytest.mark.parametrize("error", [ToolError("Closed."), ProtocolError(-32000, "Closed.")], ids=["tool", "protocol"])
async def test_an_answer_that_a_middleware_refuses_names_the_steps(request, module_store_url, error):
    server = shop(request.node.name, module_store_url)

    @server.middleware
    async def refuse_answers(request, call_next):
        if "inputResponses" in request.params:
            raise error
        return await call_next(request)

    try:
        text = (await buy(server, agree)).text
    except Exception as raised:
        text = str(raised)
    assert "Closed." in text and f"{RESERVED} Do not start over" in text


@pytest.mark.parametrize("error", [ToolError("No."), ProtocolError(-32000, "No.")], ids=["tool", "protocol"])
async def test_the_handlers_own_later_account_is_the_only_one(request, module_store_url, error):
    server, provider = new_server(request.node.name, module_store_url), Provider()

    @server.tool(name="buy")
    async def fail(order: str, ctx: Context) -> None:
        await ctx.step("reserve", provider.charge, order)
        await ctx.confirm("Go on?")
        await ctx.step("charge", provider.charge, order)
        raise error

    try:
        text = (await buy(server, agree)).text
    except Exception as raised:
        text = str(raised)
    assert "'reserve', 'charge'" in text and text.count("Already carried out") == 1


@pytest.mark.parametrize("once", [False, "order"])
@pytest.mark.parametrize("keys", [{}, {"once": {"buy": ["order"]}}], ids=["passed on", "under once"])
async def test_a_gateway_names_its_upstreams_steps(request, module_store_url, gateway, once, keys):
    provider = Provider()
    async with gateway(shop(request.node.name, module_store_url, once=once, provider=provider), 1, **keys) as url:
        result = await buy(url, stay_silent)
        assert "was not answered" in result.text and RESERVED in result.text and "Call again" not in result.text
        assert result.raw["_meta"]["nonstick/finished"] == ["reserve"]
        assert ("is safe" in result.text) == bool(once or keys)
        if once or keys:
            assert (await buy(url, agree)).text == "true"
    assert provider.calls == ["17"]


@pytest.mark.parametrize("keys", [{}, {"once": {"buy": ["order"]}}], ids=["passed on", "under once"])
async def test_an_answer_that_is_too_late_for_the_upstream_frees_no_repeat(request, module_store_url, gateway, keys):
    async def agree_late(question):
        await asyncio.sleep(2.1)
        return True

    provider = Provider()
    server = shop(request.node.name, module_store_url, provider=provider, limits=Limits(question_ttl=1))
    async with gateway(server, **keys) as url:
        result = await buy(url, agree_late)
        assert "already carried out" in result.text.lower() and "Do not start over" in result.text
        assert "Call again" not in result.text
        if keys:
            await buy(url, agree)
    assert provider.calls == ["17"]


@pytest.mark.parametrize(("once", "bought"), [(False, False), (True, True), ("order", True)])
async def test_a_yes_after_a_no_repeats_no_step_under_the_gateways_once(
    request, module_store_url, gateway, once, bought
):
    provider = Provider()
    server = shop(request.node.name, module_store_url, once=once, provider=provider)
    async with gateway(server, once={"buy": ["order"]}) as url:
        assert (await buy(url, disagree)).text == "false"
        assert (await buy(url, agree)).raw["structuredContent"] == {"result": bought}
    assert provider.calls == ["17"]
