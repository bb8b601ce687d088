"""`nonstick ops`."""

import asyncio

import pytest

from nonstick import Context
from tests.harness.processes import free_port
from tests.harness.replicas import hosted, new_server, operation, ops, reason
from tests.harness.wire import Wire

ORDER = {"order": "1"}
NOBODY = "0" * 32


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


@pytest.fixture
async def doubt(pair, provider, monkeypatch):
    """Call a tool whose charges time out, and give the operation's id."""
    monkeypatch.setenv("NONSTICK_STORE", pair.store)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context, steps: tuple[str, ...] = ("charge",)) -> str:
        return " ".join(await asyncio.gather(*(ctx.step(name, provider.charge, ctx.key(name)) for name in steps)))

    @pair.tool(once="order")
    async def whole(order: str) -> str:
        return await provider.charge()

    async def call(tool, arguments):
        provider.errors += [TimeoutError() for _ in arguments.get("steps", "x")]
        return operation((await pair.a.call(tool, arguments)).result)

    return call


async def test_an_operator_sees_what_to_look_for_as_plain_text(pair, doubt, provider):
    id = await doubt("buy", {"order": "A-17\u009b2J", "steps": ["charge\x1b[2J"]})
    listed, shown = await ops("list"), await ops("show", id)
    assert all(fact in listed for fact in (id, "buy", "alice", "charge"))
    assert all(fact in shown for fact in ("in doubt", "A-17", provider.calls[0]))
    assert all(line.isprintable() for line in (listed + shown).splitlines())
    await ops("resolve", id, "--did-not-happen")
    assert id not in await ops("list")


async def test_the_arguments_of_a_tool_without_once_are_shown_too(pair, doubt, provider):
    @pair.tool
    async def loose(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    assert (await ops("show", await doubt("loose", ORDER), "--json"))["arguments"] == '{"order":"1"}'


async def test_each_step_in_doubt_is_settled_by_name(pair, doubt, provider):
    order = ORDER | {"steps": ["charge", "ship"]}
    id = await doubt("buy", order)
    assert "--step: charge#1, ship#1" in await ops("resolve", id, "--did-not-happen", status=1)
    await ops("resolve", id, "--step", "charge", "--happened", "paid")
    assert reason((await pair.b.call("buy", order)).result) == "outcome_unknown"
    await ops("resolve", id, "--step", "ship#1", "--did-not-happen")
    assert (await pair.b.call("buy", order)).text == "paid receipt-3"
    assert sorted(provider.counts().values()) == [1, 2], "what did not happen keeps its key"
    assert "not in doubt" in await ops("resolve", id, "--did-not-happen", status=1)


async def test_a_value_of_the_wrong_type_can_be_corrected(pair, doubt, provider, caplog):
    id = await doubt("buy", ORDER)
    await ops("resolve", id, "--happened", "17")
    assert (await pair.b.call("buy", ORDER)).result["isError"]
    assert f"nonstick ops resolve {id}" in caplog.text
    await ops("resolve", id, "--happened", '"17"')
    assert (await pair.b.call("buy", ORDER)).text == "17"
    assert len(provider.calls) == 1


@pytest.mark.parametrize(
    ("verdict", "text"),
    [(["--happened", "paid"], "paid"), (["--happened", '{"id": 7}'], '{"id":7}'), (["--did-not-happen"], "receipt-2")],
)
async def test_a_body_in_doubt_is_settled_with_the_tools_result(pair, doubt, verdict, text):
    await ops("resolve", await doubt("whole", ORDER), *verdict)
    assert (await pair.b.call("whole", ORDER)).text == text


async def test_a_running_operation_cannot_be_resolved(pair, doubt, provider):
    id = await doubt("buy", ORDER)
    await ops("resolve", id, "--did-not-happen")
    call = await provider.held(pair.a.call("buy", ORDER))
    assert id not in await ops("list")
    assert [step["status"] for step in (await ops("show", id, "--json"))["steps"]] == ["running"]
    assert "still running" in await ops("resolve", id, "--did-not-happen", status=1)
    provider.gate.set()
    assert (await call).text == "receipt-2"


async def test_the_default_stores_are_found_without_a_setting():
    assert "NONSTICK_STORE" in await ops("list", status=2)
    for name in ("one", "two"):
        server = new_server(name, None)
        server.tool(lambda: 1 / 0, name="divide", once=True)
        async with hosted(server) as url:
            id = operation((await Wire(url, "alice").call("divide")).result)
    await ops("resolve", id, "--did-not-happen")
    assert [each["server"] for each in await ops("list", "--json")] == ["one"]


async def test_mistakes_are_explained(tmp_path, doubt):
    assert "There is no store at" in await ops("list", "--store", f"sqlite:///{tmp_path}/typo.db", status=2)
    assert not (tmp_path / "typo.db").exists()
    assert "must be sqlite:///" in await ops("list", "--store", "store.db", status=2)
    assert "unavailable" in await ops("list", "--store", f"postgresql://u@127.0.0.1:{free_port()}/db", status=1)
    assert "not an operation id" in await ops("show", "basket\0", status=2)
    assert "no operation" in await ops("show", NOBODY, status=1)
    id = await doubt("buy", ORDER)
    assert "looks like JSON" in await ops("resolve", id, "--happened", "{id: 7}", status=2)
    assert "UTF-8" in await ops("resolve", id, "--happened", "\udcff", status=2)
