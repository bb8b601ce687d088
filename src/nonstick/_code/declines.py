"""A No in an older dialog, to a question whose yes the script has already passed to a tool.

No replay would send it, yet the tool's own operation may go on without the script: when its wait is over, or an
operator resumes it. So the No is written into that operation, as if its caller had brought it there.
"""

from functools import partial

import msgspec

from .._operations import machine
from .._operations.events import Answered, Event
from .._operations.operation import Operation
from .._operations.record import Record, step_name
from .._operations.round import Round
from .._outbound.link import member
from .._protocol.messages import Json
from .._protocol.request_extensions import SpanTags

_ASKED_BY = "nonstick/askedBy"


def with_asker(result: Json, tags: SpanTags) -> Json:
    """A question or a task is recorded with its operation, if that is ours. An upstream cannot name one."""
    result = {name: value for name, value in result.items() if name != _ASKED_BY}
    if result.get("resultType") in ("input_required", "task") and (id := tags.get("nonstick.operation.id")):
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
            await operation.load()
            await operation.commit(partial(_decline, no, key, result))


def _decline(no: Answered, key: str, result: Json, record: Record) -> list[Event]:
    """Under the tool's own key. The script numbers a key that it meets again, and a task adds its round to one."""
    forms = {key, key.rpartition("#")[0]}
    asked = set(member(result, "inputRequests"))
    if result.get("resultType") == "task" and record.task is not None:
        forms |= {each.rpartition("@")[0] for each in forms}
        asked = {*record.task.questions, *record.answers}
    return machine.decline(record, [msgspec.structs.replace(no, key=each) for each in sorted(forms & asked)])
