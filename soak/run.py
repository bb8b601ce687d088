"""One run on one store: the upgrade, a rolling deploy, then every other fault, then an audit in the calm."""

import asyncio
import re
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from nonstick import Server
from tests.harness.programs import ROOT

from . import audit, judge, tally, warehouse
from .approvers import Approvers
from .cashiers import Cashiers
from .deploy import Backlog
from .faults import Faults
from .issuer import Issuer
from .judge import rules
from .orders import FIRST, NO_REPLY, REFUSAL, RELEASED
from .shoppers import Shoppers
from .site import Site
from .upgrade import upgrade

_SHOPPERS = 48
_CHECKOUTS_A_CYCLE = 600
# These are logged with their errors: a try or a check that meets a crashed database, a second try that is refused, and
# the replies that release 0.1.0 is made to lose.
_EXPECTED = re.compile(
    rf"(Try \d+|The check) of step '(undo )?save#\d+'|Try \d+ of step 'ship#1'.*{REFUSAL}$|{NO_REPLY}$", re.S
)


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
            site.open(RELEASED if once else FIRST)
            outcome = asyncio.run(_Run(site, checkouts, seed, once, check).run())
        outcome.violations += [(rules.CRASH, each) for log in site.logs for each in _tracebacks(log)]
        return outcome


def _tracebacks(log):
    records = re.split(r"^(?=\d{4}-\d\d-\d\d )", log, flags=re.M)
    return [each for each in records if "Traceback" in each and not _EXPECTED.search(each)]


class _Run:
    """Without `once` nothing can be carried across an upgrade or a deploy, and no fault is needed to fail."""

    def __init__(self, site, checkouts, seed, once, check):
        self._site, self._checkouts, self._seed, self._once, self._check = site, checkouts, seed, once, check
        self._server = Server("shop", store=site.databases.store)
        self._issuer = Issuer(site.ledgers.tokens)
        self._shoppers = Shoppers(site, seed, plain_edits=not check)
        self._orders = self._shoppers.orders
        self._faults = Faults(site, self._issuer, seed, lambda: len(self._orders))
        self._crowd = min(_SHOPPERS, max(8, checkouts // 20))
        self._each = self._crowd // 4  # orders of each kind that cross the upgrade or the deploy
        self._cashiers = Cashiers(self._shoppers, seed, self._crowd // 4)
        self._counts, self._found = {}, []

    async def run(self):
        began, site = time.monotonic(), self._site
        async with self._issuer.listening(site.ports["issuer"]), self._shoppers:
            await self._shoppers.open()
            if self._once:
                self._progress("upgrade")
                self._counts |= await upgrade(site, self._shoppers, self._each, self._check)
            await self._shoppers.connect_wallets()
            approvers = Approvers(site, self._orders)
            async with _meanwhile(warehouse.pack(site.ledgers.requests, self._server, self._seed), approvers.work()):
                async with _meanwhile(self._cashiers.work()):
                    await (self._break_things() if self._once else self._shop(self._enough))
                self._counts = tally.of_shoppers(self._shoppers) | self._counts
                await self._audit()
        return self._judge(time.monotonic() - began)

    async def _break_things(self):
        faults, backlog = self._faults, Backlog(self._site, self._shoppers, self._server, self._each)
        try:
            self._progress("rolling deploy")
            await backlog.place()
            calls = self._shoppers.calls.total()
            await self._shop_during(faults.roll)
            self._found += [(rules.ROLLING, failure) for order in self._orders for failure in order.failures]
            self._counts["Calls during the first rolling deploy"] = self._shoppers.calls.total() - calls
            await backlog.release()
            self._progress("faults")
            cutting = asyncio.create_task(asyncio.to_thread(faults.cut))
            await self._shop_during(faults.storm, self._checkouts, max(1, self._checkouts // _CHECKOUTS_A_CYCLE))
        finally:
            faults.stop.set()
        await cutting
        await backlog.collect()

    async def _shop_during(self, trouble, *arguments):
        troubled = asyncio.create_task(asyncio.to_thread(trouble, *arguments))
        await self._shop(troubled.done)
        if troubled.done():
            troubled.result()

    async def _shop(self, done):
        """A stuck order ends the run early, as each costs minutes."""
        shoppers = self._shoppers
        await asyncio.gather(*(shoppers.shop(lambda: done() or shoppers.stuck) for _ in range(self._crowd)))

    def _enough(self):
        return len(self._orders) >= self._checkouts

    async def _audit(self):
        self._progress("audit")
        operations, settled = self._server.operations, 0
        if not self._check:
            settled = await audit.settle_by_hand(operations, self._site.ledgers.requests)
        unfinished = await audit.unfinished(operations)
        self._found += [(rules.UNFINISHED, str(each)) for each in unfinished]
        self._counts |= tally.of_operations(unfinished, settled)
        await audit.ask_again(self._shoppers, _SHOPPERS)

    def _judge(self, seconds):
        site, orders = self._site, self._orders
        books = judge.Books.read(site.ledgers, site.databases.rows(), site.stops)
        counts = self._counts | tally.of_effects(books, orders, site.ledgers.checks.read())
        counts |= tally.of_approvals(books, orders) | tally.of_tokens(books) | tally.of_tills(books, self._cashiers)
        counts |= {f"Faults: {name}": count for name, count in self._faults.counts.items()}
        counts |= {"Faults: steps of key rotation": site.rotations, "Seconds": round(seconds)}
        found = [*self._found, *judge.violations(books, orders, self._shoppers.questions, self._cashiers.shifts)]
        if not self._check:
            found = [(rule, evidence) for rule, evidence in found if rule != rules.UNKNOWN]
        return Outcome(counts, found, [failure for order in orders for failure in order.failures])

    def _progress(self, phase):
        print(f"{phase}, after {len(self._orders)} checkouts...", file=sys.stderr, flush=True)


@asynccontextmanager
async def _meanwhile(*works):
    """Run these for as long as the block lasts. An error in one ends the run."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
        yield
        for task in tasks:
            task.cancel()
