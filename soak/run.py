"""One run on one store: a rolling restart, then every other fault, then an audit in the calm."""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nonstick import OperationError, Server
from tests.harness.programs import ROOT

from . import judge
from .faults import Faults
from .shoppers import NEW, Shoppers
from .site import LEASE, Site

_SHOPPERS = 48


@dataclass
class Outcome:
    counts: dict
    violations: list
    failures: list


def soak(store, checkouts, seed, *, once=True, provider_seconds=0.05):
    # Not in the system's temporary folder, which may be in memory: a commit must reach a disk.
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="soak-", dir=ROOT / "build") as folder:
        with Site(Path(folder), store, once, provider_seconds) as site:
            site.open()
            outcome = asyncio.run(_run(site, checkouts, seed))
        tracebacks = re.findall(r"^Traceback.*\n(?: .*\n)*.*", "\n".join(site.logs), re.M)
        outcome.violations += [(judge.CRASH, each) for each in tracebacks]
        return outcome


async def _run(site, checkouts, seed):
    began = time.monotonic()
    async with Shoppers(site, seed) as shoppers:
        await shoppers.open()
        orders, crowd = shoppers.orders, min(_SHOPPERS, max(8, checkouts // 20))
        faults = Faults(site, seed, lambda: len(orders))
        try:
            _progress("rolling restart", orders)
            await _shop_during(shoppers, crowd, faults.roll)
            rolled = [(judge.ROLLING, failure) for order in orders for failure in order.failures]
            counts = {"Calls during the rolling restart": shoppers.calls.total()}
            _progress("faults", orders)
            cutting = asyncio.create_task(asyncio.to_thread(faults.cut))
            await _shop_during(shoppers, crowd, faults.storm, checkouts)
        finally:
            faults.stop.set()
        await cutting
        counts = _kinds(orders) | counts | _results(shoppers, judge.read_ledger(site.ledger))
        _progress("audit", orders)
        await asyncio.sleep(LEASE)  # so that whatever was interrupted has lapsed
        await _audit(site, shoppers, crowd)
    charges = judge.read_ledger(site.ledger)
    counts["Charges in the ledger after the audit"] = sum(map(len, charges.values()))
    counts |= {f"Faults: {name}": count for name, count in sorted(faults.counts.items())}
    counts |= {"Faults: steps of key rotation": site.rotations, "Seconds": round(time.monotonic() - began)}
    found = [*rolled, *judge.violations(orders, charges, shoppers.questions)]
    return Outcome(counts, found, [failure for order in orders for failure in order.failures])


async def _shop_during(shoppers, crowd, trouble, *arguments):
    """A stuck order ends the run early, as each costs minutes."""
    troubled = asyncio.create_task(asyncio.to_thread(trouble, *arguments))
    await asyncio.gather(*(shoppers.shop(lambda: troubled.done() or shoppers.stuck) for _ in range(crowd)))
    if troubled.done():
        troubled.result()


async def _audit(site, shoppers, crowd):
    """Read every basket and ask for every receipt again. Settle each doubt from the ledger, as an operator would."""
    operations, charges = Server("shop", store=site.store).operations, judge.read_ledger(site.ledger)

    async def check(order):
        await shoppers.look(order)
        told = bool(order.receipts)
        await shoppers.pay(order)
        if order.doubt and not told:
            receipt = next(iter(charges[order.basket]), None)
            with suppress(OperationError):  # the order then gets no receipt, which the judge reports
                await operations.resolve(order.doubt, happened=receipt is not None, value=receipt)
            await shoppers.pay(order)

    async def work(queue):
        for order in queue:
            if not order.stuck:
                await shoppers.bounded(order, check(order))

    queue = iter(shoppers.orders)
    await asyncio.gather(*(work(queue) for _ in range(crowd)))


def _kinds(orders):
    kinds = Counter()
    for order in orders:
        client = "new client" if order.revision == NEW else "old client"
        kinds[f"{client}, {'through the gateway' if order.gateway else 'direct'}"] += 1
        kinds["of which as a task"] += order.tool == "checkout_task" and order.revision == NEW
        kinds["of which with a key for the provider"] += order.tool == "checkout_keyed"
        kinds[f"of which {order.habit}"] += 1
    del kinds["of which plain"]
    ordered = sorted(kinds, key=lambda kind: (kind.startswith("of"), kind))
    return {"Checkouts": len(orders)} | {f"Checkouts: {kind}": kinds[kind] for kind in ordered}


def _results(shoppers, charges):
    orders = shoppers.orders
    unknown = [order for order in orders if order.doubt and not order.receipts]
    edits = Counter(told for order in orders for told in order.edits.values())
    return {
        "Calls in all, before the audit": shoppers.calls.total(),
        "Calls by the wrong user": shoppers.calls["by the wrong user"],
        "Calls that failed despite the client's retries": sum(len(order.failures) for order in orders),
        "Ended in a receipt": sum(bool(order.receipts) for order in orders),
        "Ended in a reported unknown outcome": len(unknown),
        "Ended in a reported unknown outcome, and was charged": sum(order.basket in charges for order in unknown),
        "Edits acknowledged": edits["done"],
        "Edits refused": edits["refused"],
        "Edits with a reported unknown outcome": edits["unknown"],
    }


def _progress(phase, orders):
    print(f"{phase}, after {len(orders)} checkouts...", file=sys.stderr, flush=True)
