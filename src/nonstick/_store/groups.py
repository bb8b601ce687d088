"""A group is the writes that are made together or not at all. This is what every store needs to know about one."""

import json
from collections.abc import Sequence
from typing import NoReturn

import msgspec

from .rows import ABSENT, OperationWrite, Write

Group = Sequence[Write | OperationWrite]

# What a backend reports for a group. One that is both stale and full is stale.
WRITTEN, STALE, FULL = range(3)

_skip = msgspec.json.Decoder(msgspec.Raw).decode


def limit_of(write: Write | OperationWrite) -> int | None:
    """The write's limit, if that applies to it."""
    if isinstance(write, Write) and (write.expect != ABSENT or write.tag is None):
        return None
    return write.limit


def is_simple(group: Group) -> bool:
    """Whether one compare-and-swap decides it."""
    return len(group) == 1 and (group[0].limit is None or limit_of(group[0]) is None)


def repeats_a_row(group: Group) -> bool:
    keys = {write.key for write in group if isinstance(write, Write)}
    ids = {write.id for write in group if isinstance(write, OperationWrite)}
    return len(keys) + len(ids) < len(group)


def values_of(group: Group) -> list[bytes]:
    """All of the JSON that it stores."""
    values: list[bytes] = []
    for write in group:
        if isinstance(write, Write):
            own = write.value
        else:
            own = write.task
            for _, facts, value, _, _ in write.entries:
                values += (facts,) if value is None else (facts, value)
        if own is not None:
            values.append(own)
    return values


def are_json(values: Sequence[bytes]) -> bool:
    """The databases' own checks differ from each other, so they do not decide."""
    try:
        for value in values:
            if not value.isascii():
                value.decode()
            try:
                _skip(value)
            except msgspec.DecodeError:
                # JSON allows the escape of half a surrogate pair, which only this slower parser accepts.
                json.loads(value.decode(), parse_constant=_refuse)
    except (ValueError, RecursionError):
        return False
    return True


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
