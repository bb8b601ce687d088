"""The checkout rewritten, with other functions in another shape. Steps, questions and waits are those of `first`.

One change is not compatible: the step that charges for a gift has another name.
"""

import json
from dataclasses import dataclass

from nonstick import Context, Handle, ToolError
from soak.orders import GIFT, REFUSAL, REFUSED, REJECTION, SECOND, SIGNALLED
from soak.shop.common import ONCE, SCOPE, Basket, serve, services
from soak.shop.steps import charging, contents, save, shipping


@charging
async def debit(key: str, basket: str, user: str, items: list[str], delivery: str, token: str | None = None) -> str:
    facts = {"basket": basket, "user": user, "items": items, "delivery": delivery, "token": token}
    return await services.request("charge", key, edition=SECOND, **facts)


@shipping
async def dispatch(key: str, basket: str, delivery: str, parcel: str | None) -> str:
    if delivery != REFUSED:
        return await services.request("shipment", key, basket=basket, parcel=parcel, edition=SECOND)
    raise ToolError(REFUSAL)


@dataclass
class Sale:
    ctx: Context
    basket: str
    items: list[str]
    delivery: str

    async def agree(self, approval: bool) -> None:
        summary = json.dumps([self.ctx.caller.subject, self.basket, self.items])
        if not await self.ctx.confirm(summary):
            raise ToolError("Not confirmed.")
        await self.ctx.step("save", save, self.basket)
        if approval and not await self.ctx.approve(summary, scope=SCOPE):
            raise ToolError(REJECTION)

    async def pay(self, *token: str) -> str:
        name = "charge for gift" if self.delivery == GIFT else "charge"
        facts = self.basket, self.ctx.caller.subject, self.items, self.delivery
        return await self.ctx.step(name, debit, self.ctx.key(name), *facts, *token)

    async def deliver(self, receipt: str) -> None:
        parcel = None
        if self.delivery in SIGNALLED and ONCE:
            parcel = await self.ctx.wait_for(f"packed:{receipt}", str)
        await self.ctx.step("ship", dispatch, self.ctx.key("ship"), self.basket, self.delivery, parcel)


async def sell(
    basket: Handle[Basket], delivery: str, ctx: Context, approval: bool = False, wallet: bool = False
) -> str:
    tokens = [await ctx.token("wallet")] if wallet else []
    sale = Sale(ctx, basket.id, await ctx.step("read", contents, basket), delivery)
    await sale.agree(approval and bool(ONCE))
    receipt = await sale.pay(*tokens)
    await sale.deliver(receipt)
    return receipt


async def express(basket: str, delivery: str, user: str, items: list[str], ctx: Context) -> str:
    """It does nothing but run steps, so the engine lets their records share commits."""
    await ctx.step("save", save, basket)
    receipt = await ctx.step("charge", debit, ctx.key("charge"), basket, user, items, delivery)
    await ctx.step("ship", dispatch, ctx.key("ship"), basket, delivery, None)
    return receipt


server = serve(sell, express)
