"""The stored form of a handle: a count of its edits, a space, and its value as JSON."""


def pack(revision: int, text: str) -> bytes:
    return f"{revision} {text}".encode()


def unpack(stored: bytes) -> tuple[int, bytes]:
    revision, _, text = stored.partition(b" ")
    return int(revision), text


def revision_of(stored: bytes) -> int:
    return unpack(stored)[0]
