"""What release 0.1.0 stored: rows of one table, each known by the start of its key."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec

Json = dict[str, Any]
Answer = tuple[str, Json]  # the digest of a question, and the client's response to it

OPERATIONS = "operation/"
TASKS = "task/"

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class OldRow(NamedTuple):
    key: str
    version: int
    value: bytes
    expires: float | None
    lease: float  # zero once its holder has let it go
    tag: str | None


class OldEntry(msgspec.Struct):
    value: str | None = None
    row: str | None = None  # the key of the row that has the value instead, if that is long
    answers: int = 0  # how many of the record's answers led to it
    failures: int = 0  # the number of the last failure that led to it


class OldChange(OldEntry):
    """A handle was made, and the value is its id; or edited, and the value is what the edit saw."""

    revision: int | None = None
    path: str | None = ""


class OldStep(OldEntry, kw_only=True):
    status: Literal["begun", "done", "failed"]  # for "failed", the value is the error's text
    arguments: str
    attempt: int
    failure: int = 0  # its number among the record's failed steps
    retry: bool = False
    resolved: bool = False


class Page(msgspec.Struct, kw_only=True):
    steps: dict[str, OldStep] = {}
    changes: dict[str, OldChange] = {}
    page: str | None = None  # the key of the row that has earlier steps and changes


class OldRecord(Page, kw_only=True):
    nonce: str
    server: str
    name: str
    caller: str = ""
    arguments: str = ""  # their digest, for a `once` operation
    preview: str = ""
    began: float = 0  # when it was last taken, or last began a step
    keep: float = 0
    attempt: int = 0
    body: bool = False  # its handler had started, and counted as one step
    closing: list[str] = []
    answers: dict[str, Answer] = {}
    error: str | None = None  # what ended the attempt before this one
    task: str | None = None
    result: Json | None = None
    revisions: dict[str, int] = {}


class OldTicket(msgspec.Struct):
    operation: str
    answers: dict[str, Answer] = {}
    asked: dict[str, str] = {}


class OldTask(msgspec.Struct):
    id: str
    rule: str
    owner: str
    created_at: datetime
    updated_at: datetime
    ttl: float
    # These five are emptied when it ends.
    params: Json
    meta: Json
    capabilities: Json
    caller: Json | None
    ticket: OldTicket | None
    scopes: list[str] = []
    status: Literal["working", "input_required", "completed", "failed", "cancelled"] = "working"
    message: str | None = None
    round: int = 0
    questions: Json = {}
    responses: Json = {}
    running: bool = False
    lapses: int = 0
    cancel: bool = False
    repeated: bool = False
    outcome: Json = {}

    @property
    def active(self) -> bool:
        return self.status in ("working", "input_required")


_decode_record = msgspec.json.Decoder(OldRecord).decode
_decode_page = msgspec.json.Decoder(Page).decode
read_task = msgspec.json.Decoder(OldTask).decode


def read_record(row: OldRow, rows: Mapping[str, OldRow]) -> OldRecord:
    """An operation with all of its steps and changes. `rows` have its pages and long values, by key."""
    record = _decode_record(row.value)
    earlier = record.page
    while earlier is not None:
        page = _decode_page(rows[earlier].value)
        record.steps, record.changes, earlier = page.steps | record.steps, page.changes | record.changes, page.page
    for entry in (*record.steps.values(), *record.changes.values()):
        if entry.row is not None:
            entry.value = rows[entry.row].value.decode()
    return record


def task_key(server: str, id: str) -> str:
    """In format 2 this is the tag of the task's entries."""
    return TASKS + digest(server, id)


def digest(*parts: object) -> str:
    return digest_of(_sorted_json(parts))


def digest_of(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()
