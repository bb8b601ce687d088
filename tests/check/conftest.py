import asyncio
import shlex
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer

from nonstick.check import run_checks
from tests.check.faulty import Shop
from tests.harness.processes import PATIENCE, free_port

WORKFLOW = Path(__file__).with_name("workflow.toml")


class Pair:
    """Two replicas of the faulty shop, on the test's own event loop."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.otlp_port, self._tracing = free_port(), {}

    async def start(self, *faults, ttl=3600):
        collector = f"http://127.0.0.1:{self.otlp_port}" if "traced" in faults else None
        servers = [TestServer(Shop(name, self.folder, faults, ttl, collector).app) for name in "AB"]
        self.urls = [str((await self._stack.enter_async_context(each)).make_url("/mcp")) for each in servers]
        self._tracing = {"otlp_port": self.otlp_port} if collector else {}
        return self

    async def check(self, *only, urls=None, **options):
        options = {"workflow": WORKFLOW, "timeout": PATIENCE, "wait": PATIENCE} | self._tracing | options
        return await asyncio.to_thread(run_checks, *(self.urls if urls is None else urls), only=only, **options)

    def workflow(self, old, new):
        text = WORKFLOW.read_text()
        assert old in text
        (edited := self.folder / "edited.toml").write_text(text.replace(old, new))
        return edited

    def command(self, *faults):
        return shlex.join([sys.executable, str(WORKFLOW.with_name("faulty.py")), "{port}", str(self.folder), *faults])


@pytest.fixture
async def pair(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    async with AsyncExitStack() as stack:
        yield Pair(tmp_path, stack)
