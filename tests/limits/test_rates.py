"""Rate limits, on a server and on a gateway."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

import pytest

from nonstick import Client, Gateway, RateLimit, Server
from nonstick._store.base import Store
from nonstick.extensions import CodeMode
from nonstick.testing import InProcess
from tests.harness.processes import eventually
from tests.harness.replicas import hosted, new_server
from tests.harness.wire import TASKS, Wire


def shop(name, store, *rates):
    server = new_server(name, store, rate_limits=rates)
    server.tool(lambda: "done", name="cheap")
    server.tool(lambda: "done", name="dear", tags="costly")
    server.tool(lambda: "done", name="later", task=True)
    return server


@pytest.fixture
def replicas(module_store_url, request):
    @asynccontextmanager
    async def start(*rates):
        first, second = (shop(request.node.name, module_store_url, *rates) for _ in range(2))
        async with hosted(first) as a, hosted(second) as b:
            yield Wire(a, "alice"), Wire(b, "alice")

    return start


@pytest.fixture
def distant_store(monkeypatch):
    """Puts the store 5 ms away, and lists its requests for a rate limit's row."""
    requests = []

    def distant(method, key_of):
        async def request(store, subject):
            if key_of(subject).startswith("rate/"):
                requests.append(method.__name__)
                await asyncio.sleep(0.005)
            return await method(store, subject)

        return request

    monkeypatch.setattr(Store, "get", distant(Store.get, str))
    monkeypatch.setattr(Store, "write", distant(Store.write, lambda write: write.key))
    return requests


async def test_a_servers_limit_holds_across_replicas_for_each_caller_and_only_for_its_tools(replicas):
    async with replicas(RateLimit(calls=3, seconds=600, tools="tag:costly")) as (a, b):
        replies = [await wire.call("dear") for wire in (a, b, a, b, a)]
        assert [reply.status for reply in replies] == [200, 200, 200, 429, 429]
        assert replies[-1].error["data"]["nonstick/error"] == "rate_limited"
        assert 500 < int(replies[-1].headers["Retry-After"]) <= 600
        assert (await a.call("cheap")).status == (await Wire(a.url, "bob").call("dear")).status == 200


async def test_a_window_ends(replicas):
    async with replicas(RateLimit(calls=1, seconds=0.5, per=())) as (a, b):

        async def statuses():
            return [(await wire.call("cheap")).status for wire in (a, b)] == [200, 429]

        await eventually(statuses)
        await eventually(statuses)


async def test_a_task_counts_once_and_an_unknown_tool_not_at_all(replicas):
    async with replicas(RateLimit(calls=2, seconds=600)) as (a, _):
        wire = Wire(a.url, "alice", TASKS)
        assert (await wire.call("missing")).status == 400
        id = (await wire.call("later")).result["taskId"]

        async def completed():
            return (await wire.request("tasks/get", taskId=id)).result["status"] == "completed"

        await eventually(completed)
        assert [(await wire.call("cheap")).status for _ in range(2)] == [200, 429]


async def test_each_call_of_a_script_counts(tmp_path):
    server = shop("scripts", f"sqlite:///{tmp_path}/store.db", RateLimit(calls=2, seconds=600))
    server.middleware(CodeMode())
    async with hosted(server) as url:
        reply = await Wire(url, "alice").call("run_code", {"code": "for _ in range(3):\n  await cheap()"})
    assert "Over the limit of 2 calls" in str(reply.messages[-1])


@pytest.mark.parametrize("together", [1, 50])
async def test_calls_do_not_each_wait_for_the_store(tmp_path, monkeypatch, distant_store, together):
    monkeypatch.setenv("NONSTICK_STORE", f"sqlite:///{tmp_path}/store.db")
    upstream = Server("upstream")
    upstream.tool(lambda: "done", name="cheap")
    async with hosted(upstream) as url:
        config = {"mcpServers": {"a": {"url": url}}, "rateLimits": [{"calls": 10_000, "seconds": 600}]}
        async with Client(InProcess(Gateway(config))) as client:
            for _ in range(100 // together):
                await asyncio.gather(*(client.call("a_cheap") for _ in range(together)))
    assert 0 < len(distant_store) < 50


async def test_a_flood_on_two_replicas_gets_exactly_the_limit(replicas, distant_store):
    async with replicas(RateLimit(calls=100, seconds=600)) as wires:
        statuses = Counter()
        for _ in range(8):
            statuses.update(each.status for each in await asyncio.gather(*(w.call("cheap") for w in wires * 10)))
    assert statuses == {200: 100, 429: 60}


async def test_what_a_replica_counted_ahead_and_did_not_use_goes_to_the_others(replicas):
    async with replicas(RateLimit(calls=60, seconds=600)) as (a, b):
        statuses = Counter([(await a.call("cheap")).status for _ in range(8)])

        async def all_used():
            statuses.update(each.status for each in await asyncio.gather(*(b.call("cheap") for _ in range(10))))
            return statuses[200] >= 60

        await eventually(all_used)
        assert (statuses[200], (await a.call("cheap")).status, (await b.call("cheap")).status) == (60, 429, 429)


@pytest.mark.parametrize(
    ("rates", "advice"),
    [
        ([RateLimit(calls=0)], r"rate_limits\[0\].calls"),
        ([RateLimit(calls=1, per="caller")], r"rate_limits\[0\].per"),
        ([RateLimit(calls=1, per=["user"])], r"rate_limits\[0\].per"),
        ([{"calls": 1}], r"\[RateLimit\(calls="),
        (60, r"\[RateLimit\(calls="),
    ],
)
def test_a_bad_limit_is_refused_with_its_place(rates, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        Server("shop", rate_limits=rates)


async def test_a_limit_that_would_not_hold_is_pointed_out(caplog):
    with pytest.raises(ValueError, match="rate_limits"):
        Server("outer").include(Server("inner", rate_limits=RateLimit(calls=1)))
    async with Client(Server("shop", rate_limits=RateLimit(calls=1, tools="sned_*"))):
        assert "'sned_*') matches no tool" in caplog.text


async def test_a_loop_that_starts_tasks_eagerly_admits_calls(request, module_store_url):
    loop = asyncio.get_running_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", None))  # from Python 3.12
    try:
        async with Client(shop(request.node.name, module_store_url, RateLimit(calls=2)), auth="alice") as client:
            async with asyncio.timeout(30):
                assert (await client.call("cheap")).text == "done"
    finally:
        loop.set_task_factory(None)


def poet(name, store, *rates):
    server = shop(name, store, *rates)

    @server.prompt
    def poem(form: Literal["ode", "sonnet"]) -> str:
        return form

    return server


def complete(wire):
    reference = {"type": "ref/prompt", "name": "poem"}
    return wire.request("completion/complete", ref=reference, argument={"name": "form", "value": "o"})


@pytest.mark.parametrize("limited_by", ["server", "gateway"])
async def test_a_limit_on_all_tools_counts_completions_apart(request, module_store_url, monkeypatch, limited_by):
    monkeypatch.setenv("NONSTICK_STORE", module_store_url)
    rates = [{"calls": 2, "seconds": 600}, {"calls": 1, "seconds": 600, "tools": "d*"}]
    own = [RateLimit(**each) for each in rates if limited_by == "server"]
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(hosted(poet(request.node.name, module_store_url, *own)))
        if limited_by == "gateway":
            upstream = {"url": url, "prefix": "", "headers": {"Authorization": "Bearer alice"}}
            config = {"mcpServers": {"poet": upstream}, "auth": {"tokens": {"alice": "alice", "bob": "bob"}}}
            url = await stack.enter_async_context(hosted(Gateway(config | {"name": "poets", "rateLimits": rates})))
        alice, bob = Wire(url, "alice"), Wire(url, "bob")
        assert [(await complete(alice)).status for _ in range(3)] == [200, 200, 429]
        assert "2 completions in 600 s" in (await complete(alice)).error["message"]
        assert (await complete(bob)).result["completion"]["values"] == ["ode"]
        assert [(await alice.call("cheap")).status for _ in range(3)] == [200, 200, 429]


async def test_a_limit_for_completions_alone_is_not_called_useless(tmp_path, caplog):
    async with Client(Server("poet", store=f"sqlite:///{tmp_path}/s.db", rate_limits=RateLimit(calls=1))):
        assert "limits nothing" not in caplog.text
