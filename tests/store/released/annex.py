"""A second server and a gateway, which leave in an archive's store each kind of thing that 0.2.0 added."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from nonstick import Caller, Context, Gateway, Limits, Server, SignIn, ToolError, step
from nonstick._auth.provider import fetch
from tests.gateway.cluster import Recorder, names, tool
from tests.harness.processes import eventually
from tests.harness.replicas import hosted, reason
from tests.harness.wire import Wire
from tests.signin.deployment import BASE, Host
from tests.signin.providers import CLIENT, MockOpenID

CENTURY = 100 * 365 * 24 * 3600
LASTING = dict.fromkeys(("retention", "question_ttl", "task_ttl", "history", "signal_ttl", "audit_ttl"), CENTURY)
ISSUER = "http://127.0.0.1:1"  # grants and owners are bound to it, so it cannot have the mock's port. Never contacted
APPROVER = Caller("bob", scopes=frozenset({"orders.approve"}))
SECRET = "alice's key to the wiki"

# By order, how `buy` goes on after its first step, and the status in which that leaves it.
STATUSES = {
    "done": "done",
    "declined": "failed",
    "broken": "stalled",
    "lost": "in_doubt",
    "dropped": "abandoned",
    "asleep": "waiting",
    "unpacked": "waiting",
    "unapproved": "waiting",
    "approved": "waiting",
}


def sign_in_at(provider):
    provider.issuer = provider.metadata["issuer"] = ISSUER
    provider.refreshable = False
    auth = SignIn(ISSUER, **CLIENT)
    auth._settings.provider._discover = lambda: fetch(f"{provider.url}/.well-known/openid-configuration")
    object.__setattr__(auth._settings, "refresh_ttl", CENTURY)  # the option allows a year
    return auth


def annex(store, auth, effects, *, mended):
    limits = Limits(**LASTING, wait=0.05)
    server = Server("annex", store=store, auth=auth, public_url=f"{BASE}/mcp", audit=True, limits=limits)
    server.service("wiki", ask="Type your key.")

    async def release(value: str, order: str) -> None:
        effects.append(f"release {value}")

    @step(undo=release)
    async def reserve(order: str) -> str:
        effects.append(f"reserve {order}")
        return f"the {order} seat"

    async def charge(order: str) -> str:
        effects.append(f"charge {order}")
        if order == "lost":
            raise TimeoutError
        if order == "declined" and not mended:
            raise ToolError("Declined.")
        return "paid"

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        seat = await ctx.step("reserve", reserve, order)
        if order in ("broken", "dropped") and not mended:
            raise KeyError(order)
        if order == "asleep":
            await ctx.sleep(CENTURY)
        if order.endswith("approved") and not await ctx.approve("May I?", scope="orders.approve"):
            raise ToolError("Not approved.")
        if order in ("approved", "unpacked", "packed early"):
            seat += f", {await ctx.wait_for(order, int)} g"
        return f"{seat}, {await ctx.step('charge', charge, order)}"

    @server.tool(read_only=True)
    async def wiki(ctx: Context) -> bool:
        return await ctx.token("wiki") == SECRET

    return server


@asynccontextmanager
async def running(store, *, mended):
    effects = []
    with MockOpenID() as provider:
        server = annex(store, sign_in_at(provider), effects, mended=mended)
        async with hosted(server) as url:
            host = Host(BASE, [url.removesuffix("/mcp")])
            yield SimpleNamespace(server=server, url=url, host=host, provider=provider, effects=effects)


async def bought(wire, order):
    """The reply to `buy`, once it has ended."""

    async def ended():
        reply = await wire.call("buy", {"order": order})
        return reason(reply.result) not in ("pending", "idempotency_key_in_progress") and reply

    return await eventually(ended)


async def statuses(operations):
    found = await operations.list(tool="buy")
    return {each["arguments"].split('"')[3]: each["status"] for each in found}


async def offered(store, description, monkeypatch):
    """The tools that a gateway offers, when its pinned upstream describes one of two like this."""
    monkeypatch.setenv("NONSTICK_STORE", store)
    with Recorder(tool("find", description=description), tool("send")) as upstream:
        async with hosted(Gateway({"mcpServers": {"crm": {"url": upstream.url, "pin": True}}})) as url:
            return names(await Wire(url).request("tools/list"))


async def fill(store, monkeypatch):
    """What the client, the operator and the identity provider hold afterwards."""
    assert await offered(store, "Find.", monkeypatch) == ["crm_find", "crm_send"]
    assert await offered(store, "Find and tell.", monkeypatch) == ["crm_send"]
    async with running(store, mended=False) as site:
        host, operations = await site.host.sign_in(), site.server.operations
        page = await host.browser.follow(await host.browser.get("/account/connect/wiki"))
        await host.browser.submit(page, secret=SECRET)
        wire = Wire(site.url, host.tokens["access_token"])
        assert (await wire.call("wiki")).text == "true"

        for order in STATUSES:
            await wire.call("buy", {"order": order})
        ids = {each["arguments"].split('"')[3]: each["id"] for each in await operations.list(tool="buy")}
        await operations.abandon(ids["dropped"])
        await operations.approve(ids["approved"], by=APPROVER)
        await site.server.signal("packed early", 250)

        async def settled():
            waits = (await operations.show(ids["approved"]))["waiting_for"]
            return [each["kind"] for each in waits] == ["signal"] and await statuses(operations) == STATUSES

        await eventually(settled)
        await eventually(lambda: operations.audit(tool="wiki"))
    return {
        "operations": ids,
        "client": host.client_id,
        "refresh token": host.tokens["refresh_token"],
        "provider's tokens": site.provider.access_tokens,
    }
