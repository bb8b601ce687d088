"""Operations and their history: what the engine relies on, the same on every store."""

import asyncio
import random
import time

import pytest

from nonstick._store.base import INLINE_BYTES, SWEEP_ROWS, StoreError, StoreFullError
from nonstick._store.rows import ABSENT, KEEP, NewEntry, Renewal, Selection, Write
from tests.harness.processes import eventually
from tests.store.writes import MOMENT, about, after, entry, every_store, made, new, put, put_expired, text

module_store_url = every_store


async def later(store):
    """Wait until the store's clock has passed whatever lasts a `MOMENT`."""
    await put_expired(store, "clock")
    await store.write(Write("clock", await put(store, "clock"), None))


async def listed(store, **fields):
    return [row.id for row in await store.operations(Selection(**fields))]


async def values(store, id):
    return {each.position: each.value for each in await store.history(id, 0, 1000)}


@pytest.mark.parametrize("limit", [None, 10])
async def test_every_field_is_inserted_and_replaced(store, other, limit):
    assert await other.operation("a") is None
    first = await made(store, new("a", entry(), holder="h", lease=400, task=b'{"a": "\\u0000"}', limit=limit))
    row = await other.operation("a")
    assert row[:9] == ("a", first.version, "call", "shop", "pay", "owner", "alice", "running", "h")
    assert row[9:13] == (about(400), 0, 1, first.task)
    assert row.created == row.updated == about(time.time()) and row.updated <= row.now == about(time.time())

    names = {"kind": "task", "server": "bank", "tool": "send", "owner": "o", "caller": "bob", "status": "done"}
    second = await made(store, after(first, entry(), **names, holder=None, lease=0, task=None, start=1, limit=limit))
    row = await other.operation("a")
    assert row[:9] == ("a", second.version, *names.values(), None)
    assert row.lease <= 0 and (row.start, row.length, row.task) == (1, 2, None)


@pytest.mark.parametrize("limit", [None, 10])
async def test_a_stale_write_changes_nothing(store, limit):
    first = await made(store, new("a", entry(b"1")))
    second = await made(store, after(first, entry(b"2")))
    assert not await store.write(new("a", entry(b"3"), limit=limit))
    assert not await store.write(after(first, entry(b"3"), entry(b"4"), erase=[0], start=2, trim=0, limit=limit))
    assert not await store.write(after(new("b"), entry(b"3"), limit=limit))
    assert (await store.operation("a")).version == second.version
    assert [await values(store, "a"), await values(store, "b")] == [{0: b"1", 1: b"2"}, {}]
    assert await listed(store) == ["a"]


async def test_one_of_many_racing_writes_appends(store, other):
    first = await made(store, new("a"))
    writes = [after(first, entry(b"%d" % n), limit=(None, 5)[n % 3 == 0]) for n in range(100)]
    won = await asyncio.gather(*((store, other)[n % 2].write(write) for n, write in enumerate(writes)))
    assert won.count(True) == 1
    assert await values(store, "a") == {0: b"%d" % won.index(True)}


async def test_created_moves_only_with_start(store):
    write = await made(store, new("a", entry()))
    created = (await store.operation("a")).created
    await later(store)
    write = await made(store, after(write, entry()))
    row = await store.operation("a")
    assert created == row.created < row.updated
    await made(store, after(write, start=2))
    row = await store.operation("a")
    assert created < row.created == row.updated


async def test_an_operation_and_values_are_written_together(store):
    version = await put(store, "a")
    assert not await store.write(new("a", entry()), Write("a", version + 1, b"2"))
    assert [await store.operation("a"), await values(store, "a"), await listed(store)] == [None, {}, []]
    assert await store.write(new("a", entry(b"1")), Write("a", version, b"2"), new("b"))
    assert not await store.write(Write("b", ABSENT, b"1"), new("a"))
    assert [await values(store, "a"), await listed(store), await store.get("b")] == [{0: b"1"}, ["a", "b"], None]
    assert (await store.get("a")).value == b"2"


async def test_a_lease_is_kept_lapses_and_is_renewed_until_somebody_takes_it(store):
    write = await made(store, new("a", holder="mine", lease=400))
    write = await made(store, after(write, lease=KEEP))
    assert (await store.operation("a")).lease == about(400)
    write = await made(store, after(write, lease=MOMENT))
    await later(store)
    lapsed = await store.operation("a")
    assert (lapsed.status, lapsed.holder) == ("in_doubt", "mine") and lapsed.lease <= 0

    renewals = [Renewal("a", "theirs", 5000), Renewal("a", "mine", 800), Renewal("b", "mine", 800)]
    assert await asyncio.gather(*map(store.renew, renewals)) == [False, True, False]
    row = await store.operation("a")
    assert row == lapsed._replace(status="running", lease=about(800), now=row.now)

    write = await made(store, after(write, holder="theirs", lease=400))
    assert not await store.renew(Renewal("a", "mine", 800))
    await made(store, after(write, holder=None, lease=KEEP))
    assert not await store.renew(Renewal("a", "theirs", 800))
    row = await store.operation("a")
    assert row.status == "running" and row.lease <= 0


async def test_history_is_read_by_position(store):
    write = await made(store, new("a", NewEntry("called", b'{"by": "alice"}', b"[0]"), entry()))
    await made(store, after(write, entry(b"2"), entry(b"3")))
    await made(store, new("b", entry(b"9")))
    spans = [("a", 0, 1), ("a", 1, 3), ("b", 0, 2**40), ("a", 2, 2), ("a", 4, 9), ("c", 0, 9)]
    first, *others = await asyncio.gather(*(store.history(*span) for span in spans))
    assert first == [("a", 0, (await store.operation("a")).created, "called", b'{"by": "alice"}', b"[0]")]
    assert [[each.value for each in found] for found in others] == [[None, b"2"], [b"9"], [], [], []]


async def test_a_long_value_is_read_by_itself(store):
    wide = ('"' + "é" * (INLINE_BYTES // 2) + '"').encode()
    written = [None, text(INLINE_BYTES), text(INLINE_BYTES + 1), wide, text(5_000_000)]
    await made(store, new("a", *(entry(value, tag="t") for value in written)))
    assert await values(store, "a") == {0: None, 1: written[1], 2: None, 3: None, 4: None}
    assert (await store.find("t")).value is None
    assert await asyncio.gather(*(store.value("a", position) for position in range(6))) == [*written, None]


async def test_the_last_entry_with_a_tag_is_found(store):
    write = await made(store, new("a", entry(b"0", tag="t"), entry(b"1", tag="u")))
    await made(store, after(write, entry(b"2", tag="t"), entry(b"3")))
    history = await store.history("a", 0, 4)
    assert await asyncio.gather(*map(store.find, "tuvt")) == [history[2], history[1], None, history[2]]


async def test_the_unfinished_operations_with_a_tag_are_found(store):
    for id, status, tag in [("a", "waiting", "t"), ("b", "running", "t"), ("c", "done", "t"), ("d", "waiting", "u")]:
        await made(store, new(id, entry(tag=tag), entry(tag=tag), status=status))
    assert sorted(await store.unfinished("t")) == ["a", "b"]


async def test_erased_values_go_and_their_entries_stay(store):
    write = await made(store, new("a", entry(b"0"), entry(b"1"), entry(text(100_000))))
    await made(store, new("b", entry(b"0")))
    await made(store, after(write, entry(b"3"), erase=[0, 2]))
    assert await values(store, "a") == {0: None, 1: b"1", 2: None, 3: b"3"}
    assert [await store.value("a", 2), await store.value("b", 0)] == [None, b"0"]


async def test_trimming_deletes_only_old_entries_before_start(store):
    write = await made(store, new("a", entry(tag="t"), entry(), entry()))
    await made(store, new("b", entry()))
    write = await made(store, after(write, entry(), start=2, trim=1000))
    assert list(await values(store, "a")) == [0, 1, 2, 3]
    await later(store)
    await made(store, after(write, trim=MOMENT))
    assert [list(await values(store, id)) for id in "ab"] == [[2, 3], [0]]
    assert await store.find("t") is None


@pytest.mark.parametrize(
    "bad",
    [new("b", task=b"{"), new("b", entry(b"{")), new("b", NewEntry("step", b""))],
    ids=["task", "value", "facts"],
)
async def test_what_is_not_json_is_refused(store, bad):
    with pytest.raises(StoreError, match="not JSON"):
        await store.write(bad)
    assert await store.operation("b") is None


@pytest.mark.parametrize("limit", [None, 10])
async def test_a_write_over_an_entry_fails_alone(store, limit):
    write = await made(store, new("b", entry(b"1")))
    writes = [new("a", entry(), limit=limit), after(write, entry(b"2"), length=1, limit=limit), new("c", limit=limit)]
    before, refusal, behind = await asyncio.gather(*map(store.write, writes), return_exceptions=True)
    assert before is behind is True and isinstance(refusal, StoreError)
    assert [(await store.operation("b")).version, await values(store, "b")] == [write.version, {0: b"1"}]


async def test_what_is_due_comes_longest_due_first(store):
    for write in [
        new("z", wake=MOMENT),
        new("never"),
        new("not yet", wake=1000),
        new("held", wake=0, holder="h", lease=400),
        new("elsewhere", wake=0, server="bank"),
        new("lapsed", wake=MOMENT, holder="h", lease=MOMENT),
        new("overdue", wake=-1),
        new("urgent", wake=0),
    ]:
        await made(store, write)
    await made(store, after(await made(store, new("called off", wake=0)), wake=None))
    await later(store)
    due = await store.due("shop", 10)
    assert [row.id for row in due if row.id != "overdue"] == ["urgent", "z", "lapsed"]
    assert len(due) == 4 and due[0].id == "urgent"
    assert {row.id: row.status for row in due}["lapsed"] == "in_doubt"
    assert [row.id for row in await store.due("shop", 2)] == [row.id for row in due[:2]]


async def test_a_backlog_takes_callers_and_statuses_in_turn_and_leaves_out_what_it_is_told_to(store):
    for write in [
        *(new(f"a{n}", wake=MOMENT) for n in range(4)),
        new("a's timer", wake=MOMENT, status="waiting"),
        new("lacking", wake=MOMENT, caller="bob", tool='"new", {tool}'),
        new("set aside", wake=MOMENT, caller="bob"),
        *(new(f"b{n}", wake=MOMENT, caller="bob") for n in range(2)),
        new("not yet", wake=1000, caller="carol"),
        new("held", wake=0, holder="h", lease=400, caller="carol"),
        new("elsewhere", wake=0, server="bank", caller="carol"),
    ]:
        await made(store, write)
    await later(store)
    found = await store.backlog("shop", 6, ['"new", {tool}'], ["set aside"])
    assert [row.id for row in found] == ["a0", "a's timer", "b0", "a1", "b1", "a2"]
    assert len(await store.backlog("shop", 100, [], [])) == 9


async def test_a_callers_queued_operations_are_counted_up_to_a_bound(store):
    others = [new("idle"), new("bob's", queued=True, caller="bob"), new("bank's", queued=True, server="bank")]
    for write in [*others, *(new(f"a{n}", queued=True) for n in range(3))]:
        await made(store, write)
    assert [await store.queued("shop", "alice", most) for most in (0, 2, 10)] == [0, 2, 3]


async def test_a_listing_is_narrowed_ordered_and_paged(store):
    rng = random.Random(1)
    choices = {
        "status": ["running", "done", "in_doubt"],
        "kind": ["call", "task"],
        "server": ["shop", "bank", ""],
        "tool": ["pay", "send"],
        "caller": ["alice", "bob"],
    }
    holds = [{}, {}, {"holder": "h", "lease": 400}, {"holder": "h", "lease": MOMENT}]
    ids = [f"{rng.choice('aBé_')}{n}" for n in range(90)]
    for start in range(0, len(ids), 10):
        fields = [{name: rng.choice(each) for name, each in choices.items()} | rng.choice(holds) for _ in range(10)]
        await asyncio.gather(*(made(store, new(ids[start + n], **each)) for n, each in enumerate(fields)))
    await made(store, new("expired", ttl=MOMENT))
    await made(store, new("expired while held", ttl=MOMENT, holder="h", lease=400))
    await later(store)
    rows = sorted(await asyncio.gather(*map(store.operation, ids)), key=lambda row: (row.created, row.id))

    narrowings = [{}, *({name: value} for name, each in choices.items() for value in [*each, "other"])]
    for narrowing in [*narrowings, {"server": "shop", "status": "in_doubt"}, {"status": "done", "caller": "bob"}]:
        found, place = [], None
        while page := await store.operations(Selection(**narrowing, after=place, limit=7)):
            assert len(page) <= 7
            found += page
            place = (page[-1].created, page[-1].id)
        expected = [row for row in rows if all(getattr(row, name) == value for name, value in narrowing.items())]
        assert [row[:9] for row in found] == [row[:9] for row in expected], narrowing


async def test_a_queue_limit_holds_under_a_race(store, other):
    await made(store, new("elsewhere", queued=True, server="bank"))
    await made(store, new("not queued"))
    writes = [new(f"k{n}", entry(), queued=True, limit=5) for n in range(20)]
    racing = [(store, other)[n % 2].write(write) for n, write in enumerate(writes)]
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert outcomes.count(True) == 5
    for write, outcome in zip(writes, outcomes, strict=True):
        if outcome is not True:
            assert isinstance(outcome, StoreFullError)
            assert [await store.operation(write.id), await values(store, write.id)] == [None, {}]


async def test_a_queue_limit_counts_the_others_and_applies_to_updates(store):
    queued, idle = await made(store, new("a", queued=True)), await made(store, new("b"))
    queued = await made(store, after(queued, limit=1))
    with pytest.raises(StoreFullError):
        await store.write(after(idle, entry(), queued=True, limit=1))
    assert [(await store.operation("b")).version, await values(store, "b")] == [idle.version, {}]
    outcomes = await asyncio.gather(
        store.write(after(queued, queued=False, limit=1)),
        store.write(after(idle, queued=True, limit=1)),
        store.write(new("c", queued=True, limit=1)),
        return_exceptions=True,
    )
    assert outcomes[:2] == [True, True] and isinstance(outcomes[2], StoreFullError)


async def test_an_expired_operation_stays_until_a_sweep_takes_it_with_its_history(store):
    await made(store, new("a", entry(b"1", tag="t"), ttl=MOMENT))
    revived = await made(store, new("b", entry(b"1"), ttl=MOMENT))
    await made(store, new("c", entry(b"1"), ttl=1000))
    await made(store, after(await made(store, new("d", ttl=MOMENT)), ttl=KEEP))
    await later(store)
    assert await store.operation("a") and not await store.write(new("a"))
    await made(store, after(revived, ttl=None))
    assert await store.sweep() == 2
    assert [await store.operation("a"), await values(store, "a"), await store.find("t")] == [None, {}, None]
    assert [await values(store, id) for id in await listed(store)] == [{0: b"1"}, {0: b"1"}]
    await made(store, new("a", entry(b"2")))


async def test_a_sweep_erases_values_whose_time_is_up(store):
    entries = [entry(b"0", value_ttl=MOMENT), entry(b"1", value_ttl=1000), entry(b"2"), entry(value_ttl=MOMENT)]
    await made(store, new("a", *entries))
    assert await eventually(store.sweep) == 1
    assert await values(store, "a") == {0: None, 1: b"1", 2: b"2", 3: None}
    assert await store.sweep() == 0


async def test_sweeps_of_operations_and_of_their_values_are_bounded(store):
    await asyncio.gather(*(made(store, new(f"k{n}", entry(), ttl=MOMENT)) for n in range(SWEEP_ROWS + 4)))
    await made(store, new("a", *[entry(b"0", value_ttl=MOMENT)] * (SWEEP_ROWS + 3)))
    await later(store)
    assert [await store.sweep() for _ in range(3)] == [2 * SWEEP_ROWS, 7, 0]
