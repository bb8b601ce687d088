"""A user's middleware has what the built-in has: extensions that reach the handler, and durable steps."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from nonstick import Client, Context, Server
from nonstick.extensions import CodeMode, Needs, run_operation
from tests.harness.replicas import Pair, Provider, agreed, hosted, new_server, polled, reason, text
from tests.harness.wire import YES

ORDER = {"order": 7}


@pytest.fixture
def metered(module_store_url, request):
    """Two replicas whose middleware bills each order, before a tool `work` that asks a question."""

    @asynccontextmanager
    async def start(provider, billed, **options):
        async def bill(ctx) -> tuple[str, int]:
            return await ctx.step("bill", provider.charge, "bill"), 1

        async def meter(request, call_next):
            if request.method == "tools/call":
                billed.append(await run_operation(request, "work", bill, once=request.params["arguments"]["order"]))
            return await call_next(request)

        async def work(order: int | None, ctx: Context) -> str:
            assert await ctx.confirm("Go on?")
            return await ctx.step("work", provider.charge, "work")

        servers = [new_server(request.node.name, module_store_url) for _ in range(2)]
        for server in servers:
            server.middleware(meter)
            server.tool(work, once="order", **options)
        async with hosted(servers[0]) as a, hosted(servers[1]) as b:
            yield Pair(servers, [a, b], module_store_url)

    return start


async def test_its_step_runs_once_through_the_tools_questions_and_repeats(metered):
    provider, billed = Provider(), []
    async with metered(provider, billed) as pair:
        assert [(await agreed(wire, "work", ORDER)).text for wire in (pair.a, pair.b)] == ["receipt-2"] * 2
    assert provider.calls == ["bill", "work"]
    assert billed == [("receipt-1", 1)] * 3


async def test_its_step_is_not_run_again_by_the_tools_task(metered):
    provider, billed = Provider(), []
    async with metered(provider, billed, task=True) as pair:
        id = (await pair.task_a.call("work", ORDER)).result["taskId"]
        (key,) = (await polled(pair.task_b, id, "input_required"))["inputRequests"]
        await pair.task_b.request("tasks/update", taskId=id, inputResponses={key: YES})
        assert text(await polled(pair.task_a, id)) == "receipt-2"
    assert provider.calls == ["bill", "work"]


async def test_its_doubt_stops_the_call_and_is_listed(metered):
    provider = Provider()
    provider.errors.append(TimeoutError())
    async with metered(provider, []) as pair:
        for wire in (pair.a, pair.b):
            assert reason((await wire.call("work", ORDER)).result) == "outcome_unknown"
        (listed,) = await pair.servers[0].operations.list(status="in_doubt")
    assert (listed["kind"], listed["tool"]) == ("middleware", "work")
    assert provider.calls == ["bill"]


async def test_an_operation_that_nothing_identifies_is_refused(metered, caplog):
    provider = Provider()
    async with metered(provider, []) as pair:
        assert (await pair.a.call("work", {"order": None})).result["isError"]
    assert "needs a value that identifies it" in caplog.text
    assert provider.calls == []


async def test_an_extension_reaches_the_handler_even_through_a_script(tmp_path):
    @dataclass
    class Tenant:
        name: str

    async def add_tenant(request, call_next):
        request.extensions.add(Tenant("acme"))
        return await call_next(request)

    server = Server("tenants", store=f"sqlite:///{tmp_path}/store.db")
    server.middleware(add_tenant)
    server.middleware(CodeMode(pinned="whose"))

    @server.tool(read_only=True)
    async def whose(ctx: Context) -> str:
        return ctx.request.extensions.get(Tenant).name

    async with Client(server) as client:
        assert (await client.call("whose")).text == "acme"
        assert (await client.call("run_code", {"code": "await whose()"})).text == "acme"


@pytest.mark.parametrize(("needs", "shared"), [(None, False), ("a user's own attribute", False), (Needs.RESULT, True)])
async def test_a_list_is_copied_unless_a_middleware_says_that_it_only_reads(needs, shared):
    seen = []

    async def look(request, call_next):
        result = await call_next(request)
        if request.method == "tools/list":
            seen.append(result)
        return result

    look.needs = needs
    server = Server("lists")
    server.middleware(look)
    server.tool(lambda: 1, name="one")
    async with Client(server) as client:
        for _ in range(2):
            await client.request("tools/list")
    assert (seen[0] is seen[1]) is shared
