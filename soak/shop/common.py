"""The server, with all that no deploy changes: baskets, the approvers' tools and tills."""

import os
import secrets

from pydantic import BaseModel

from nonstick import Caller, Context, Handle, Limits, OperationError, Server, StaticTokens, ToolError, step
from soak.orders import APPROVED, EXPRESS, UNAUTHORIZED, USERS
from soak.services import Services

ONCE = "basket" if os.environ["SOAK_ONCE"] else False
SCOPE = "orders.approve"

services = Services()
approvers = {user: Caller(user, scopes=frozenset([SCOPE])) for user in USERS}
server = Server(
    "shop",
    auth=StaticTokens(approvers | {UNAUTHORIZED: UNAUTHORIZED}),
    limits=Limits(lease=float(os.environ["SOAK_LEASE"]), handles=10**7, live_objects=200),
)
server.service(
    "wallet",
    authorize_url=f"{os.environ['SOAK_ISSUER']}/authorize",
    token_url=f"{os.environ['SOAK_ISSUER']}/token",
    client_id="shop",
    client_secret=str(os.getpid()),  # so that the issuer knows which process is asking
)


def serve(checkout, express):
    server.tool(name="checkout", once=ONCE)(checkout)
    server.tool(name="checkout_task", once=ONCE, task=True)(checkout)
    server.tool(name=EXPRESS, once=ONCE)(express)
    return server


@server.handle(ttl=24 * 3600)
class Basket(BaseModel):
    items: list[str] = []


@server.tool
async def create_basket(ctx: Context) -> str:
    return (await ctx.create(Basket())).id


@server.tool
async def add_item(basket: Handle[Basket], item: str) -> str:
    async with basket.edit() as value:
        value.items.append(item)
    return item


@step(read_only=True)
async def look_up(item: str) -> str:
    return item


@server.tool(once=True)
async def add_item_once(basket: Handle[Basket], item: str, ctx: Context) -> str:
    """If it named no function with a `@step`, it would count as one step, which a kill leaves in doubt."""
    return await add_item(basket, await ctx.step("look up", look_up, item))


@server.tool(read_only=True)
async def show_basket(basket: Handle[Basket]) -> Basket:
    return basket.value


@server.tool(read_only=True)
async def list_approvals() -> dict:
    try:
        listed = await server.operations.list(approvals=True)
    except OperationError as error:
        raise ToolError(str(error)) from None
    return {
        "approvals": [[each["id"], wait["name"], wait["message"]] for each in listed for wait in each["waiting_for"]]
    }


@server.tool
async def decide(operation: str, approval: str, verdict: str, ctx: Context) -> str:
    act = server.operations.approve if verdict == APPROVED else server.operations.reject
    try:
        await act(operation, by=ctx.caller, approval=approval)
    except OperationError as error:
        raise ToolError(str(error)) from None
    return verdict


@server.handle(ttl=3600, live=True)
class Till:
    """Its roll is only in the memory of its holder. It copies each line to a ledger, which it never reads."""

    def __init__(self):
        self.serial = secrets.token_hex(8)
        self.roll = []
        services.ledgers.tills.write(serial=self.serial, item=None)

    def ring(self, item, user, relayed):
        self.roll.append(item)
        services.ledgers.tills.write(serial=self.serial, item=item, user=user, relayed=relayed)


@server.tool
async def open_till(ctx: Context) -> dict:
    till = await ctx.create(Till, Till)
    return {"till": till.id, "serial": till.value.serial}


@server.tool
async def ring(till: Handle[Till], item: str, ctx: Context) -> dict:
    landed_on = ctx.request.header("X-Replica")  # the balancer sets it
    till.value.ring(item, ctx.caller.subject, relayed=landed_on != os.environ["SOAK_NAME"])
    return {"roll": list(till.value.roll)}


@server.tool
async def close_till(till: Handle[Till]) -> None:
    await till.close()
