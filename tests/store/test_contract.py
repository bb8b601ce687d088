"""What the rest of the product relies on, the same on every store."""

import asyncio
import random

import pytest

from nonstick._store.base import ABSENT, KEEP, SWEEP_ROWS, StoreFullError, Write
from tests.harness.processes import eventually

MOMENT = 0.001


async def put(store, key, value=b"first", **options):
    write = Write(key, ABSENT, value, **options)
    assert await store.write(write)
    return write.version


async def put_expired(store, key, **options):
    version = await put(store, key, ttl=MOMENT, **options)
    await gone(store, key)
    return version


async def gone(store, key):
    async def absent():
        return await store.get(key) is None

    await eventually(absent)


async def test_a_row_is_inserted_only_if_absent(store, other):
    version = await put(store, "a", bytes(range(256)))
    assert not await other.write(Write("a", ABSENT, b"second"))
    row = await other.get("a")
    assert (row.value, row.version, row.ttl) == (bytes(range(256)), version, None)
    assert row.lease <= 0
    assert await other.get("b") is None


@pytest.mark.parametrize("size", [0, 5_000_000])
async def test_empty_and_large_values_are_kept(store, size):
    value = random.Random(1).randbytes(size)
    await put(store, "a", value)
    assert (await store.get("a")).value == value


async def test_a_row_is_replaced_or_deleted_only_at_its_version(store):
    first = await put(store, "a")
    second = Write("a", first, b"second")
    assert await store.write(second)
    assert not await store.write(Write("a", first, b"late"))
    assert not await store.write(Write("a", first, None))
    assert (await store.get("a")).value == b"second"
    assert await store.write(Write("a", second.version, None))
    assert await store.get("a") is None
    assert not await store.write(Write("a", second.version, b"revived"))


async def test_a_row_made_again_does_not_look_unchanged(store):
    first = await put(store, "a")
    assert await store.write(Write("a", first, None))
    await put(store, "a")
    assert not await store.write(Write("a", first, b"late"))


async def test_one_of_many_racing_inserts_wins(store, other):
    writes = [Write("a", ABSENT, b"%d" % n) for n in range(600)]
    won = await asyncio.gather(*((store, other)[n % 2].write(write) for n, write in enumerate(writes)))
    assert won.count(True) == 1
    assert (await store.get("a")).value == writes[won.index(True)].value


async def test_racing_transfers_lose_nothing_and_never_deadlock(store, other):
    keys = ["a", "b", "c"]
    for key in keys:
        await put(store, key, b"0")

    async def add(via, chosen):
        while True:
            rows = await asyncio.gather(*map(via.get, chosen))
            writes = [Write(k, row.version, b"%d" % (int(row.value) + 1)) for k, row in zip(chosen, rows, strict=True)]
            if await via.write(*writes):
                return

    rng = random.Random(1)
    choices = [rng.sample(keys, rng.randint(1, 3)) for _ in range(30)]
    await asyncio.gather(*(add((store, other)[n % 2], chosen) for n, chosen in enumerate(choices)))
    for key in keys:
        assert int((await store.get(key)).value) == sum(key in chosen for chosen in choices)


async def test_a_group_is_written_whole_or_not_at_all_and_spares_its_neighbours(store):
    version = await put(store, "b")
    outcomes = await asyncio.gather(
        store.write(Write("before", ABSENT, b"")),
        store.write(Write("a", ABSENT, b""), Write("b", version + 1, b"second"), Write("c", ABSENT, b"")),
        store.write(Write("after", ABSENT, b""), Write("b", version, b"third")),
    )
    assert outcomes == [True, False, True]
    rows = await asyncio.gather(*map(store.get, ["before", "a", "b", "c", "after"]))
    assert [row and row.value for row in rows] == [b"", None, b"third", None, b""]


async def test_an_expired_row_is_absent(store):
    version = await put_expired(store, "a", tag="old")
    assert await store.scan("old", 10) == []
    assert not await store.write(Write("a", version, b"late"))
    await put(store, "a", b"new")
    assert (await store.get("a")).ttl is None


async def test_a_write_keeps_sets_or_clears_the_expiry(store):
    version = await put(store, "a", ttl=1000)
    for ttl, expected in [(KEEP, 1000), (5000, 5000), (None, None), (KEEP, None)]:
        write = Write("a", version, b"", ttl)
        assert await store.write(write)
        version = write.version
        assert (await store.get("a")).ttl == (expected and pytest.approx(expected, abs=100))


async def test_a_scan_finds_unheld_rows_soonest_to_expire_first(store):
    await put(store, "later", ttl=2000, tag="t")
    await put(store, "sooner", ttl=1000, tag="t")
    await put(store, "elsewhere", ttl=10, tag="u")
    held = await put(store, "held", ttl=500, tag="t", lease=400)
    assert (await store.get("held")).lease == pytest.approx(400, abs=100)
    assert await store.scan("t", 10) == ["sooner", "later"]
    assert await store.write(Write("held", held, b"", KEEP, MOMENT, "t"))

    async def lapsed():
        return await store.scan("t", 2) == ["held", "sooner"]

    await eventually(lapsed)


async def test_a_limit_holds_under_a_race_and_counts_only_live_rows(store, other):
    await put_expired(store, "old", tag="t")
    inserts = [(store, other)[n % 2].write(Write(f"k{n}", ABSENT, b"", tag="t", limit=5)) for n in range(20)]
    outcomes = await asyncio.gather(*inserts, return_exceptions=True)
    assert outcomes.count(True) == 5
    assert sum(isinstance(outcome, StoreFullError) for outcome in outcomes) == 15
    with pytest.raises(StoreFullError):
        await store.write(Write("a", ABSENT, b""), Write("z", ABSENT, b"", tag="t", limit=5))
    assert await store.get("a") is None


async def test_a_child_needs_its_parent_and_goes_with_it(store):
    assert not await store.write(Write("child", ABSENT, b"", parent="parent"))
    version = await put(store, "parent")
    await put(store, "child", parent="parent")
    assert await store.write(Write("parent", version, b"", MOMENT))
    await gone(store, "parent")
    await store.sweep()
    assert await store.get("child") is None


async def test_a_sweep_is_bounded_and_spares_live_rows(store):
    await asyncio.gather(*(put(store, f"k{n}", ttl=MOMENT) for n in range(SWEEP_ROWS + 4)))
    await put_expired(store, "last")
    await put(store, "forever")
    await put(store, "live", ttl=1000)
    assert [await store.sweep() for _ in range(3)] == [SWEEP_ROWS, 5, 0]
    assert all(await asyncio.gather(store.get("forever"), store.get("live")))


async def test_events_have_one_order_without_gaps(store, other):
    assert await store.head() == 0
    for turn in range(10):
        await asyncio.gather(*((store, other)[n % 2].publish(f"{turn} {n}") for n in range(10)))
    events = await other.events(0, 1000)
    assert [position for position, _ in events] == list(range(1, 101))
    assert len({topic for _, topic in events}) == await store.head() == 100
    assert await store.events(40, 5) == events[40:45]


async def test_old_events_are_swept_but_positions_go_on(store, sql):
    for topic in "abc":
        await store.publish(topic)
    sql("UPDATE nonstick_events SET at = 0")
    await store.sweep()
    await store.publish("d")
    assert await store.events(0, 10) == [(3, "c"), (4, "d")]


async def test_a_cancelled_caller_does_not_disturb_its_batch(store):
    writes = [asyncio.create_task(store.write(Write(key, ABSENT, b""))) for key in "abc"]
    await asyncio.sleep(0)
    writes[1].cancel()
    assert await writes[0] and await writes[2]
    assert await store.get("b") is not None
