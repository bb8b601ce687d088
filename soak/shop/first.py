"""The checkout after the upgrade. Without an approval, a wallet or a signal, it takes the path of `released`."""

import json

from nonstick import Context, Handle, ToolError
from soak.orders import FIRST, REFUSAL, REFUSED, REJECTION, SIGNALLED
from soak.shop.common import ONCE, SCOPE, Basket, serve, services
from soak.shop.steps import charging, contents, save, shipping


@charging
async def charge(key: str, basket: str, user: str, items: list[str], delivery: str, token: str | None = None) -> str:
    facts = {"basket": basket, "user": user, "items": items, "delivery": delivery, "token": token}
    return await services.request("charge", key, edition=FIRST, **facts)


@shipping
async def ship(key: str, basket: str, delivery: str, parcel: str | None) -> str:
    if delivery == REFUSED:
        raise ToolError(REFUSAL)
    return await services.request("shipment", key, basket=basket, parcel=parcel, edition=FIRST)


async def checkout(
    basket: Handle[Basket], delivery: str, ctx: Context, approval: bool = False, wallet: bool = False
) -> str:
    tokens = [await ctx.token("wallet")] if wallet else []
    user, items = ctx.caller.subject, await ctx.step("read", contents, basket)
    if not await ctx.confirm(json.dumps([user, basket.id, items])):
        raise ToolError("Not confirmed.")
    await ctx.step("save", save, basket.id)
    if approval and ONCE and not await ctx.approve(json.dumps([user, basket.id, items]), scope=SCOPE):
        raise ToolError(REJECTION)
    receipt = await ctx.step("charge", charge, ctx.key("charge"), basket.id, user, items, delivery, *tokens)
    parcel = await ctx.wait_for(f"packed:{receipt}", str) if delivery in SIGNALLED and ONCE else None
    await ctx.step("ship", ship, ctx.key("ship"), basket.id, delivery, parcel)
    return receipt


async def express(basket: str, delivery: str, user: str, items: list[str], ctx: Context) -> str:
    """It does nothing but run steps, so the engine lets their records share commits."""
    await ctx.step("save", save, basket)
    receipt = await ctx.step("charge", charge, ctx.key("charge"), basket, user, items, delivery)
    await ctx.step("ship", ship, ctx.key("ship"), basket, delivery, None)
    return receipt


server = serve(checkout, express)
