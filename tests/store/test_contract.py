"""Values and notifications: what the rest of the product relies on, the same on every store."""

import asyncio
import random

import pytest

from nonstick._store.base import SWEEP_ROWS, StoreError, StoreFullError
from nonstick._store.rows import ABSENT, KEEP, Renewal, Write
from tests.harness.processes import eventually
from tests.store.writes import MOMENT, about, every_store, put, put_expired, text

module_store_url = every_store

ODD = ' {"b": "\\u0000\\ud800é😀", "a": 1.50, "a": 1e999}\n'.encode()  # JSON that any tidying would change


async def test_a_row_is_inserted_only_if_absent(store, other):
    version = await put(store, "a", ODD)
    assert not await other.write(Write("a", ABSENT, b"2"))
    row = await other.get("a")
    assert (row.value, row.version, row.ttl) == (ODD, version, None)
    assert row.lease <= 0
    assert await other.get("b") is None


@pytest.mark.parametrize("size", [2, 16_384, 16_385, 5_000_000])
async def test_short_and_long_values_are_kept(store, size):
    value = text(size)
    await put(store, "a", value)
    assert (await store.get("a")).value == value


async def test_a_row_is_replaced_or_deleted_only_at_its_version(store):
    first = await put(store, "a")
    second = Write("a", first, b"2")
    assert await store.write(second)
    assert not await store.write(Write("a", first, b"4"))
    assert not await store.write(Write("a", first, None))
    assert (await store.get("a")).value == b"2"
    assert await store.write(Write("a", second.version, None))
    assert await store.get("a") is None
    assert not await store.write(Write("a", second.version, b"5"))


async def test_a_row_made_again_does_not_look_unchanged(store):
    first = await put(store, "a")
    assert await store.write(Write("a", first, None))
    await put(store, "a")
    assert not await store.write(Write("a", first, b"4"))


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
        store.write(Write("before", ABSENT, b"0")),
        store.write(Write("a", ABSENT, b"0"), Write("b", version + 1, b"2"), Write("c", ABSENT, b"0")),
        store.write(Write("after", ABSENT, b"0"), Write("b", version, b"3")),
    )
    assert outcomes == [True, False, True]
    rows = await asyncio.gather(*map(store.get, ["before", "a", "b", "c", "after"]))
    assert [row and row.value for row in rows] == [b"0", None, b"3", None, b"0"]


async def test_an_expired_row_is_absent(store):
    version = await put_expired(store, "a", tag="old")
    assert await store.scan("old", 10) == []
    assert not await store.write(Write("a", version, b"4"))
    await put(store, "a", b"6")
    assert (await store.get("a")).ttl is None


async def test_a_write_keeps_sets_or_clears_the_expiry(store):
    version = await put(store, "a", ttl=1000)
    for ttl, expected in [(KEEP, 1000), (5000, 5000), (None, None), (KEEP, None)]:
        write = Write("a", version, b"0", ttl)
        assert await store.write(write)
        version = write.version
        assert (await store.get("a")).ttl == (expected and pytest.approx(expected, abs=100))


async def test_a_scan_finds_unheld_rows_soonest_to_expire_first(store):
    await put(store, "later", ttl=2000, tag="t")
    await put(store, "never", tag="t")
    await put(store, "sooner", ttl=1000, tag="t")
    await put(store, "elsewhere", ttl=10, tag="u")
    held = await put(store, "held", ttl=500, tag="t", lease=400)
    assert (await store.get("held")).lease == pytest.approx(400, abs=100)
    assert await store.scan("t", 10) == ["sooner", "later", "never"]
    assert await store.write(Write("held", held, b"0", KEEP, MOMENT, "t"))

    async def lapsed():
        return await store.scan("t", 2) == ["held", "sooner"]

    await eventually(lapsed)


async def test_a_limit_holds_under_a_race_and_counts_only_live_rows(store, other):
    await put_expired(store, "old", tag="t")
    inserts = [(store, other)[n % 2].write(Write(f"k{n}", ABSENT, b"0", tag="t", limit=5)) for n in range(20)]
    outcomes = await asyncio.gather(*inserts, return_exceptions=True)
    assert outcomes.count(True) == 5
    assert sum(isinstance(outcome, StoreFullError) for outcome in outcomes) == 15
    with pytest.raises(StoreFullError):
        await store.write(Write("a", ABSENT, b"0"), Write("z", ABSENT, b"0", tag="t", limit=5))
    assert await store.get("a") is None


async def test_a_limit_follows_the_writes_before_it(store):
    def limited(key):
        return Write(key, ABSENT, b"0", tag="t", limit=2)

    first, second = await put(store, "a", tag="t"), await put(store, "b", tag="t")
    outcomes = await asyncio.gather(
        store.write(limited("c")),
        store.write(Write("a", first, None), limited("d"), limited("e")),
        store.write(Write("a", first, None), limited("f")),
        store.write(limited("g")),
        store.write(Write("b", second, b"0", tag="u"), Write("h", ABSENT, b"0")),
        store.write(limited("a")),
        store.write(limited("i")),
        return_exceptions=True,
    )
    assert [outcome is True for outcome in outcomes] == [False, False, True, False, True, True, False]
    assert sorted(await store.scan("t", 10)) == ["a", "f"]


async def test_a_write_that_is_stale_and_full_is_stale_and_an_update_has_no_limit(store):
    version = await put(store, "a", tag="t")
    assert not await store.write(Write("a", ABSENT, b"2", tag="t", limit=1))
    assert not await store.write(Write("b", ABSENT, b"2", tag="t", limit=1), Write("a", version + 1, b"2"))
    assert [(await store.get("a")).value, await store.get("b")] == [b"1", None]
    assert await store.write(Write("a", version, b"2", tag="t", limit=1))


async def test_an_absent_row_cannot_be_deleted_and_an_expired_one_can_be_replaced_in_a_group(store):
    assert not await store.write(Write("a", ABSENT, None))
    assert not await store.write(Write("a", ABSENT, None), Write("b", ABSENT, b"0"))
    version = await put_expired(store, "a")
    assert not await store.write(Write("a", version, b"2"), Write("b", ABSENT, b"0"))
    assert await store.write(Write("a", ABSENT, b"2", KEEP), Write("b", ABSENT, b"0"))
    assert (await store.get("a")).ttl is None
    assert await store.sweep() == 0


async def test_a_group_names_each_row_once(store):
    with pytest.raises(ValueError, match="different rows"):
        await store.write(Write("a", ABSENT, b"1"), Write("a", ABSENT, b"2"))


@pytest.mark.parametrize("bad", [b"", b"hunter2", b"NaN", b"1 2", b"1\0", b'"\xff"', b"[1,]", b"[" * 5000], ids=len)
async def test_a_value_that_is_not_json_is_refused_alone(store, bad):
    writes = [Write("a", ABSENT, b"1"), Write("b", ABSENT, bad), Write("c", ABSENT, b"3")]
    before, refusal, after = await asyncio.gather(*map(store.write, writes), return_exceptions=True)
    assert before is after is True
    assert isinstance(refusal, StoreError) and "hunter2" not in str(refusal)
    assert await store.get("b") is None


async def test_a_renewal_needs_the_version_and_leaves_it(store):
    version = await put(store, "a", ttl=1000, lease=MOMENT)
    assert not await store.renew(Renewal("a", version + 1, 400))
    assert not await store.renew(Renewal("b", version, 400))
    assert await store.renew(Renewal("a", version, 400))
    assert await store.get("a") == (b"1", version, about(1000), about(400))
    assert await store.renew(Renewal("a", version, 800, 5000))
    assert await store.get("a") == (b"1", version, about(5000), about(800))
    assert not await store.renew(Renewal("old", await put_expired(store, "old"), 400, 1000))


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
    events = await other.notifications(0, 1000)
    assert [position for position, _ in events] == list(range(1, 101))
    assert len({topic for _, topic in events}) == await store.head() == 100
    assert await store.notifications(40, 5) == events[40:45]


async def test_old_events_are_swept_but_positions_go_on(store, store_url, sql):
    for topic in "abc":
        await store.publish(topic)
    if store_url:
        sql("UPDATE nonstick_notifications SET at = 0")
    else:
        store.database.notifications[:] = [(position, topic, 0) for position, topic, _ in store.database.notifications]
    await store.sweep()
    await store.publish("d")
    assert await store.notifications(0, 10) == [(3, "c"), (4, "d")]


async def test_a_reader_that_pauses_sees_what_another_replica_publishes(store, other):
    async def follow():
        while not (events := await store.notifications(0, 10)):
            await store.pause()
        return events

    await store.pause()
    events, _ = await asyncio.gather(follow(), other.publish("a"))
    assert events == [(1, "a")]


async def test_a_cancelled_caller_does_not_disturb_its_batch(store):
    writes = [asyncio.create_task(store.write(Write(key, ABSENT, b"0"))) for key in "abc"]
    await asyncio.sleep(0)
    writes[1].cancel()
    assert await writes[0] and await writes[2]
    assert await store.get("b") is not None
