"""What a missing connection does to a call, an operation and a task."""

import asyncio

import pytest

from nonstick import Context, ToolError, step
from nonstick._credentials import accounts
from nonstick.client import Client
from tests.credentials.world import SECRET, asked_link, expire_soon, link_of, running
from tests.harness.processes import PATIENCE, eventually
from tests.harness.replicas import Provider, agreed, operation, polled, questions, reason, text
from tests.harness.wire import NO, PREFIX, YES, Wire

NOTES = {"service": "notes"}
ORDER = {"order": "1"}


@pytest.fixture
def bank():
    return Provider()


async def test_an_accepted_link_holds_the_call_until_the_user_has_finished(world):
    asked = await world.a.call("use", NOTES)
    call = asyncio.ensure_future(world.b.call("use", NOTES, **asked.answered(YES)))
    await world.alice.connect(asked_link(asked.result))
    assert (await call).text == "used"


@pytest.mark.parametrize(("answer", "said"), [(YES, "has not finished"), (NO, "chose not to"), ({}, "chose not to")])
async def test_a_call_asks_only_once(world, monkeypatch, answer, said):
    monkeypatch.setattr(accounts, "FINISH_SECONDS", 0.1)
    asked = await world.a.call("use", NOTES)
    reply = await world.b.call("use", NOTES, **asked.answered(answer))
    assert link_of(reply.result) == asked_link(asked.result)
    assert said in reply.text


async def test_a_host_that_shows_only_forms_gets_the_link(world):
    await world.missing(wire=world.user("alice", capabilities={"elicitation": {}}))


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_a_client_of_either_era_is_asked(world, revision):
    async def visit(question):
        await world.alice.connect(question.url)
        return True

    async with Client(world.urls[0], auth="alice", revision=revision, on_question=visit) as client:
        assert (await client.call("use", NOTES)).text == "used"


async def test_branches_that_need_one_service_ask_once(world):
    @world.tool
    async def both(ctx: Context) -> int:
        return len(set(await asyncio.gather(ctx.token("notes"), ctx.token("notes"))))

    asked = await world.a.call("both")
    await world.alice.connect(asked_link(asked.result))
    assert (await world.b.call("both", **asked.answered(YES))).text == "1"


async def test_a_resource_says_where_to_connect(world):
    @world.servers[0].resource("notes://all")
    async def notes(ctx: Context) -> str:
        return await ctx.token("notes")

    assert await world.missing() in (await world.plain.request("resources/read", uri="notes://all")).error["message"]


async def test_a_completion_says_where_to_connect_and_holds_no_token(world):
    async def pages(typed: str, ctx: Context) -> list[str]:
        return ["home", await ctx.token("wiki")]

    @world.servers[0].prompt(complete={"page": pages})
    def read(page: str) -> str:
        return page

    async def completed():
        params = {"ref": {"type": "ref/prompt", "name": "read"}, "argument": {"name": "page", "value": ""}}
        async with asyncio.timeout(PATIENCE):
            return await world.a.request("completion/complete", **params)

    assert await world.missing("wiki") in (await completed()).error["message"]
    await world.connect("wiki", secret=SECRET)
    assert (await completed()).result["completion"]["values"] == ["home", "[token for wiki]"]


async def test_a_once_call_is_neither_in_doubt_nor_final(world, bank):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.token("notes")
        return await bank.charge()

    link = link_of((await world.plain.call("pay", ORDER)).result)
    assert [each["status"] for each in await world.servers[0].operations.list()] == ["failed"]
    link_of((await agreed(world.a, "pay", ORDER, NO)).result)
    assert asked_link((await world.b.call("pay", ORDER)).result) == link
    await world.alice.connect(link)
    assert [(await wire.call("pay", ORDER)).text for wire in (world.plain_b, world.plain)] == ["receipt-1"] * 2


@pytest.mark.parametrize("asked", [False, True])
async def test_steps_that_stand_are_named_and_neither_undone_nor_repeated(world, bank, asked):
    @step(undo=lambda receipt: bank.calls.append("undo"))
    async def reserve() -> str:
        return await bank.charge("reserve")

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.step("reserve", reserve)
        await ctx.token("notes")
        return await ctx.step("charge", bank.charge, "charge")

    result = (await agreed(world.a if asked else world.plain, "pay", ORDER, NO)).result
    assert result["_meta"]["nonstick/finished"] == ["reserve"]
    assert "Repeating this same call is safe" in result["content"][1]["text"]
    await world.alice.connect(link_of(result))
    assert (await world.plain_b.call("pay", ORDER)).text == "receipt-2"
    assert bank.calls == ["reserve", "charge"]


async def test_a_call_that_cannot_be_repeated_is_not_told_to_repeat(world, bank):
    @world.tool
    async def pay(ctx: Context) -> str:
        await ctx.step("reserve", bank.charge)
        return await ctx.token("notes")

    result = (await world.plain.call("pay")).result
    link_of(result)
    assert "Do not start over" in str(result)
    assert "repeat this same call" not in str(result)


async def test_agreeing_to_connect_is_no_consent(world):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        wanted = await ctx.confirm("Pay?")
        await ctx.token("notes")
        return "paid" if wanted else "not paid"

    asked = await world.a.call("pay", ORDER, **(await world.a.call("pay", ORDER)).answered(NO))
    await world.alice.connect(asked_link(asked.result))
    assert (await world.b.call("pay", ORDER, **asked.answered(YES))).text == "not paid"
    assert questions((await world.a.call("pay", ORDER)).result) == ["Pay?"]


async def test_a_step_that_starts_with_a_missing_token_has_not_begun(world, bank):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        async def charge() -> str:
            return await bank.charge(await ctx.token("wiki"))

        return await ctx.step("charge", charge)

    await world.alice.connect(link_of((await world.a.call("pay", ORDER)).result), secret=SECRET)
    assert (await world.b.call("pay", ORDER)).text == "receipt-1"
    assert bank.calls == [SECRET]


async def test_a_step_that_has_acted_before_it_misses_a_token_is_not_repeated(world, bank):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        async def charge() -> str:
            await bank.charge()
            await asyncio.sleep(0)
            return await ctx.token("notes")

        return await ctx.step("charge", charge)

    assert reason((await world.a.call("pay", ORDER)).result) == "outcome_unknown"
    await world.connect()
    assert reason((await world.b.call("pay", ORDER)).result) == "outcome_unknown"
    assert len(bank.calls) == 1


@pytest.mark.parametrize("can_ask", [True, False])
async def test_a_task(sqlite_url, third_party, bank, can_ask):
    async with running("desk", sqlite_url, third_party, public_url=None) as world:

        @world.tool(once="order", task=True)
        async def pay(order: str, ctx: Context) -> str:
            await ctx.token("wiki")
            return await bank.charge()

        wire = world.task_a if can_ask else Wire(world.urls[0], "alice", {"extensions": {PREFIX + "tasks": {}}})
        id = (await wire.call("pay", ORDER)).result["taskId"]
        task = await polled(wire, id, "input_required")
        if can_ask:
            await wire.request("tasks/update", taskId=id, inputResponses=dict.fromkeys(task["inputRequests"], YES))
            await world.alice.connect(asked_link(task), secret=SECRET)
        else:
            await world.alice.connect(link_of(task["result"]), secret=SECRET)
            id = (await wire.call("pay", ORDER)).result["taskId"]
        assert text(await polled(wire, id)) == "receipt-1"


async def test_a_task_outlasts_an_issuer_that_is_down(world, third_party, bank):
    @world.tool(task=True)
    async def pay(ctx: Context) -> str:
        await ctx.token("notes")
        return await bank.charge()

    expire_soon(third_party)
    await world.connect()
    third_party.lifetime, third_party.down = 3600, True
    id = (await world.task_a.call("pay")).result["taskId"]
    await eventually(lambda: "refresh_token" in third_party.grants())
    third_party.down = False
    assert text(await polled(world.task_b, id)) == "receipt-1"


@pytest.mark.parametrize("limits", [{"wait": 0.1}])
@pytest.mark.parametrize("host", ["connected", "plain", "asking"])
async def test_a_call_that_a_worker_resumes(world, bank, host):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.step("reserve", bank.charge, "reserve")
        await ctx.wait_for("packed")
        await ctx.token("notes")
        return await ctx.step("charge", bank.charge, "charge")

    async def status():
        return (await world.servers[0].operations.show(id))["status"]

    async def stopped():
        history = (await world.servers[0].operations.show(id))["history"]
        return history[-1]["event"] in ("succeeded", "stopped", "asked")

    wire = world.a if host == "asking" else world.plain
    if host == "connected":
        await world.connect()
    id = operation((await wire.call("pay", ORDER)).result)
    await world.servers[0].signal("packed")
    await eventually(stopped)
    assert await status() == {"connected": "done", "plain": "stalled", "asking": "waiting"}[host]
    if host != "connected":
        result = (await wire.call("pay", ORDER)).result
        await world.alice.connect(asked_link(result) if host == "asking" else link_of(result))
    assert (await wire.call("pay", ORDER)).text == "receipt-2"
    assert bank.calls == ["reserve", "charge"]


@pytest.mark.parametrize("limits", [{"wait": 0.1}])
@pytest.mark.parametrize("host", ["plain", "asking"])
async def test_a_token_that_a_replay_misses_puts_a_check_off(world, bank, host):
    services, answers = ["notes"], [OSError(), "found"]

    async def find() -> str:
        if isinstance(answer := answers.pop(0), Exception):
            services.append("wiki")  # as when a grant is lost before the replay
            raise answer
        return answer

    @step(check=find)
    async def charge() -> str:
        await bank.charge()
        raise TimeoutError

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.token(services[-1])
        return await ctx.step("charge", charge)

    async def events():
        return [each["event"] for each in (await world.servers[0].operations.show(id))["history"]]

    async def has_failed_twice():
        return (await events()).count("check_failed") >= 2

    async def has_succeeded():
        return "succeeded" in await events()

    await world.connect()
    wire = world.a if host == "asking" else world.plain
    id = operation((await wire.call("pay", ORDER)).result)
    await eventually(has_failed_twice)
    assert (await world.servers[0].operations.show(id))["status"] == "running"
    services.pop()
    await eventually(has_succeeded)
    assert (await wire.call("pay", ORDER)).text == "found" and len(bank.calls) == 1


async def test_a_token_that_a_replay_for_undoing_misses_is_asked_for(world, bank):
    services, refusals = ["notes"], [ToolError("Not now.")]

    async def refund(receipt: str) -> None:
        if refusals:
            services.append("wiki")  # as when a grant is lost before the replay
            raise refusals.pop()
        await bank.charge("refund")

    @step(undo=refund)
    async def charge() -> str:
        return await bank.charge("charge")

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.token(services[-1])
        await ctx.step("charge", charge)
        raise ToolError("Out of stock.")

    await world.connect()
    assert reason((await world.plain.call("pay", ORDER)).result) == "stalled"
    assert reason((await world.plain.call("pay", ORDER)).result) == "not_connected"
    services.pop()
    assert "Carried out, and then undone: 'charge'" in str((await world.plain.call("pay", ORDER)).result)
    assert bank.calls == ["charge", "refund"]
