"""The app as its customers, its approvers and its warehouse see it."""

from datetime import timedelta

import pytest

from nonstick import Client
from nonstick.client import AuthError, ToolResult
from nonstick.testing import Clock, InProcess

from .. import providers, settings
from ..app import app
from .helpers import KETTLE, OVEN, entries, send_packed, stock


async def place(client: Client, order: dict[str, str], **changes: object) -> ToolResult:
    return await client.call("place_order", order | changes, check=False)


async def decide(client: Client, approval: dict[str, str], *, approve: bool) -> ToolResult:
    arguments = {"operation": approval["operation"], "name": approval["name"], "approve": approve}
    return await client.call("decide", arguments, check=False)


async def test_an_order_ships_when_it_is_at_the_dock(alice: Client, nonstick_clock: Clock) -> None:
    assert (await place(alice, KETTLE)).reason == "pending"
    assert await send_packed(1, at_dock_in=3600) == 204
    await nonstick_clock.advance(timedelta(minutes=59))
    assert entries() == ["charge"]

    await nonstick_clock.advance(timedelta(minutes=1))
    assert (await place(alice, KETTLE)).text == "Order 1 is shipped as parcel-2."
    assert (await alice.call("list_orders")).text == "Order 1 (kitchen): 1 x kettle, shipped"
    assert await stock("kettle") == 9


async def test_an_order_that_is_never_packed_is_refunded(alice: Client, nonstick_clock: Clock) -> None:
    assert (await place(alice, KETTLE)).reason == "pending"
    await nonstick_clock.advance(settings.PACKING_TIMEOUT)
    assert entries() == ["charge", "refund"]
    assert await stock("kettle") == 10
    assert "did not pack the order in time" in (await place(alice, KETTLE)).text


async def test_a_failing_carrier_means_a_refund_and_a_fresh_start(alice: Client, nonstick_clock: Clock) -> None:
    providers.set_fault("carrier-500")
    await place(alice, KETTLE)
    await send_packed(1)
    await nonstick_clock.advance(0)
    assert "'ship' could not be carried out" in (await place(alice, KETTLE)).text
    assert entries() == ["charge", "refund"]

    providers.set_fault("none")
    assert (await place(alice, KETTLE)).reason == "pending"
    await send_packed(2)
    await nonstick_clock.advance(0)
    assert (await place(alice, KETTLE)).text == "Order 2 is shipped as parcel-4."
    assert await stock("kettle") == 9


async def test_a_declined_card_releases_the_stock(alice: Client) -> None:
    providers.set_fault("card-declined")
    assert "The card was declined." in (await place(alice, KETTLE)).text
    assert (await alice.call("list_orders")).text == "Order 1 (kitchen): 1 x kettle, cancelled"
    assert await stock("kettle") == 10


async def test_the_services_refusals_reach_the_model(alice: Client) -> None:
    assert (await place(alice, KETTLE, sku="wok")).text == "There is no product 'wok'."
    assert (await place(alice, KETTLE, quantity=11)).text == "There is not enough stock for 11 x kettle."
    assert entries() == []


async def test_a_no_orders_nothing(nonstick_store: None) -> None:
    async with Client(InProcess(app), auth="alice-token", on_question=lambda question: False) as client:
        assert (await place(client, KETTLE)).text == "The order was not confirmed."
        assert (await client.call("list_orders")).text == "You have no orders."


async def test_a_reference_is_still_taken_when_its_result_has_expired(alice: Client, nonstick_clock: Clock) -> None:
    await place(alice, KETTLE)
    await send_packed(1)
    await nonstick_clock.advance(timedelta(days=30))
    assert (await place(alice, KETTLE)).text == "'kitchen' is order 1, which is already shipped."


async def test_a_large_order_waits_for_approval(alice: Client, maria: Client, nonstick_clock: Clock) -> None:
    await place(alice, OVEN)
    [approval] = (await maria.call("list_approvals")).data
    assert approval["message"] == "alice wants 1 x oven for $900.00."
    assert entries() == []

    assert (await decide(maria, approval, approve=True)).text == "Approved."
    await nonstick_clock.advance(0)
    assert entries() == ["charge"]
    assert (await maria.call("list_approvals")).data == []
    assert "already decided" in (await decide(maria, approval, approve=False)).text


async def test_a_rejected_order_is_not_placed(alice: Client, maria: Client, nonstick_clock: Clock) -> None:
    await place(alice, OVEN)
    [approval] = (await maria.call("list_approvals")).data
    assert (await decide(maria, approval, approve=False)).text == "Rejected."
    await nonstick_clock.advance(0)
    assert (await place(alice, OVEN)).text == "The order was not approved."
    assert entries() == []


async def test_an_approval_times_out(alice: Client, maria: Client, nonstick_clock: Clock) -> None:
    await place(alice, OVEN)
    await nonstick_clock.advance(settings.APPROVAL_TIMEOUT)
    assert (await maria.call("list_approvals")).data == []
    assert (await place(alice, OVEN)).text == "The order was not approved."


async def test_only_another_person_with_the_scope_decides(alice: Client, maria: Client) -> None:
    await place(maria, OVEN)
    [approval] = (await maria.call("list_approvals")).data
    assert "your own call" in (await decide(maria, approval, approve=True)).text
    with pytest.raises(AuthError, match=r"orders\.approve"):
        await decide(alice, approval, approve=True)


async def test_the_webhook_needs_a_signature_and_an_order(alice: Client, nonstick_clock: Clock) -> None:
    await place(alice, KETTLE)
    assert await send_packed(1, secret="another") == 401
    assert await send_packed(1, grams=0) == 422
    assert await send_packed(2) == 404
    await nonstick_clock.advance(0)
    assert entries() == ["charge"]


async def test_a_repeated_webhook_ships_once(alice: Client, nonstick_clock: Clock) -> None:
    await place(alice, KETTLE)
    assert [await send_packed(1), await send_packed(1)] == [204, 204]
    await nonstick_clock.advance(0)
    assert entries() == ["charge", "parcel"]
