"""The run's beginning: release 0.1.0 takes orders, and is upgraded by the documented steps with some unfinished."""

import asyncio

from tests.harness.processes import eventually
from tests.harness.wire import TASKS, YES, Wire

from .orders import ASKED, FINISHED, FIRST, HUNG, LEFT_BY_RELEASE, REPLY_LOST, USERS
from .shoppers import REVISIONS


async def upgrade(site, shoppers, each, check):
    """Leave `each` orders in every state. Gives the rows of the tally. Without a `check`, none is left in doubt."""
    states = [state for state in LEFT_BY_RELEASE if check or state not in (REPLY_LOST, HUNG)]
    orders = [shoppers.new_order(USERS[n % 2], delivery=state) for state in states for n in range(each)]
    open_questions = await asyncio.gather(*(_leave(site, shoppers, order) for order in orders))
    killing = {charge["pid"] for charge in site.ledgers.requests.read() if charge.get("delivery") == HUNG}

    await asyncio.to_thread(site.stop, killing)
    in_doubt = await asyncio.to_thread(site.ops, "list")  # which upgrades the store
    await asyncio.to_thread(site.start, FIRST)
    stalled = await asyncio.to_thread(site.ops, "list", "--status", "stalled")

    await asyncio.gather(*map(_return, [shoppers] * len(orders), orders, open_questions))
    return {f"Upgrade: orders that 0.1.0 left {state}": each for state in states} | {
        "Upgrade: listed as in doubt, before their customers returned": len(in_doubt),
        "Upgrade: listed as stalled, before their customers returned": len(stalled),
    }


async def _leave(site, shoppers, order):
    """Gives the order's open question, if it is left at one."""
    await shoppers.fill(order)
    if order.delivery == FINISHED:
        order.revision, order.gateway = REVISIONS[order.number % len(REVISIONS)], order.number % 3 == 0
        await shoppers.pay(order, shoppers.client(order.user, order.revision, order.gateway))
    elif order.delivery == HUNG:
        await _hang(site, shoppers, order)
    else:
        asked = await shoppers.wire(order).call(order.tool, order.arguments)
        shoppers.agree(order.user, asked.result)
        if order.delivery == ASKED:
            return asked
        await shoppers.wire(order).call(order.tool, order.arguments, **asked.answered(YES))
    return None


async def _hang(site, shoppers, order):
    order.tool, wire = "checkout_task", Wire(site.url(), order.user, TASKS)
    id = (await wire.call(order.tool, order.arguments)).result["taskId"]

    async def question():
        task = (await wire.request("tasks/get", taskId=id)).result
        return task.get("inputRequests") and task

    task = await eventually(question)
    shoppers.agree(order.user, task)
    await wire.request("tasks/update", taskId=id, inputResponses=dict.fromkeys(task["inputRequests"], YES))
    await eventually(lambda: any(each["basket"] == order.basket for each in site.ledgers.requests.read()))


async def _return(shoppers, order, question):
    if question:  # it is answered with the state that 0.1.0 sealed
        reply = await shoppers.wire(order).call(order.tool, order.arguments, **question.answered(YES))
        order.receipts.add(reply.text)
    await shoppers.bounded(order, shoppers.pay(order))
