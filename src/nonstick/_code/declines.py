"""A No in an older dialog, to a question whose yes the script has already passed to a tool.

No replay would send it, yet the tool's own operation may go on without the script: when its wait is over, or an
operator resumes it. So the No is written into that operation, as if its caller had brought it there.
"""

from functools import partial

import msgspec

from .._operations import machine
from .._operations.events import Answered
from .._operations.operation import Operation
from .._operations.record import step_name
from .._operations.round import Round
from .._outbound.link import member
from .._protocol.messages import Json
from .._protocol.request_extensions import SpanTags

_ASKED_BY = "nonstick/askedBy"


def with_asker(result: Json, tags: SpanTags) -> Json:
    """A question is recorded with the operation that asked it, if that is ours. An upstream cannot name one."""
    result = {name: value for name, value in result.items() if name != _ASKED_BY}
    if result.get("resultType") == "input_required" and (id := tags.get("nonstick.operation.id")):
        result[_ASKED_BY] = id
    return result


async def pass_on(round: Round) -> None:
    for no in round.answers.declines:
        followed = round.held.followed.get(no.key)
        if followed is not None and followed.given.verdict == "yes":
            await _tell_tool(round, no)


async def _tell_tool(round: Round, no: Answered) -> None:
    number, _, key = no.key.split(".", 2)
    for slot, step in round.held.ended.items():
        if step.failed or not step_name(slot).endswith(f" (call {number})"):
            continue
        result = msgspec.json.decode(await round.operation.read(step.value) or b"null")
        if isinstance(result, dict) and _ASKED_BY in result:
            operation = Operation(round.runtime, result[_ASKED_BY])
            declines = [msgspec.structs.replace(no, key=each) for each in _own_keys(result, key)]
            await operation.load()
            await operation.commit(partial(machine.decline, declines=declines))


def _own_keys(result: Json, key: str) -> list[str]:
    """The script numbers a key that it meets again."""
    return [each for each in member(result, "inputRequests") if each in (key, key.rpartition("#")[0])]
