"""Release 0.1.0 runs as real processes, is given one of everything to do, and has its store upgraded under it."""

import asyncio
import json
from collections import Counter
from pathlib import Path

from nonstick._store.location import open_store
from tests.gateway.cluster import AUTH, gateway, tool
from tests.harness.processes import eventually, serve
from tests.harness.replicas import agreed, polled
from tests.harness.wire import NO, TASKS, YES, Wire

UPSTREAM_TOOLS = [tool("send"), tool("cut"), tool("fail"), tool("ask")]

_DEPOT = Path(__file__).with_name("depot.py")
_QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}


def keyed(key):
    return {"meta": {"nonstick/idempotencyKey": key}}


def _ask(params):
    if "requestState" not in params:
        return {"resultType": "input_required", "inputRequests": {"q": _QUESTION}, "requestState": "upstream's"}
    return {
        "content": [{"type": "text", "text": f"{params['requestState']} {params['inputResponses']['q']['action']}"}]
    }


class Site:
    """One store, one ledger and one upstream, for the servers and gateways of either release."""

    def __init__(self, folder, store, release, upstream):
        self.store, self.upstream = store, upstream
        self.gate, self._ledger, self._config = folder / "gate", folder / "ledger", folder / "gateway.json"
        self._ledger.touch()
        self._config.write_text(json.dumps({"mcpServers": {"up": {"url": upstream.url, "once": True}}, "auth": AUTH}))
        failed = {"content": [{"type": "text", "text": "Declined."}], "isError": True}
        upstream.results |= {"cut": None, "fail": failed, "ask": _ask}
        self._new = {"NONSTICK_STORE": store, "LEDGER": self._ledger}
        self._old = self._new | {"PYTHONPATH": release / "src", "GATE": self.gate}

    def server(self, *, old):
        return serve(_DEPOT, env=self._old if old else self._new)

    def gateway(self, *, old):
        return gateway(self._config, env=self._old if old else self._new)

    def ledger(self):
        return [json.loads(line) for line in self._ledger.read_text().splitlines()]

    def effects(self, order):
        return Counter(step for each, step, _ in self.ledger() if each == order)

    def keys(self, order):
        """Those of its charges, in order."""
        return [key for each, step, key in self.ledger() if (each, step) == (order, "charge")]


async def upgrade(url):
    store = open_store(url)
    try:
        await store.get("any")
    finally:
        await store.close()


async def make_calls(wire):
    """What the client holds afterwards, by order."""
    held = {"handles": (await wire.call("create")).result["structuredContent"]}
    await wire.call("add", {"basket": held["handles"]["basket"], "cents": 20})
    held["declined basket"] = {"basket": (await wire.call("create")).result["structuredContent"]["basket"]}
    await wire.call("checkout", held["declined basket"] | {"order": "declined basket"})
    for order in ("done", "declined", "lost", "lost for good"):
        held[order] = (await wire.call("buy", {"order": order})).result
    for order in ("done plain", "declined plain"):
        await wire.call("buy_plain", {"order": order})
    await wire.call("buy", {"order": "lost safely", "retry": True})
    for order in ("whole", "lost whole", "declined whole"):
        held[order] = (await wire.call("whole", {"order": order}, **keyed(order))).result
    await agreed(wire, "buy", {"order": "declined after yes", "ask": True})
    for name in ("buy", "buy_plain"):
        held[f"asked {name}"] = await wire.call(name, {"order": f"asked {name}", "ask": True})
    first = await wire.call("ask_twice", {"order": "twice"})
    held["twice"] = await wire.call("ask_twice", {"order": "twice"}, **first.answered(YES))
    return held


async def start_tasks(site, wire):
    """Their ids, by order. The slow ones are in their charges when this returns."""
    ids = {}

    async def start(order, name="buy_later", **options):
        ids[order] = (await wire.call(name, {"order": order} | options)).result["taskId"]
        return ids[order]

    for order in ("done task", "declined task", "lost task"):
        await polled(wire, await start(order))
    await polled(wire, await start("done plain task", "buy_plain_later"))
    for order in ("waiting task", "cancelled task", "refused task"):
        asked = await polled(wire, await start(order, ask=True), "input_required")
    responses = dict.fromkeys(asked["inputRequests"], NO)
    await wire.request("tasks/update", taskId=ids["refused task"], inputResponses=responses)
    await wire.request("tasks/cancel", taskId=ids["cancelled task"])
    for order in ("cancelled task", "refused task"):
        await polled(wire, ids[order])
    await start("slow task")
    await start("slow safe task", retry=True)
    await start("slow plain task", "buy_plain_later", retry=True)
    await eventually(lambda: all(site.keys(order) for order in ids if order.startswith("slow")))
    return ids


async def call_upstream(wire):
    return {name: await wire.call(f"up_{name}", **keyed("k")) for name in ("send", "cut", "fail", "ask")}


async def hand_over(site, server, gateway):
    """Upgrade the store while a call and some tasks are in their steps. Gives what 0.1.0 had told its client."""
    wire, tasks = Wire(server.url, "alice"), Wire(server.url, "alice", TASKS)
    held = await make_calls(wire)
    ids = await start_tasks(site, tasks)
    polls = {order: (await tasks.request("tasks/get", taskId=id)).result for order, id in ids.items()}
    upstream = await call_upstream(Wire(gateway.url, "alice"))
    running = asyncio.create_task(wire.call("buy", {"order": "slow"}))
    await eventually(lambda: site.keys("slow"))
    await upgrade(site.store)
    running.cancel()
    await asyncio.wait([running])
    return held, polls, upstream
