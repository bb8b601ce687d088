"""What the client returns and raises. `raw` is always the protocol's own object, with nothing left out."""

import base64
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._outbound.link import member
from .._outbound.listing import objects
from .._protocol.errors import ERROR_KEY
from .._protocol.messages import Json


def _text(blocks: list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if type(block.get("text")) is str)


@dataclass(frozen=True, slots=True)
class ToolResult:
    raw: Json
    # How `data` breaks the output schema that the tool was last listed with.
    mismatch: str | None = None

    @property
    def content(self) -> list[Json]:
        return objects(self.raw, "content")

    @property
    def text(self) -> str:
        """The text blocks, joined by line breaks."""
        return _text(self.content)

    @property
    def data(self) -> Any:
        """The structured content, or None."""
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        return self.raw.get("isError") is True

    @property
    def reason(self) -> str | None:
        """Why a Nonstick server refused the call, such as "idempotency_key_conflict"."""
        return member(self.raw, "_meta").get(ERROR_KEY) if self.is_error else None

    @property
    def in_doubt(self) -> bool:
        """Whether the server says that the call may have taken effect, or still may."""
        return self.reason in ("outcome_unknown", "idempotency_key_in_progress")


@dataclass(frozen=True, slots=True)
class ResourceResult:
    raw: Json

    @property
    def contents(self) -> list[Json]:
        return objects(self.raw, "contents")

    @property
    def text(self) -> str:
        return _text(self.contents)

    @property
    def blob(self) -> bytes:
        """The binary parts, decoded and joined."""
        return b"".join(base64.b64decode(str(part["blob"])) for part in self.contents if "blob" in part)


@dataclass(frozen=True, slots=True)
class PromptResult:
    raw: Json

    @property
    def messages(self) -> list[Json]:
        return objects(self.raw, "messages")

    @property
    def text(self) -> str:
        return _text([member(message, "content") for message in self.messages])


@dataclass(frozen=True, slots=True)
class Task:
    """A call as it stood when last seen. `id` is None if the server finished it without making a task."""

    raw: Json

    @property
    def id(self) -> str | None:
        return self.raw.get("taskId")

    @property
    def status(self) -> str:
        """One of working, input_required, completed, failed and cancelled."""
        return str(self.raw.get("status"))

    @property
    def message(self) -> str | None:
        return self.raw.get("statusMessage")

    @property
    def result(self) -> ToolResult | None:
        return ToolResult(member(self.raw, "result")) if "result" in self.raw else None


@dataclass(frozen=True, slots=True)
class Question:
    """A server's question for the user: a form to fill in, or a page to visit if `url` is set."""

    raw: Json

    @property
    def message(self) -> str:
        return str(self.raw.get("message", ""))

    @property
    def schema(self) -> Json:
        return member(self.raw, "requestedSchema")

    @property
    def url(self) -> str | None:
        return str(self.raw.get("url")) if self.raw.get("mode") == "url" else None


class Progress(NamedTuple):
    """`done` is None for a task, which reports only a message."""

    done: float | None
    total: float | None
    message: str | None


class Change(NamedTuple):
    """A list that changed, or with the kind "resource", the resource at `uri`."""

    kind: Literal["tools", "prompts", "resources", "resource"]
    uri: str | None = None


class ToolFailed(Exception):
    """The tool reported an error. Unlike a `ToolError`, this does not state that the call had no effect."""

    def __init__(self, server: str, result: ToolResult) -> None:
        super().__init__(server, result)
        self.server = server
        self.result = result

    def __str__(self) -> str:
        return f"{self.server}: {self.result.text or 'the tool failed without saying why.'}"


class OutcomeUnknown(Exception):
    """A call may or may not have taken effect.

    `key` is set if the server honours it, and then calling again with that key is safe. `task` is set if the call
    became a task, which can still be waited for. `result` is set if the server itself reported the doubt.
    """

    def __init__(
        self,
        server: str,
        cause: str,
        *,
        key: str | None = None,
        task: str | None = None,
        result: ToolResult | None = None,
    ) -> None:
        super().__init__(server, cause)
        self.server = server
        self.cause = cause
        self.key = key
        self.task = task
        self.result = result

    def __str__(self) -> str:
        return f"{self.server}: {self.cause}"
