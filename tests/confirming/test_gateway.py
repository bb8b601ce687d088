"""An upstream's yes-or-no question is put on the gateway's page."""

import asyncio
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from nonstick import Client
from tests.gateway.cluster import AUTH, cluster, single
from tests.harness.old_wire import initialized
from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.programs import old_python
from tests.harness.replicas import agreed, reason
from tests.harness.wire import Wire

from .visiting import User, at, link_of

pytestmark = pytest.mark.processes

HERE = Path(__file__).parent
ONCE = {"pay_once": ["order"]}
EACH_TOOL = pytest.mark.parametrize("tool", ["new_pay", "new_pay_once", "old_pay", "old_pay_once"])


@pytest.fixture(scope="module")
def site(processes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    (ledger := folder / "ledger").touch()
    env = {"TILL_LEDGER": str(ledger)}
    with serve(HERE / "till.py", env=env) as till:
        old = {"command": old_python(), "args": [str(HERE / "old_till.py")], "env": env, "listTimeout": 60}
        servers = {
            "new": {"url": till.url, "once": ONCE, "prefix": "new_"},
            "old": old | {"once": ONCE, "prefix": "old_"},
        }
        with cluster(folder, {"mcpServers": servers, "auth": AUTH, "confirmByLink": True}) as balancer:
            urls = [each.url for each in balancer.replicas]
            a, b = (Wire(url, "alice", {}) for url in urls)
            yield SimpleNamespace(till=till, url=balancer.url, urls=urls, a=a, b=b, ledger=ledger)


@pytest.fixture
def order():
    return {"order": uuid4().hex}


def payments(site, order):
    return site.ledger.read_text().split().count(order["order"])


@EACH_TOOL
async def test_the_repeat_after_a_yes_carries_the_call_out(site, order, alice, tool):
    first = await site.a.call(tool, order)
    link = link_of(first.result)
    assert "It goes on only with that repeat." in first.text
    assert at(link_of((await site.b.call(tool, order)).result), site.urls[0]) == link
    assert (await User("bob").open(link)).status == 403
    assert (await alice.open(link)).question == f"Pay for {order['order']}?"
    assert "goes on when it is repeated" in (await alice.answer(at(link, site.urls[1]))).html
    assert payments(site, order) == 0
    replies = await asyncio.gather(site.b.call(tool, order), site.a.call(tool, order))
    assert f"Paid {order['order']}." in [reply.text for reply in replies]
    later = await site.a.call(tool, order)
    assert reason(later.result) == (None if tool.endswith("once") else "pending")
    assert payments(site, order) == 1


@EACH_TOOL
async def test_after_a_no_a_later_call_asks_again(site, order, alice, tool):
    for answer, expected in [("no", "Not paid."), ("no", "Not paid."), ("yes", f"Paid {order['order']}.")]:
        assert payments(site, order) == 0
        await alice.answer(link_of((await site.a.call(tool, order)).result), answer)
        assert (await site.b.call(tool, order)).text == expected
    assert payments(site, order) == 1


async def test_two_questions_for_a_host_of_2025(site, order, alice):
    wire = await initialized(site.url, token="alice", capabilities={})
    for question in ("Is this your card?", f"Pay for {order['order']}?"):
        link = link_of((await wire.call("new_pay_carefully", order)).result)
        assert (await alice.open(link)).question == question
        await alice.answer(link)
    assert (await wire.call("new_pay_carefully", order)).text == f"Paid {order['order']}."


async def test_an_upstreams_task_shows_the_link_while_it_is_polled(site, order, alice, caplog):
    reports = []
    async with Client(site.url, auth="alice") as client:
        call = asyncio.ensure_future(client.call("new_pay_later", order, on_progress=reports.append))
        message = await eventually(lambda: next((each.message for each in reports if each.message), None))
        link = message.split()[-1]
        assert link in caplog.text
        await alice.answer(link)
        assert (await asyncio.wait_for(call, PATIENCE)).text == f"Paid {order['order']}."
    assert payments(site, order) == 1


async def test_nothing_else_changes(site, order):
    assert reason((await site.a.call("new_ship")).result) == "missing_capability"
    assert (await agreed(Wire(site.url, "alice"), "new_pay", order)).text == f"Paid {order['order']}."


async def test_with_the_key_off_the_log_names_it_once(site, order, tmp_path):
    servers = {"new": {"url": site.till.url, "prefix": "new_"}}
    with single(tmp_path, {"mcpServers": servers}) as gateway:
        for _ in range(2):
            assert reason((await Wire(gateway.url, None, {}).call("new_pay", order)).result) == "missing_capability"
        assert gateway.log().count("confirmByLink") == 1
