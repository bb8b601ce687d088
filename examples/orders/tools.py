"""The MCP server: tools for customers, and for those who approve their large orders."""

from datetime import timedelta

from pydantic import BaseModel, Field, PositiveInt

from nonstick import Caller, Context, Limits, OperationError, Server, StaticTokens, ToolError

from . import providers, service, steps
from .database import Session
from .settings import APPROVAL_ABOVE_CENTS, APPROVAL_TIMEOUT, PACKING_TIMEOUT, STORE_URL

APPROVER = "orders.approve"

server = Server(
    "orders",
    store=STORE_URL,
    auth=StaticTokens({"alice-token": "alice", "maria-token": Caller("maria", scopes=frozenset({APPROVER}))}),
    tool_errors=(service.OrderError, providers.CardDeclined, OperationError),
    limits=Limits(lease=3, wait=2),  # short, so that you need not wait to see a takeover or a pending call
)


class Packed(BaseModel):
    """What the warehouse says when it has packed an order."""

    order_id: int = Field(gt=0, lt=2**31)
    grams: PositiveInt
    at_dock_in: timedelta = timedelta(0)


class Approval(BaseModel):
    operation: str
    name: str
    message: str


@server.tool(once="reference")
async def place_order(reference: str, sku: str, ctx: Context, quantity: PositiveInt = 1) -> str:
    """Buy a kettle or an oven, and have it shipped. Make up a reference for each order, and keep it when you repeat."""
    quote = await ctx.step("quote", steps.get_quote, ctx.caller.subject, reference, sku, quantity)
    if not await ctx.confirm(f"Order {quote}?"):
        raise ToolError("The order was not confirmed.")
    if quote.cents > APPROVAL_ABOVE_CENTS:
        request = f"{quote.customer} wants {quote}."
        if not await ctx.approve(request, scope=APPROVER, timeout=APPROVAL_TIMEOUT):
            raise ToolError("The order was not approved.")

    order_id = await ctx.step("reserve", steps.reserve, quote)
    await ctx.step("charge", steps.charge, quote, ctx.key("charge"))

    packed = await ctx.wait_for(f"packed:{order_id}", Packed, timeout=PACKING_TIMEOUT)
    if packed is None:
        raise ToolError("The warehouse did not pack the order in time.")
    await ctx.sleep(packed.at_dock_in)

    tracking = await ctx.step("ship", steps.ship, order_id, packed.grams, ctx.key("ship"))
    await ctx.step("record", steps.record, order_id, tracking)
    return f"Order {order_id} is shipped as {tracking}."


@server.tool(read_only=True)
async def list_orders(ctx: Context) -> str:
    """List your orders. One that waits for approval is not among them yet."""
    async with Session() as session:
        orders = await service.orders_of(session, ctx.caller.subject)
    lines = [f"Order {each.id} ({each.reference}): {each.quantity} x {each.sku}, {each.status}" for each in orders]
    return "\n".join(lines) or "You have no orders."


@server.tool(read_only=True, scopes=[APPROVER])
async def list_approvals() -> list[Approval]:
    """List the orders that wait for approval, oldest first."""
    approvals, after = [], None
    while page := await server.operations.list(status="waiting", tool="place_order", after=after):
        approvals += [
            Approval(operation=operation["id"], name=wait["name"], message=wait["message"])
            for operation in page
            for wait in operation["waiting_for"]
            if wait["kind"] == "approval"
        ]
        after = page[-1]["id"]
    return approvals


@server.tool(scopes=[APPROVER])
async def decide(operation: str, name: str, approve: bool, ctx: Context) -> str:
    """Approve or reject an order, by the operation and name that list_approvals gave."""
    if approve:
        await server.operations.approve(operation, by=ctx.caller, approval=name)
        return "Approved."
    await server.operations.reject(operation, by=ctx.caller, approval=name)
    return "Rejected."
