"""Only the author's own error says that nothing happened, and advice to repeat a call is true."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from nonstick import Client, Context, Handle, ToolError
from nonstick.extensions import CodeMode
from tests.harness.processes import PATIENCE, eventually
from tests.harness.replicas import Basket, hosted, new_server, ops, polled, reason
from tests.harness.wire import Wire

from .freezing import Payouts
from .outcomes import ORDER, assert_stalled, ended, is_error, meta, statuses, task_result, words

RETRYING_SCRIPT = """
for _ in range(3):
    try:
        receipt = await buy(order=1)
        break
    except Exception:
        receipt = "no receipt"
receipt
"""


class Bank:
    """It honours keys, and its first reply is lost."""

    def __init__(self):
        self.keys = []

    async def transfer(self, key: str) -> str:
        self.keys.append(key)
        if len(self.keys) == 1:
            raise TimeoutError
        return "sent"


@pytest.fixture
def bank(pair):
    bank = Bank()

    async def pay(order: int, ctx: Context) -> str:
        return await ctx.step("transfer", bank.transfer, ctx.key("transfer"), retry=True)

    pair.tool(pay, once=True)
    pair.tool(pay, once="order", name="pay_order")
    pair.tool(pay, name="pay_each_time")
    return bank


async def edit_a_little(ctx, basket):
    async with basket.edit() as value:
        value.cents.append(1)


async def edit_too_much(ctx, basket):
    async with basket.edit() as value:
        value.cents += [1] * 1000


async def create_one_too_many(ctx, basket):
    await ctx.create(Basket())


async def load_an_unknown_handle(ctx, basket):
    await ctx.load(Basket, "basket_0")


@asynccontextmanager
async def being_edited(pair, basket):
    entered, leave = asyncio.Event(), asyncio.Event()

    @pair.tool
    async def hold(basket: Handle[Basket]) -> None:
        async with basket.edit():
            entered.set()
            await leave.wait()

    holder = asyncio.create_task(pair.a.call("hold", basket))
    await eventually(entered.is_set)
    try:
        yield
    finally:
        leave.set()
        await holder


def declare_checkout(pair, provider, afterwards, in_a_step):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        async def charge_and_note() -> str:
            receipt = await provider.charge()
            await afterwards(ctx, basket)
            return receipt

        if in_a_step:
            return await ctx.step("charge", charge_and_note)
        return await charge_and_note()


async def assert_retries_charge_once(pair, basket, provider):
    results = [(await wire.call("checkout", basket)).result for wire in (pair.a, pair.b, pair.a)]
    assert len(provider.calls) == 1
    assert [reason(result) for result in results] == ["outcome_unknown"] * 3
    assert await statuses(pair.servers[0], "checkout") == ["in_doubt"]


@pytest.mark.parametrize("limits", [{"wait": 0.3}])
@pytest.mark.parametrize("in_a_step", [True, False], ids=["step", "body"])
async def test_a_busy_handle_after_a_charge_does_not_free_a_second(pair, basket, provider, in_a_step):
    declare_checkout(pair, provider, edit_a_little, in_a_step)
    async with being_edited(pair, basket):
        await assert_retries_charge_once(pair, basket, provider)


@pytest.mark.parametrize("limits", [{"handle_bytes": 200, "handles": 1}])
@pytest.mark.parametrize("in_a_step", [True, False], ids=["step", "body"])
@pytest.mark.parametrize("afterwards", [edit_too_much, create_one_too_many])
async def test_a_full_handle_after_a_charge_does_not_free_a_second(pair, basket, provider, afterwards, in_a_step):
    declare_checkout(pair, provider, afterwards, in_a_step)
    await assert_retries_charge_once(pair, basket, provider)


async def test_an_unknown_handle_in_a_step_that_has_charged_does_not_free_a_second(pair, basket, provider):
    declare_checkout(pair, provider, load_an_unknown_handle, in_a_step=True)
    await assert_retries_charge_once(pair, basket, provider)


async def test_a_task_without_steps_that_is_cancelled_after_its_effect_is_in_doubt(pair, provider):
    @pair.tool(once="order", task=True)
    async def buy(order: int) -> str:
        return await provider.charge(order)

    id = (await (await provider.held(pair.task_a.call("buy", ORDER)))).result["taskId"]
    await pair.task_b.request("tasks/cancel", taskId=id)
    cancelled = await polled(pair.task_b, id)
    assert cancelled["status"] == "cancelled" and "may have happened" in cancelled["statusMessage"]
    provider.gate.set()
    repeats = [await ended(wire, "buy", ORDER) for wire in (pair.task_b, pair.a)]
    assert provider.calls == [1]
    assert {reason(result) for result in repeats} == {"outcome_unknown"}
    assert await statuses(pair.servers[0], "buy") == ["in_doubt"]


async def test_a_clients_timeout_on_a_task_without_steps_leaves_it_in_doubt(pair, provider):
    interrupted = asyncio.Event()

    @pair.tool(once="order", task=True)
    async def buy(order: int, ctx: Context) -> str:
        receipt = await provider.charge(order)
        if not interrupted.is_set():
            await ctx.progress(1, message="Charged.")
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                interrupted.set()
        return receipt

    async with Client(pair.urls[0], auth="alice") as client:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(PATIENCE) as timeout:
                await client.call("buy", ORDER, on_progress=lambda progress: timeout.reschedule(0))
    await eventually(interrupted.is_set)
    repeat = await ended(pair.b, "buy", ORDER)
    assert provider.calls == [1]
    assert reason(repeat) == "outcome_unknown"


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((10, "EUR"), {}), ((), {"amount": 10})], ids=["too few", "too many", "misnamed"]
)
async def test_arguments_that_a_steps_function_does_not_take_leave_no_doubt(pair, provider, caplog, args, kwargs):
    async def charge(cents: int) -> str:
        return await provider.charge(cents)

    async def mistaken(order: int, ctx: Context) -> str:
        return await ctx.step("charge", charge, *args, **kwargs)

    async def mended(order: int, ctx: Context) -> str:
        return await ctx.step("charge", charge, 10)

    for server, handler in zip(pair.servers, (mistaken, mended), strict=True):
        server.tool(handler, name="buy", once="order")
    first = (await pair.a.call("buy", ORDER)).result
    assert is_error(first) and reason(first) is None
    assert "TypeError" in caplog.text
    assert await statuses(pair.servers[0], "buy") == ["failed"]
    assert (await pair.b.call("buy", ORDER)).text == "receipt-1"
    assert provider.calls == [10]


@pytest.mark.parametrize("in_a_step", [True, False], ids=["step", "body"])
async def test_a_read_only_task_that_raises_has_failed(pair, in_a_step):
    def parse() -> int:
        return int("many")

    @pair.tool(read_only=True, task=True)
    async def report(ctx: Context) -> int:
        if in_a_step:
            return await ctx.step("parse", parse)
        return parse()

    result = await task_result(pair.task_b, (await pair.task_a.call("report")).result["taskId"])
    assert is_error(result) and reason(result) is None
    assert await statuses(pair.servers[1], "report") == ["failed"]


@pytest.fixture
def addresses(pair, provider):
    """While this is empty, the tools raise KeyError between their two steps."""
    addresses = {}

    async def buy(order: int, ctx: Context) -> str:
        await ctx.step("charge", provider.charge, "charge")
        return await ctx.step("ship", provider.charge, addresses[order])

    pair.tool(buy, once="order", task=True)
    pair.tool(buy, name="buy_each_time", task=True)
    return addresses


@pytest.mark.parametrize("tool", ["buy", "buy_each_time"])
@pytest.mark.parametrize("wire", ["a", "task_a"], ids=["call", "task"])
async def test_a_bug_after_a_step_is_named_logged_and_listed(pair, addresses, caplog, wire, tool):
    result = await ended(getattr(pair, wire), tool, ORDER)
    assert "charge" in words(result) and "start over" in words(result)
    assert reason(result) == "stalled"
    await assert_stalled(pair.servers[1], tool, result, "charge")
    id = meta(result, "operation")
    assert id in [each["id"] for each in await ops("list", "--status", "stalled", "--json", "--store", pair.store)]
    assert id in caplog.text


async def test_a_stalled_operation_goes_on_when_it_is_called_again(pair, addresses, provider):
    assert meta((await pair.a.call("buy", ORDER)).result, "retry") == "same_call"
    addresses[1] = "ship"
    assert (await pair.b.call("buy", ORDER)).text == "receipt-2"
    assert provider.calls == ["charge", "ship"]
    assert await statuses(pair.servers[0], "buy") == ["done"]


async def test_after_a_stalled_operation_is_abandoned_the_next_call_is_a_new_one(pair, addresses, provider):
    await pair.a.call("buy", ORDER)
    [stalled] = await pair.servers[1].operations.list(status="stalled")
    await ops("abandon", stalled["id"], "--store", pair.store)
    assert await statuses(pair.servers[0], "buy") == ["abandoned"]
    addresses[1] = "ship"
    assert (await pair.b.call("buy", ORDER)).text == "receipt-3"
    assert provider.calls == ["charge", "charge", "ship"]


@pytest.mark.parametrize("bugs", [1, 3], ids=["passing", "lasting"])
async def test_a_script_that_retries_a_stalled_tool_charges_once(module_store_url, request, bugs):
    pytest.importorskip("pydantic_monty", reason="the extra `code` is not installed")
    charges, errors = [], [KeyError("address")] * bugs
    server = new_server(request.node.name, module_store_url)
    server.middleware(CodeMode())

    @server.tool(once=True)
    async def buy(order: int, ctx: Context) -> str:
        await ctx.step("charge", charges.append, order)
        if errors:
            raise errors.pop()
        return "bought"

    async with hosted(server) as url:
        result = (await Wire(url, "alice").call("run_code", {"code": RETRYING_SCRIPT})).result
    assert charges == [1]
    assert not errors or is_error(result) or "no receipt" in words(result)


async def test_the_client_makes_the_safe_retry_itself(pair, bank):
    async with Client(pair.urls[0], auth="alice") as client:
        first = await client.call("pay", ORDER, check=False)
        if first.is_error:
            await client.call("pay", ORDER)
    assert len(set(bank.keys)) == 1
    assert first.text == "sent"


@pytest.mark.processes
async def test_the_call_command_makes_the_safe_retry_itself(pair, bank):
    async def call(url):
        command = ["-m", "nonstick", "call", url, "pay", "order=1", "--header", "Authorization: Bearer alice"]
        process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        return process.returncode, output.decode().strip()

    status, output = await call(pair.urls[0])
    if status:
        await call(pair.urls[1])
    assert len(set(bank.keys)) == 1
    assert (status, output) == (0, "sent")


@pytest.mark.parametrize(
    ("tool", "options", "advice"),
    [("pay", {"idempotencyKey": "k"}, "same_key"), ("pay", {}, "same_call"), ("pay_order", {}, "same_call")],
)
async def test_advice_to_repeat_fits_the_kind_of_once(pair, bank, tool, options, advice):
    lost = (await pair.a.call(tool, ORDER, **options)).result
    assert advice != "same_key" or "key" in words(lost)
    assert (reason(lost), meta(lost, "retry")) == ("outcome_unknown", advice)
    assert (await pair.b.call(tool, ORDER, **options)).text == "sent"
    assert len(set(bank.keys)) == 1


@pytest.mark.parametrize(("tool", "advice"), [("pay_order", "same_call"), ("pay_each_time", None)])
async def test_the_client_repeats_nothing_else(pair, bank, tool, advice):
    async with Client(pair.urls[0], auth="alice") as client:
        lost = await client.call(tool, ORDER, check=False)
    assert len(bank.keys) == 1
    assert (lost.reason, meta(lost.raw, "retry")) == ("outcome_unknown", advice)


async def test_a_caller_who_obeys_the_advice_does_not_repeat_a_declined_retry_for_ever(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge, ctx.key("charge"), retry=True)

    def advises_a_repeat(result):
        return meta(result, "retry") or "will settle" in words(result)

    provider.errors += [TimeoutError(), *[ToolError("Card declined.")] * 10]
    for wire in [pair.a, pair.b] * 5:
        result = (await wire.call("buy", ORDER)).result
        if not advises_a_repeat(result):
            break
    assert not advises_a_repeat(result)
    assert len(provider.counts()) == 1
    # The refusal of a second try says nothing about the first.
    assert reason(result) == "outcome_unknown"
    assert await statuses(pair.servers[0], "buy") == ["in_doubt"]


@pytest.mark.processes
async def test_a_step_keeps_its_key_when_it_is_resolved_as_not_having_happened(tmp_path, store_url):
    payouts = Payouts(tmp_path, store_url)
    with payouts.replica(GATE=payouts.gate) as frozen, payouts.replica() as other:
        late, id = await payouts.freeze(frozen, Wire(frozen.url).call("pay", ORDER))
        await ops("resolve", id, "--did-not-happen", "--store", store_url)
        assert (await Wire(other.url).call("pay", ORDER)).text == f"paid by {other.popen.pid}"
        payouts.wake(frozen)
        await late
        first, second = payouts.keys()
        assert first == second
        assert (await Wire(frozen.url).call("pay", ORDER)).text == f"paid by {other.popen.pid}"
