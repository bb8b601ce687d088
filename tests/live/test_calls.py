"""A call that names a live object runs on its holder, as it would have where it landed."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest

from nonstick import Context, Depends, Handle, Server, ToolError
from tests.harness.old_wire import initialized
from tests.harness.processes import PATIENCE, eventually
from tests.harness.replicas import agreed, reason
from tests.harness.wire import YES, messages

from .conftest import Kernel


@dataclass
class Tenant:
    name: str


@dataclass
class Job:
    kernel: Handle[Kernel]


async def test_calls_from_both_replicas_take_turns_on_one_object(lab):
    kernel = await lab.kernel()
    replies = await asyncio.gather(*(wire.call("run", kernel) for wire in [lab.a, lab.b] * 10))
    assert sorted(int(each.text) for each in replies) == list(range(1, 21))
    assert len(lab.made) == 1


async def test_only_its_owner_reaches_it(lab):
    @lab.tool(scopes="admin")
    async def guarded(kernel: Handle[Kernel]) -> int:
        return await kernel.value.run("guarded")

    kernel = await lab.kernel()
    unknown = (await lab.b.call("run", {"kernel": "kernel_none"})).text
    assert "No such Kernel" in unknown
    for url in lab.urls:
        bob = lab.user("bob")
        bob.url = url
        assert (await bob.call("run", kernel)).text == (await bob.call("stop", kernel)).text == unknown
    assert (await lab.b.call("guarded", kernel)).status == 403
    assert (lab.made[0].lines, lab.made[0].closes) == ([], 0)


async def test_a_team_shares_one_and_each_call_has_its_own_caller(lab):
    @lab.handle(ttl=600, live=True, owner="claim:team")
    class Board:
        pass

    @lab.tool
    async def board(ctx: Context) -> str:
        return (await ctx.create(Board())).id

    @lab.tool
    async def who(board: Handle[Board], ctx: Context) -> str:
        return f"{ctx.caller.subject} {ctx.caller.claims['team']} {ctx.request.header('x-note')}"

    await lab.start()
    named = {"board": (await lab.a.call("board")).text}
    assert (await lab.user("bob").call("who", named, headers={"X-Note": "hi"})).text == "bob red hi"
    assert "No such Board" in (await lab.user("carol").call("who", named)).text


async def test_questions_progress_and_logs_reach_clients_of_both_eras(lab):
    @lab.tool
    async def ask(kernel: Handle[Kernel], ctx: Context) -> int:
        await ctx.progress(1)
        if not await ctx.confirm("Run it?"):
            return 0
        await ctx.progress(2)
        await ctx.log("error", "running")
        return await kernel.value.run("asked")

    for server in lab.servers:
        server._registry.client_logs = True
    kernel = await lab.kernel()
    meta = {"progressToken": "p", "io.modelcontextprotocol/logLevel": "info"}
    first = await lab.a.call("ask", kernel, meta=meta)
    second = await lab.b.call("ask", kernel, meta=meta, **first.answered(YES))
    said = [each["params"].get("progress") or each["params"]["data"] for each in second.messages[:-1]]
    assert (said, second.text) == ([1, 2, "running"], "1")

    old, said = await initialized(lab.urls[1], token="alice"), []
    call = old.build("tools/call", {"name": "ask", "arguments": kernel}, {"progressToken": "p"})
    async with old.open(*call) as response:
        async for message in messages(response):
            if message.get("method") == "elicitation/create":
                await old.at(lab.urls[0]).respond(message, YES)
            elif "method" in message:
                said.append(message["params"].get("progress") or message["params"]["data"])
    assert (said, message["result"]["content"][0]["text"]) == ([1, 2, "running"], "2")


async def test_a_client_that_leaves_cancels_the_call_on_the_holder(lab):
    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    call = asyncio.create_task(lab.b.call("run", kernel))
    await eventually(lambda: lab.made[0].running)
    call.cancel()
    await eventually(lambda: not lab.made[0].running, PATIENCE / 2)
    lab.made[0].gate.set()
    assert (await lab.b.call("run", kernel)).text == "2"


@pytest.mark.parametrize("limits", [{"wait": 0.3}])
async def test_a_call_that_does_not_get_its_turn_has_done_nothing(lab):
    @lab.tool(once="line")
    async def run_once(kernel: Handle[Kernel], line: str) -> int:
        return await kernel.value.run(line)

    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    first = asyncio.create_task(lab.a.call("run", kernel))
    await eventually(lambda: lab.made[0].running)
    refused = await lab.b.call("run_once", kernel | {"line": "x"})
    assert "busy with another call" in refused.text and reason(refused.result) is None
    assert "Limits(wait=)" in refused.text
    lab.made[0].gate.set()
    await first
    assert (await lab.b.call("run_once", kernel | {"line": "x"})).text == "2"


async def test_two_objects_in_one_call_never_deadlock_and_must_share_a_replica(lab):
    @lab.tool
    async def both(kernels: list[Handle[Kernel]]) -> int:
        return sum([await each.value.run("both") for each in kernels])

    x, y = [(await lab.kernel())["kernel"] for _ in range(2)]
    far = (await lab.kernel(lab.b))["kernel"]
    calls = [wire.call("both", {"kernels": order}) for wire in (lab.a, lab.b) for order in ([x, y], [y, x], [x, x]) * 2]
    assert not any(each.result.get("isError") for each in await asyncio.gather(*calls))
    for wire in (lab.a, lab.b):
        assert "held by different replicas" in (await wire.call("both", {"kernels": [x, far]})).text
    assert [len(each.lines) for each in lab.made] == [16, 8, 0]


async def test_resources_prompts_dependencies_and_nested_handles(lab):
    async def lines(kernel: Handle[Kernel]) -> list[str]:
        return kernel.value.lines

    @lab.tool
    async def submit(job: Job) -> int:
        return await job.kernel.value.run("job")

    @lab.tool
    async def count(kernel: Handle[Kernel], seen: Annotated[list[str], Depends(lines)]) -> int:
        return len(seen)

    async def output(kernel: Handle[Kernel]) -> str | None:
        return ",".join(kernel.value.lines) or None

    async def review(kernel: Handle[Kernel]) -> str:
        if not kernel.value.lines:
            raise ToolError("Run something first.")
        return f"Review {kernel.value.lines}"

    for server in lab.servers:
        server.resource("kernel://{kernel}")(output)
        server.prompt(review)
    kernel = await lab.kernel()
    read, get = {"uri": f"kernel://{kernel['kernel']}"}, {"name": "review", "arguments": kernel}
    old = await initialized(lab.urls[1], token="alice")
    assert (await old.request("resources/read", **read)).error["code"] == -32002
    assert (await lab.b.request("prompts/get", **get)).error == (await lab.a.request("prompts/get", **get)).error
    assert (await lab.b.call("submit", {"job": kernel})).text == (await lab.b.call("count", kernel)).text == "1"
    assert (await lab.b.request("resources/read", **read)).result["contents"][0]["text"] == "job"
    assert (await lab.b.request("prompts/get", **get)).result["messages"][0]["content"]["text"] == "Review ['job']"


async def test_middleware_runs_once_and_what_cannot_travel_is_not_taken_for_absent(lab, caplog):
    seen = []

    async def tenancy(request, call_next):
        seen.append(request.params["name"])
        request.extensions.add(Tenant("acme"))
        request.extensions.add(threading.Event())
        return await call_next(request)

    @lab.tool
    async def read(kernel: Handle[Kernel], what: str, ctx: Context) -> str:
        if what == "token":
            return str(ctx.request.header("authorization"))
        return str(ctx.request.extensions.get(Tenant if what == "tenant" else threading.Event))

    for server in lab.servers:
        server.middleware(tenancy)
    kernel = await lab.kernel()
    assert (await lab.b.call("read", kernel | {"what": "tenant"})).text == "Tenant(name='acme')"
    assert seen == ["start", "read"]
    for what, cause in (("event", "extension Event cannot go"), ("token", "header 'authorization' does not go")):
        assert (await lab.b.call("read", kernel | {"what": what})).result["isError"]
        assert cause in caplog.text


async def test_the_store_never_holds_a_relayed_call_in_clear(lab):
    @lab.tool
    async def echo(kernel: Handle[Kernel], text: str) -> str:
        return text

    kernel, written = await lab.kernel(), []
    for server in lab.servers:
        store = server._lifecycle.current().runtime.store

        def noting(*writes, write=store.write):
            written.extend(writes)
            return write(*writes)

        store.write = noting
    assert (await lab.b.call("echo", kernel | {"text": "swordfish"})).text == "swordfish"
    stored = str(written)
    assert "relay/" in stored
    assert not any(secret in stored for secret in ("swordfish", "alice", kernel["kernel"]))


async def test_an_included_servers_objects_are_reached_too(lab):
    outer = [Server(each.name, store=lab.store, auth=each._auth) for each in lab.servers]
    for server, inner in zip(outer, lab.servers, strict=True):
        server.include(inner, prefix="lab_")
    lab.servers = outer
    await lab.start()
    kernel = {"kernel": (await lab.a.call("lab_start")).text}
    assert (await lab.b.call("lab_run", kernel)).text == "1"


async def test_what_makes_no_sense_for_a_live_handle_says_so(lab, caplog):
    with pytest.raises(ValueError, match="both live and sealed"):
        Server("x").handle(ttl=1, live=True, sealed=True)(Kernel)

    @lab.tool
    async def misuse(kernel: Handle[Kernel], how: str, other: str, ctx: Context) -> None:
        if how == "edit":
            async with kernel.edit():
                pass
        elif how == "load":
            await ctx.load(Kernel, other)
        else:
            await ctx.create(kernel.value)

    kernel, other = await lab.kernel(), await lab.kernel()
    for how, cause in (
        ("edit", "use handle.value"),
        ("load", "Declare a parameter"),
        ("again", "has a handle already"),
    ):
        assert (await agreed(lab.a, "misuse", kernel | {"how": how, "other": other["kernel"]})).result["isError"]
        assert cause in caplog.text
    assert (await lab.a.call("run", kernel)).text == "1"
