"""The course of one history: a storm of orders and faults, a pause for things to settle, and a calm to finish in."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext

from nonstick._operations.operators import Operations

from .callers import use_the_store
from .hosts import LEASE, NAME, host_for
from .script_story import ScriptStory
from .story import Story, until
from .world import Order

_SIZES = (300, 500, 700)  # divided by the square of the handler's length, so that short handlers get crowds
_COST_OF_RELAYING = 3
_FEWEST_ORDERS = 4
_LONGEST_STORM = 40  # seconds. Without a key, a result is kept for only five minutes
_LAST_GAPS = (0, 0.03, 0.4, 1.2, 2.5, 5)  # faults go on meanwhile, and meet what runs without a client
_HOUR = 3600
_CALLS_AFTER_THE_NIGHT = 4


async def run_history(world, most_orders):
    # This way to the store takes no time and never fails, so that each act of an operator has one place in the history.
    async with host_for(world.program)._runtime() as runtime:
        operations = Operations(lambda: nullcontext(runtime), NAME)
        cost = world.program.length**2 * (_COST_OF_RELAYING if world.program.live else 1)
        count = min(max(world.random.choice(_SIZES) // cost, _FEWEST_ORDERS), most_orders)
        restless = 2 + count // 30  # much happens to these. Each of the others is called, and meets at most one event
        kind = ScriptStory if world.program.host == "script" else Story
        stories = [kind(Order(world), operations, runtime, is_restless=n < restless) for n in range(count)]
        await _all(story.prepare() for story in stories)
        await _storm(world, stories)
        await _settle(world, stories)
        await _all(story.settle() for story in stories)
        if world.program.night:
            await _finish_around_a_night(world, stories)
        else:
            await _all(story.finish() for story in stories)
        if world.program.audit:
            await _read_audit_log(world, operations)


async def _all(coroutines):
    await asyncio.gather(*coroutines)


async def _storm(world, stories):
    world.calm = False
    length = min(world.gap * len(stories), _LONGEST_STORM)
    storms = [story.storm(after=world.random.random() * length) for story in stories]
    if world.program.successor:
        storms.append(_deploy(world, after=world.random.random() * length + world.random.choice(_LAST_GAPS[:4])))
    await _all(storms)
    await asyncio.sleep(world.random.choice(_LAST_GAPS))


async def _deploy(world, after):
    """One replica or all of them, so that both versions may run side by side."""
    await asyncio.sleep(after)
    old = world.serving()[: world.random.randint(1, 2)]
    world.release = world.release.successor
    world.note("deploy", change=world.release.deploy)
    for replica in old:
        if replica.state == "up":
            replica.shut_down()


async def _settle(world, stories):
    """No more faults. Wait for what is on its way, for leases to lapse and for tasks to be taken over."""
    world.calm = True
    world.note("calm")
    await _all(conversation for story in stories for conversation in story.conversations)
    for replica in world.serving():
        if replica.program is not world.release:
            await until(lambda replica=replica: replica.state == "up")
            replica.shut_down()
    await until(lambda: not world.delayed and not any(order.unanswered for order in world.orders.values()))
    await until(lambda: all(replica.state != "stopping" for replica in world.replicas))
    for replica in world.serving():
        await use_the_store(world, replica)
    await asyncio.sleep(LEASE * 2)


async def _finish_around_a_night(world, stories):
    """A result is kept for a day and no longer. What is stuck is kept for ever, and can be finished after that."""
    stuck = [story for story in stories if story.is_stuck]
    others = [story for story in stories if not story.is_stuck]
    await _all(story.finish() for story in others)
    returning = others[:_CALLS_AFTER_THE_NIGHT]
    if world.program.once != "arguments":
        await _let_pass(world, 23 * _HOUR)
        await _all(story.call_again(expired=False) for story in returning)
    await _let_pass(world, world.random.choice([2, 8 * 24]) * _HOUR)
    await _all(story.operator.look("after the night") for story in stuck)
    await _all([*(story.finish() for story in stuck), *(story.call_again(expired=True) for story in returning)])


async def _let_pass(world, seconds):
    await asyncio.sleep(LEASE)
    world.note("night", seconds=seconds)
    world.scheduler.now += seconds
    await asyncio.sleep(LEASE)


async def _read_audit_log(world, operations):
    await asyncio.sleep(LEASE)
    orders = {key: order for order in world.orders.values() for key in (*order.people, *order.ids)}
    entries = defaultdict(list)
    for entry in await operations.audit(limit=10_000):
        if entry["tool"].endswith("buy"):
            order = orders[entry["caller"] if entry["action"] == "call" else entry["operation"]]
            shown = {name: entry[name] for name in ("action", "caller", "outcome")}
            entries[order].append(shown | {"via": entry["details"].get("via")})
    for order in world.orders.values():
        order.note("audit", entries=entries[order])
