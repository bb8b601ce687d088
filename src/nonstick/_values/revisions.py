"""The stored form of a handle: a count of its edits, and its value."""

import msgspec


class _Stored(msgspec.Struct):
    revision: int
    value: msgspec.Raw


_decode = msgspec.json.Decoder(_Stored).decode


def pack(revision: int, text: bytes) -> bytes:
    return msgspec.json.encode(_Stored(revision, msgspec.Raw(text)))


def unpack(stored: bytes) -> tuple[int, bytes]:
    found = _decode(stored)
    return found.revision, bytes(found.value)


def revision_of(stored: bytes) -> int:
    return _decode(stored).revision
