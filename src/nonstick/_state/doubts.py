"""What an operator does about operations in doubt."""

from datetime import UTC, datetime

import msgspec

from .._limits import Limits
from .._protocol.messages import Json, structured_result, text_result
from .._store.base import Store, Write
from .journal import read_record
from .operation import operation_key, retention, step_key
from .record import BEGUN_TAG, BODY, Record, step_name

_MOST = 10_000


class ResolveError(Exception):
    pass


async def in_doubt(store: Store) -> list[Json]:
    found = [await describe(store, key.rpartition("/")[2]) for key in await store.scan(BEGUN_TAG, _MOST)]
    return [each for each in found if each and each["status"] == "in doubt"]


async def describe(store: Store, id: str) -> Json | None:
    row = await store.get(operation_key(id))
    if row is None:
        return None
    record = await read_record(store, row)
    idle = "succeeded" if record.result is not None else "in doubt" if record.begun() else "open"
    unfinished = "running" if row.lease > 0 else "in doubt"
    steps = [
        {"step": slot, "status": unfinished if step.status == "begun" else step.status, "key": step_key(record, slot)}
        for slot, step in record.steps.items()
    ]
    return {
        "id": id,
        "status": "running" if row.lease > 0 else idle,
        "server": record.server,
        "name": record.name,
        "caller": record.caller,
        "since": datetime.fromtimestamp(record.began, UTC).isoformat(timespec="seconds"),
        "arguments": record.preview,
        "steps": [{"step": BODY, "status": unfinished, "key": None}] if record.body else steps,
    }


async def resolve(store: Store, id: str, step: str | None, value: tuple[object] | None) -> str:
    """Record that a step happened and returned `value`, or (None) that it did not. Gives the step's name."""
    row = await store.get(operation_key(id))
    if row is None:
        raise ResolveError(f"There is no operation {id} in this store.")
    if row.lease > 0:
        raise ResolveError(f"Operation {id} is still running. Wait until `nonstick ops list` shows it.")
    record = await read_record(store, row)
    slot = _choose(record, id, step)
    if slot == BODY and value is not None:
        result = (
            text_result(value[0]) if isinstance(value[0], str) else structured_result(msgspec.json.encode(value[0]))
        )
        record.succeed(result, {})
    elif slot == BODY:
        record.body = False
    elif value is not None:
        record.steps[slot] = msgspec.structs.replace(
            record.steps[slot], status="done", value=msgspec.json.encode(value[0]).decode(), row=None, resolved=True
        )
    else:
        del record.steps[slot]
    if value is None:
        record.next_attempt("The interrupted work did not happen. It is safe to call again.")
    ttl, tag = retention(record, Limits())
    if not await store.write(Write(operation_key(id), row.version, msgspec.json.encode(record), ttl, tag=tag)):
        raise ResolveError(f"Operation {id} changed just now. Look at it again with `nonstick ops show {id}`.")
    return slot


def _choose(record: Record, id: str, step: str | None) -> str:
    # A resolution can be corrected until a replay has finished the operation.
    slots = record.begun() or [slot for slot, each in record.steps.items() if each.resolved]
    if not slots:
        raise ResolveError(f"Operation {id} is not in doubt.")
    matching = [slot for slot in slots if step in (None, slot, step_name(slot))]
    if len(matching) != 1:
        raise ResolveError(f"Say which step with --step: {', '.join(slots)}.")
    return matching[0]
