"""Keeping the fields of a stored value that this replica's model lacks, as it does halfway through a deploy."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, RootModel

from .._protocol.messages import Json
from .._values.codec import Codec, from_stored, to_stored


class UnknownFields:
    """A value's unknown fields, kept by the object that each was found in, so that they follow it if it is moved."""

    def __init__(self, codec: Codec, value: object, stored: bytes) -> None:
        self._codec = codec
        self._fields: dict[int, tuple[object, Json]] = {}
        known = codec.text(value)
        if known != stored:
            self._find(value, json.loads(from_stored(known)), json.loads(from_stored(stored)))

    def restore(self, value: object, text: bytes) -> bytes:
        """The text of the edited value, with those fields back in it."""
        if not self._fields:
            return text
        data = json.loads(from_stored(text))
        self._put_back(value, data)
        whole = to_stored(json.dumps(data, separators=(",", ":"), ensure_ascii=False).encode())
        # A validator may read an old field into a new one. Then that field is not unknown, and would undo the edit.
        return whole if self._codec.load(whole) == self._codec.load(text) else text

    def _find(self, value: object, known: Any, stored: Any) -> None:
        if type(known) is not type(stored):
            return
        if isinstance(stored, dict) and (extra := {key: item for key, item in stored.items() if key not in known}):
            self._fields[id(value)] = value, extra
        for key, part in _parts(value, known):
            is_stored = key in stored if isinstance(stored, dict) else key < len(stored)
            if is_stored:
                self._find(part, known[key], stored[key])

    def _put_back(self, value: object, data: Any) -> None:
        for key, part in _parts(value, data):
            self._put_back(part, data[key])
        if id(value) in self._fields and isinstance(data, dict):
            data.update(self._fields[id(value)][1] | data)


def _parts(value: object, data: object) -> Iterator[tuple[Any, object]]:
    """The members of a value, each with its key or index in the value's JSON form."""
    if isinstance(value, RootModel):
        yield from _parts(value.root, data)
    elif isinstance(data, dict) and (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
        yield from ((name, getattr(value, name, None)) for name in data)
    elif isinstance(data, dict) and isinstance(value, dict):
        yield from zip(data, value.values(), strict=False)
    elif isinstance(data, list) and isinstance(value, list | tuple):
        yield from zip(range(len(data)), value, strict=False)
