"""Links for each way of calling a tool, and the places where there is no page."""

import logging

import pytest

from nonstick import Client, Context, Server, ToolError
from nonstick.client import RemoteError
from nonstick.extensions import CodeMode
from tests.harness.old_wire import initialized
from tests.harness.processes import eventually
from tests.harness.replicas import Provider, hosted, new_server, reason
from tests.harness.wire import Wire
from tests.signin.deployment import Replicas
from tests.signin.providers import MockOpenID

from .visiting import User, link_of

ORDER = {"order": "17"}


def paying(provider):
    async def pay(order: str, ctx: Context) -> str:
        if not await ctx.confirm(f"Pay for order {order}?"):
            raise ToolError("Not confirmed.")
        return await ctx.step("charge", provider.charge, order)

    return pay


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-03-26"])
async def test_a_host_of_2025(pair, provider, alice, revision):
    pair.tool(paying(provider))
    wire = await initialized(pair.urls[0], revision, token="alice", capabilities={})
    await alice.answer(link_of((await wire.call("pay", ORDER)).result))
    assert ((await wire.call("pay", ORDER)).text, provider.calls) == ("receipt-1", ["17"])


@pytest.mark.parametrize("task", [False, True, "required"])
@pytest.mark.parametrize("once", [False, True, "order"])
async def test_the_client_gives_the_link_and_then_the_result(pair, provider, alice, once, task):
    pair.tool(paying(provider), once=once, task=task)
    async with Client(pair.urls[0], auth="alice") as client:
        [link] = {link_of((await client.call("pay", ORDER, check=False)).raw) for _ in range(2)}
        await alice.answer(link)
        await eventually(lambda: provider.calls)
        assert ((await client.call("pay", ORDER)).text, provider.calls) == ("receipt-1", ["17"])
        if once != "order":
            assert link_of((await client.call("pay", ORDER, check=False)).raw) != link


async def test_a_task_without_once_asks_twice_and_then_waits(pair, provider, alice):
    @pair.tool(task=True)
    async def pay(ctx: Context) -> str:
        await ctx.step("reserve", provider.charge, "reserve")
        answers = [await ctx.confirm("Pay?"), await ctx.confirm("Really?")]
        await ctx.sleep(0.01)
        return f"{answers} {await ctx.step('charge', provider.charge, 'charge')}"

    async with Client(pair.urls[0], auth="alice") as client:
        for _ in range(2):
            await alice.answer(link_of((await client.call("pay", check=False)).raw))
        assert (await client.call("pay")).text == "[True, True] receipt-2"
    assert provider.calls == ["reserve", "charge"]


@pytest.mark.processes
@pytest.mark.parametrize("options", [{}, {"once": True}, {"once": "order", "task": True}], ids=str)
async def test_a_script_stops_at_the_link_and_goes_on_from_there(module_store_url, alice, options, request):
    provider, server = Provider(), new_server(request.node.name, module_store_url, confirm_by_link=True)
    server.middleware(CodeMode())
    server.tool(paying(provider), **options)
    script = {"code": "first = await pay(order='1')\nsecond = await pay(order='2')\nf'{first} {second}'"}
    async with hosted(server) as url:
        wire = Wire(url, "alice", {})
        for order in "12":
            [link] = {link_of((await wire.call("run_code", script)).result) for _ in range(2)}
            assert (await alice.open(link)).question == f"Pay for order {order}?"
            await alice.answer(link)
        assert (await wire.call("run_code", script)).text == "receipt-1 receipt-2"
    assert provider.calls == ["1", "2"]


@pytest.mark.processes
async def test_a_scripts_call_stays_with_its_link_when_a_host_that_can_ask_goes_on(module_store_url, alice):
    provider, server = Provider(), new_server("two hosts", module_store_url, confirm_by_link=True)
    server.middleware(CodeMode())
    server.tool(paying(provider))
    script = {"code": "await pay(order='1')"}
    async with hosted(server) as url:
        await alice.answer(link_of((await Wire(url, "alice", {}).call("run_code", script)).result))
        assert (await Wire(url, "alice").call("run_code", script)).text == "receipt-1"
    assert provider.calls == ["1"]


async def test_without_auth_whoever_has_the_link_can_answer(module_store_url):
    provider = Provider()
    server = Server("open", store=module_store_url, confirm_by_link=True, history_values=False)
    server.tool(paying(provider))
    async with hosted(server) as url:
        wire = Wire(url, None, {})
        await User(None).answer(link_of((await wire.call("pay", ORDER)).result))
        assert (await wire.call("pay", ORDER)).text == "receipt-1"


async def test_the_link_is_under_the_public_url(module_store_url):
    server = new_server("public", module_store_url, confirm_by_link=True, public_url="https://shop.example/api/mcp")
    server.tool(paying(Provider()))
    async with hosted(server) as url:
        link = link_of((await Wire(url, "alice", {}).call("pay", ORDER)).result)
    assert link.startswith("https://shop.example/api/account/confirm/")


async def test_with_no_page_the_error_stays(pair, provider):
    pair.tool(paying(provider))
    async with Client(pair.servers[0], auth="alice") as client:
        with pytest.raises(RemoteError, match="-32021"):
            await client.call("pay", ORDER)


async def test_with_the_option_off_the_log_names_it_once(module_store_url, caplog):
    server = new_server("off", module_store_url)
    server.tool(paying(Provider()))
    async with hosted(server) as url:
        with caplog.at_level(logging.WARNING, "nonstick"):
            results = [(await Wire(url, "alice", {}).call("pay", ORDER)).result for _ in range(3)]
    assert {reason(result) for result in results} == {"missing_capability"}
    assert caplog.text.count("confirm_by_link=True") == 1


async def test_with_sign_in_the_page_asks_the_provider_who_is_there(module_store_url):
    provider = Provider()
    with MockOpenID() as idp:
        async with Replicas(idp, module_store_url) as replicas:
            await replicas.start(server={"confirm_by_link": True})
            for server in replicas.servers:
                server.tool(paying(provider))
            host = await replicas.host().sign_in()
            wire = Wire(f"{replicas.urls[0]}/mcp", host.tokens["access_token"], {})
            link, browser = link_of((await wire.call("pay", ORDER)).result), replicas.host().browser
            page = await browser.follow(await browser.get(link))
            assert "Pay for order 17?" in page.text
            await browser.submit(page, answer="yes")
            assert ((await wire.call("pay", ORDER)).text, provider.calls) == ("receipt-1", ["17"])
