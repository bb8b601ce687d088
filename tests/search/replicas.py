"""Two replicas of tests/search/app.py."""

import sqlite3
from contextlib import closing, contextmanager

from tests.harness.processes import serve
from tests.harness.programs import ROOT


class Replicas:
    def __init__(self, expose, store, folder):
        self._ledger = folder / "ledger.db"
        self._env = {"EXPOSE": expose, "NONSTICK_STORE": store, "SHOP_LEDGER": self._ledger, "PYTHONPATH": ROOT}

    def start(self, **env):
        return serve(ROOT / "tests" / "search" / "app.py", env=self._env | env)

    def charges(self, cents):
        with closing(sqlite3.connect(self._ledger, timeout=30)) as ledger:
            return ledger.execute("SELECT count(*) FROM charges WHERE cents = ?", [cents]).fetchone()[0]


@contextmanager
def replicas(expose, store, folder):
    shop = Replicas(expose, store, folder)
    with shop.start() as shop.a, shop.start() as shop.b:
        yield shop
