"""What a caller and an operator can see of an operation."""

import itertools

from tests.harness.processes import eventually
from tests.harness.replicas import polled
from tests.harness.wire import Wire

ORDER = {"order": 1}


def meta(result, name):
    return result.get("_meta", {}).get(f"nonstick/{name}")


def words(result):
    return "\n".join(block["text"] for block in result["content"])


def is_error(result):
    return result.get("isError") is True


def is_question(result):
    return result["resultType"] == "input_required"


def ways(pair, caller):
    """A caller's way to each replica."""
    return [Wire(url, caller) for url in pair.urls]


async def converse(wires, tool, arguments, response, **options):
    """The result of a call whose questions all get one response. Each round goes to the next of the wires."""
    going_on = {}
    for wire in itertools.islice(itertools.cycle(wires), 20):
        reply = await wire.call(tool, arguments, **options, **going_on)
        if not is_question(reply.result):
            return reply.result
        going_on = reply.answered(response)
    raise AssertionError("the questions do not end")


async def task_result(wire, id):
    """How a task ended, in the shape of a tool result even if that was a JSON-RPC error."""
    task = await polled(wire, id)
    if task["status"] == "completed":
        return task["result"]
    assert task["status"] == "failed", task
    data = task["error"].get("data") or {}
    return {
        "isError": True,
        "content": [{"type": "text", "text": task["error"]["message"]}],
        "_meta": {"nonstick/" + name.removeprefix("nonstick/"): value for name, value in data.items()},
    }


async def ended(wire, tool, arguments=None):
    """The result of a call that asks nothing, whether or not it becomes a task."""
    result = (await wire.call(tool, arguments)).result
    if result["resultType"] == "task":
        return await task_result(wire, result["taskId"])
    return result


async def statuses(server, tool):
    """The status of each operation of a tool, once none is running."""

    async def listed():
        return [each["status"] for each in await server.operations.list(tool=tool)]

    async def at_rest():
        return "running" not in await listed()

    await eventually(at_rest)
    return await listed()


async def assert_stalled(server, tool, result, *finished):
    """The caller is told which steps stand, and an operator finds the operation."""
    assert is_error(result), result
    assert meta(result, "finished") == list(finished), result
    assert all(name in words(result) for name in finished), result
    assert await statuses(server, tool) == ["stalled"]
    [listed] = await server.operations.list(status="stalled", tool=tool)
    assert listed["id"] == meta(result, "operation")
