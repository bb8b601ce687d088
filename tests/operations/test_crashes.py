"""Real server processes that are killed, paused or stopped in the middle of a step."""

import asyncio
import json
import signal
from pathlib import Path

import pytest

from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.wire import TASKS, Wire

from ..harness.replicas import operation, ops, polled, reason, text

pytestmark = pytest.mark.processes


class Bank:
    def __init__(self, folder, store):
        self.store, self.ledger, self.gate = store, folder / "ledger", folder / "gate"
        self.ledger.touch()

    def replica(self, slow=False, **env):
        env |= {"NONSTICK_STORE": self.store, "LEDGER": self.ledger} | ({"GATE": self.gate} if slow else {})
        return serve(Path(__file__).with_name("bank.py"), env=env)

    def effects(self, order):
        return [
            (step, key) for each, step, key in map(json.loads, self.ledger.read_text().splitlines()) if each == order
        ]

    def steps(self, order):
        return " ".join(step for step, _ in self.effects(order))

    async def begin(self, replica, order, task=False, retry=False):
        """Start an order, and give its call once its charge has been made but not yet answered."""
        call = asyncio.create_task(pay(replica, order, task, retry))
        await eventually(lambda: "charge" in self.steps(order))
        return call


@pytest.fixture
def bank(tmp_path, store_url):
    return Bank(tmp_path, store_url)


async def pay(replica, order, task=False, retry=False):
    return await Wire(replica.url, capabilities=TASKS if task else {}).call("pay", {"order": order, "retry": retry})


def charged_by(replica):
    return f"charge by {replica.popen.pid}"


async def test_a_call_killed_in_a_step_is_reported_or_with_retry_completed_without_its_client(bank):
    with bank.replica(slow=True) as a, bank.replica() as b:
        calls = [await bank.begin(a, order, retry=order == "safe") for order in ("safe", "paid", "unpaid")]
        a.kill()
        await asyncio.gather(*calls, return_exceptions=True)

        await eventually(lambda: "ship" in bank.steps("safe"))
        assert (await pay(b, "safe", retry=True)).text == charged_by(b)
        assert bank.steps("safe") == "reserve charge charge ship"
        assert bank.effects("safe")[1] == bank.effects("safe")[2]

        doubts = {order: (await pay(b, order)).result for order in ("paid", "unpaid")}
        assert {reason(result) for result in doubts.values()} == {"outcome_unknown"}
        assert bank.steps("paid") == bank.steps("unpaid") == "reserve charge"
        listed = await ops("list", "--json", "--store", bank.store)
        assert {each["id"] for each in listed} == set(map(operation, doubts.values()))

        await ops("resolve", operation(doubts["paid"]), "--happened", "found by hand", "--store", bank.store)
        await ops("resolve", operation(doubts["unpaid"]), "--did-not-happen", "--resume", "--store", bank.store)
        await eventually(lambda: "ship" in bank.steps("unpaid"))
        assert bank.steps("paid") == "reserve charge"  # without --resume, it waits for its client
        assert (await pay(b, "paid")).text == "found by hand"
        assert (await pay(b, "unpaid")).text == charged_by(b)
        assert (bank.steps("paid"), bank.steps("unpaid")) == ("reserve charge ship", "reserve charge charge ship")


async def test_a_killed_replicas_tasks_are_taken_over_past_their_finished_steps(bank):
    with bank.replica(slow=True) as a:
        calls = [await bank.begin(a, order, task=True, retry=order == "safe") for order in ("safe", "unsafe")]
        safe, unsafe = [(await call).result["taskId"] for call in calls]
        with bank.replica() as b:
            wire = Wire(b.url, capabilities=TASKS)
            a.kill()
            assert text(await polled(wire, safe)) == charged_by(b)
            assert bank.steps("safe") == "reserve charge charge ship"
            assert len(set(bank.effects("safe"))) == 3

            doubt = (await polled(wire, unsafe))["result"]
            assert reason(doubt) == "outcome_unknown" and bank.steps("unsafe") == "reserve charge"
            assert (await pay(b, "unsafe", task=True)).result["taskId"] == unsafe
            await ops("resolve", operation(doubt), "--happened", "found by hand", "--store", bank.store)
            assert text(await polled(wire, (await pay(b, "unsafe", task=True)).result["taskId"])) == "found by hand"
            assert bank.steps("unsafe") == "reserve charge ship"


async def test_attempts_are_bounded_and_cancelling_a_dead_replicas_task_hides_no_doubt(bank):
    with bank.replica(slow=True) as a:
        calls = [await bank.begin(a, order, task=True, retry=True) for order in ("doomed", "unwanted")]
        doomed, unwanted = [(await call).result["taskId"] for call in calls]
        await Wire(a.url, capabilities=TASKS).request("tasks/cancel", taskId=unwanted)
    with bank.replica(slow=True) as b:
        assert reason((await polled(Wire(b.url, capabilities=TASKS), unwanted))["result"]) == "outcome_unknown"
        await eventually(lambda: bank.steps("doomed") == "reserve charge charge")
    with bank.replica() as c:
        failed = await polled(Wire(c.url, capabilities=TASKS), doomed)
        assert failed["status"] == "failed" and "interrupted 2 times" in failed["error"]["message"]
        assert failed["error"]["data"]["nonstick/error"] == "outcome_unknown"

        async def listed():  # the operation's lease may lapse a little after the task's
            return failed["error"]["data"]["operation"] in await ops("list", "--store", bank.store)

        await eventually(listed)
    assert (bank.steps("doomed"), bank.steps("unwanted")) == ("reserve charge charge", "reserve charge")


async def test_a_replica_paused_past_its_lease_cannot_overwrite_its_successor(bank):
    with bank.replica(slow=True) as a, bank.replica() as b:
        taken, left = await bank.begin(a, "taken", retry=True), await bank.begin(a, "left")
        a.signal(signal.SIGSTOP)
        await eventually(lambda: "ship" in bank.steps("taken"))
        assert (await pay(b, "taken", retry=True)).text == charged_by(b)
        assert reason((await pay(b, "left")).result) == "outcome_unknown"
        bank.gate.touch()
        a.signal(signal.SIGCONT)

        assert reason((await taken).result) == "idempotency_key_in_progress"
        for replica in (a, b):
            assert (await pay(replica, "taken", retry=True)).text == charged_by(b)
        assert bank.steps("taken") == "reserve charge charge ship"
        # Nobody succeeded it in the other operation, so its late word settles the doubt.
        assert (await left).text == (await pay(b, "left")).text == charged_by(a)
        assert bank.steps("left") == "reserve charge ship"


async def test_a_graceful_shutdown_lets_begun_steps_finish_and_hands_tasks_over(bank):
    with bank.replica(slow=True, LEASE=600) as a:
        waiting, cut = await bank.begin(a, "waiting"), await bank.begin(a, "cut")
        task = (await (await bank.begin(a, "task", task=True))).result["taskId"]
        cut.cancel()
        a.signal(signal.SIGTERM)
        with bank.replica() as b:
            assert a.popen.poll() is None
            bank.gate.touch()
            assert (await waiting).text == charged_by(a)
            assert await asyncio.to_thread(a.popen.wait, PATIENCE) == 0
            assert (await pay(b, "cut")).text == charged_by(a)
            assert text(await polled(Wire(b.url, capabilities=TASKS), task)) == charged_by(a)
    assert {bank.steps(order) for order in ("waiting", "cut", "task")} == {"reserve charge ship"}


async def test_a_task_that_ended_in_doubt_goes_on_once_its_step_is_reported_late(bank):
    with bank.replica(slow=True) as a:
        first = (await (await bank.begin(a, "late", task=True))).result["taskId"]
        with bank.replica() as b:
            wire = Wire(b.url, capabilities=TASKS)
            a.signal(signal.SIGSTOP)
            assert reason((await polled(wire, first))["result"]) == "outcome_unknown"
            a.signal(signal.SIGCONT)
            await asyncio.sleep(1)  # it finds that the task is no longer its own, and will stop after this step
            bank.gate.touch()

            async def another():
                return {(await pay(b, "late", task=True)).result.get("taskId")} - {first, None}

            (second,) = await eventually(another)
            assert text(await polled(wire, second)) == charged_by(a)
            assert bank.steps("late") == "reserve charge ship"
