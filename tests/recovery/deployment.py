"""The test's side of `outside`: replicas on one store, and what they have done."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.replicas import ops
from tests.harness.wire import TASKS, Wire


class Deployment:
    def __init__(self, folder, store):
        self.store = store
        self.app = "shop.py"
        self.env = {"NONSTICK_STORE": store, "FOLDER": str(folder)}
        self._folder = folder
        (folder / "ledger").touch()

    def replica(self, holds=False, **limits):
        env = self.env | {"LIMITS": json.dumps({"lease": 1} | limits)} | ({"HOLDS": "yes"} if holds else {})
        return serve(Path(__file__).with_name(self.app), env=env)

    def notes(self, order):
        lines = (self._folder / "ledger").read_text().splitlines()
        return [what for each, what in map(json.loads, lines) if each == order]

    def story(self, order):
        return " ".join(self.notes(order))

    async def hold(self, order, call):
        """Start a call, and give its future once its order is held up."""
        before, future = self.notes(order).count("held"), asyncio.ensure_future(call)
        await eventually(lambda: self.notes(order).count("held") > before)
        return future

    def open_gate(self):
        (self._folder / "gate").touch()

    def freeze(self, replica):
        """Not while it has the write lock of a SQLite store, which would stop the other replicas too."""
        if not self.store.startswith("sqlite:///"):
            replica.signal(signal.SIGSTOP)
            return
        with closing(sqlite3.connect(self.store.removeprefix("sqlite:///"), timeout=PATIENCE)) as db:
            db.execute("BEGIN IMMEDIATE")
            replica.signal(signal.SIGSTOP)

    async def operations(self):
        return await ops("list", "--status", "all", "--json", "--store", self.store)

    async def statuses(self):
        """Once no operation is running. This only reads the store, so it sets no replica going."""

        async def at_rest():
            statuses = sorted(each["status"] for each in await self.operations())
            return "running" not in statuses and statuses

        return await eventually(at_rest)


def call(replica, tool, order, task=False, **arguments):
    return Wire(replica.url, capabilities=TASKS if task else {}).call(tool, {"order": order} | arguments)


async def kill(replica, calls):
    replica.kill()
    await asyncio.gather(*calls, return_exceptions=True)


async def stop(replica):
    replica.signal(signal.SIGTERM)
    assert await asyncio.to_thread(replica.popen.wait, PATIENCE) == 0, replica.log()
