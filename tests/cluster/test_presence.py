"""A replica is sure of its own presence only while its row cannot have lapsed."""

import asyncio

import pytest

from nonstick import Limits
from nonstick._cluster.presence import Presence
from nonstick._runtime.runtime import Runtime, Settings

LEASE = 0.2


@pytest.mark.parametrize("late", ["write", "reply"])
async def test_a_renewal_that_outlasts_the_row_leaves_the_replica_unsure(tmp_path, monkeypatch, late):
    runtime = Runtime(Settings("presence", Limits(lease=LEASE), f"sqlite:///{tmp_path / 'store.db'}"))
    presence, write = Presence(runtime, "a"), runtime.store.write

    async def slow_write(row):
        await asyncio.sleep(LEASE * (late == "write"))
        written = await write(row)
        await asyncio.sleep(LEASE * (late == "reply"))
        return written

    try:
        await presence.renew()
        monkeypatch.setattr(runtime.store, "write", slow_write)
        await presence.renew()
        assert presence.steady_for == 0
    finally:
        await runtime.close()
