"""The mailbox, between two runtimes on one store."""

import asyncio

import pytest

from nonstick._cluster.mailbox import Mailbox, UnreadableMessageError
from nonstick._runtime.backoff import retry_store
from tests.harness.processes import PATIENCE
from tests.harness.stores import everything_in


def mailbox(runtime, address="box/1", sealed=True):
    return Mailbox(runtime, address, dict, ttl=60, sealed=sealed)


async def test_a_message_wakes_its_receiver_and_only_one_replica_takes_it(start):
    sender, *receivers = (mailbox(start()) for _ in range(3))
    with receivers[0].watch(recheck=10 * PATIENCE) as watch:
        await watch.wait()
        await sender.post(await sender.prepare("a", {"n": 1}))
        await asyncio.wait_for(watch.wait(), PATIENCE)
    assert await receivers[0].slots(10) == ["a"]
    taken = await asyncio.gather(*(each.take("a") for each in receivers * 3))
    assert [each for each in taken if each] == [{"n": 1}]
    assert await sender.slots(10) == []


async def test_a_message_is_either_withdrawn_or_taken(start):
    sender, receiver = mailbox(start()), mailbox(start())
    early, late = await sender.prepare("early", {"n": 1}), await sender.prepare("late", {"n": 2})
    await sender.post(early)
    await sender.post(late)
    assert await sender.withdraw(early) and await receiver.take("early") is None
    assert await receiver.take("late") == {"n": 2} and not await sender.withdraw(late)


async def test_a_sealed_message_is_hidden_from_the_store_and_from_another_key(start, store_url, request):
    sender, receiver, stranger = (mailbox(start(keys=(key * 32,))) for key in "aab")
    await sender.post(await sender.prepare("a", {"text": "confidential"}))
    stored = everything_in(store_url, request)
    assert "box/1/a" in stored and "confidential" not in stored
    with pytest.raises(UnreadableMessageError):
        await stranger.collect("a")
    assert await receiver.collect("a") == {"text": "confidential"}


@pytest.mark.parametrize("sealed", [False, True])
async def test_one_reply_is_accepted_and_only_where_it_is_expected(start, sealed):
    asker, other = mailbox(start(), sealed=sealed), start()
    await asker.expect_reply(60)
    waiting = asyncio.create_task(asker.wait_for_reply(PATIENCE, grace=0))
    assert not await mailbox(other, "box/2", sealed).reply({"n": 9})
    accepted = await asyncio.gather(*(mailbox(other, sealed=sealed).reply({"n": n}) for n in range(3)))
    assert accepted.count(True) == 1
    assert await waiting == {"n": accepted.index(True)}


async def test_a_late_reply_is_still_accepted(start):
    asker = mailbox(start())
    await asker.expect_reply(60)
    assert await asker.wait_for_reply(0.05, grace=0) is None
    assert await mailbox(start()).reply({"n": 1})


async def test_a_replica_that_is_shutting_down_waits_only_for_its_grace(start):
    asker = mailbox(runtime := start())
    await asker.expect_reply(60)
    patient = asyncio.create_task(asker.wait_for_reply(10 * PATIENCE, grace=PATIENCE))
    runtime.drain()
    assert await asyncio.wait_for(asker.wait_for_reply(10 * PATIENCE, grace=0.05), PATIENCE) is None
    assert await mailbox(start()).reply({"n": 1})
    assert await patient == {"n": 1}


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
async def test_a_wait_for_a_reply_outlasts_an_outage(start, postgres):
    asker = mailbox(start())
    await asker.expect_reply(10 * PATIENCE)
    waiting = asyncio.create_task(asker.wait_for_reply(PATIENCE, grace=0))
    with postgres.stopped():
        await asyncio.sleep(0.5)
    other = mailbox(start())
    assert await retry_store(lambda: other.reply({"n": 1}), PATIENCE)
    assert await waiting == {"n": 1}
