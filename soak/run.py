"""One run on one store: a rolling restart, then every other fault, then an audit in the calm."""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from nonstick import Server
from tests.harness.programs import ROOT

from . import audit, judge, services, warehouse
from .faults import Faults
from .orders import LEAVES, NEW, PLAIN, REFUSAL
from .shoppers import Shoppers
from .site import Site

_SHOPPERS = 48
# These are logged with their errors: a try or a check that meets a crashed database, and a second try that is refused.
_EXPECTED = re.compile(rf"(Try \d+|The check) of step '(undo )?save#\d+'|Try \d+ of step 'ship#1'.*{REFUSAL}$", re.S)


@dataclass
class Outcome:
    counts: dict
    violations: list
    failures: list


def soak(store, checkouts, seed, *, once=True, check=True, provider_seconds=0.05):
    # Not in the system's temporary folder, which may be in memory: a commit must reach a disk.
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="soak-", dir=ROOT / "build") as folder:
        with Site(Path(folder), store, provider_seconds, once=once, check=check) as site:
            site.open()
            outcome = asyncio.run(_run(site, checkouts, seed, check))
        outcome.violations += [(judge.CRASH, each) for each in _tracebacks("\n".join(site.logs))]
        return outcome


def _tracebacks(logs):
    records = re.split(r"^(?=\d{4}-\d\d-\d\d )", logs, flags=re.M)
    return [each for each in records if "Traceback" in each and not _EXPECTED.search(each)]


async def _run(site, checkouts, seed, check):
    began, server = time.monotonic(), Server("shop", store=site.store)
    async with Shoppers(site, seed, plain_edits=not check) as shoppers:
        await shoppers.open()
        orders, crowd = shoppers.orders, min(_SHOPPERS, max(8, checkouts // 20))
        faults = Faults(site, seed, lambda: len(orders))
        packing = asyncio.create_task(warehouse.pack(site.ledger, server, seed))
        shoppers.callback(packing.cancel)
        try:
            _progress("rolling restart", orders)
            await _shop_during(shoppers, crowd, faults.roll)
            found = [(judge.ROLLING, failure) for order in orders for failure in order.failures]
            counts = {"Calls during the rolling restart": shoppers.calls.total()}
            _progress("faults", orders)
            cutting = asyncio.create_task(asyncio.to_thread(faults.cut))
            await _shop_during(shoppers, crowd, faults.storm, checkouts)
        finally:
            faults.stop.set()
        await cutting
        counts = _kinds(orders) | counts | _results(shoppers)
        _progress("audit", orders)
        if not check:
            await audit.settle_by_hand(server.operations, site.ledger)
        found += [(judge.UNFINISHED, str(each)) for each in await audit.unfinished(server.operations)]
        await audit.ask_again(shoppers, _SHOPPERS)
    books = judge.Books.read(site.ledger, site.rows())
    counts |= _effects(orders, books, *services.checks(site.ledger))
    counts |= {f"Faults: {name}": count for name, count in sorted(faults.counts.items())}
    counts |= {"Faults: steps of key rotation": site.rotations, "Seconds": round(time.monotonic() - began)}
    found += judge.violations(orders, books, shoppers.questions, site.once_paused)
    if not check:
        found = [(rule, evidence) for rule, evidence in found if rule != judge.UNKNOWN]
    return Outcome(counts, found, [failure for order in orders for failure in order.failures])


async def _shop_during(shoppers, crowd, trouble, *arguments):
    """A stuck order ends the run early, as each costs minutes."""
    troubled = asyncio.create_task(asyncio.to_thread(trouble, *arguments))
    await asyncio.gather(*(shoppers.shop(lambda: troubled.done() or shoppers.stuck) for _ in range(crowd)))
    if troubled.done():
        troubled.result()


def _kinds(orders):
    kinds = Counter()
    for order in orders:
        client = "new client" if order.revision == NEW else "old client"
        kinds[f"{client}, {'through the gateway' if order.gateway else 'direct'}"] += 1
        kinds["of which as a task"] += order.tool == "checkout_task" and order.revision == NEW
        kinds.update(f"of which {each}" for each in (order.habit, order.delivery) if each != PLAIN)
    ordered = sorted(kinds, key=lambda kind: (kind.startswith("of"), kind))
    return {"Checkouts": len(orders)} | {f"Checkouts: {kind}": kinds[kind] for kind in ordered}


def _results(shoppers):
    orders = shoppers.orders
    edits = Counter(told for order in orders for told in order.edits.values())
    return {
        "Calls in all, before the audit": shoppers.calls.total(),
        "Calls by the wrong user": shoppers.calls["by the wrong user"],
        "Calls that failed despite the client's retries": sum(len(order.failures) for order in orders),
        "Ended in a receipt": sum(bool(order.receipts) for order in orders),
        "Ended in the carrier's refusal": sum(order.refused for order in orders),
        "Ended in a reported unknown outcome": sum(bool(order.doubts) for order in orders),
        "Edits acknowledged": edits["done"],
        "Edits refused": edits["refused"],
        "Edits with a reported unknown outcome": edits["unknown"],
    }


def _effects(orders, books, found, missing):
    left = [order.basket for order in orders if order.habit == LEAVES]
    return {
        "Never returned: shipped": sum(bool(books.standing(each)) for each in left),
        "Never returned: undone": sum(bool(books.rows(each)) and not books.standing(each) for each in left),
        "Never returned: left before anything was done": sum(not books.rows(each) for each in left),
        "In the ledger: charges": len(books.all("charge")),
        "In the ledger: refunds": len(books.all("refund")),
        "In the ledger: shipments": len(books.all("shipment")),
        "In the ledger: requests dropped for their key": len(books.repeats),
        "Checks that found an interrupted request": found,
        "Checks that found none": missing,
    }


def _progress(phase, orders):
    print(f"{phase}, after {len(orders)} checkouts...", file=sys.stderr, flush=True)
