"""Processes of payouts.py, one of which is frozen between "begun" and its effect."""

import asyncio
import signal
from pathlib import Path

from tests.harness.processes import eventually, serve
from tests.harness.replicas import ops


class Payouts:
    def __init__(self, folder, store):
        self.store, self.ledger, self.gate = store, folder / "ledger", folder / "gate"
        self.ledger.touch()

    def replica(self, **env):
        env |= {"NONSTICK_STORE": self.store, "LEDGER": self.ledger}
        return serve(Path(__file__).with_name("payouts.py"), env=env)

    def keys(self):
        return self.ledger.read_text().split()

    async def freeze(self, replica, call):
        """Start a call, and stop its replica in the step until the lease lapses. Gives its future and operation."""
        future = asyncio.ensure_future(call)
        await eventually(self.gate.with_suffix(".reached").exists)
        replica.signal(signal.SIGSTOP)
        [doubt] = await eventually(lambda: ops("list", "--json", "--store", self.store))
        return future, doubt["id"]

    def wake(self, replica):
        self.gate.touch()
        replica.signal(signal.SIGCONT)
