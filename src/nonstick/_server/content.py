"""What a handler returns, as the content that the protocol carries.

The official models of `mcp_types` are slow to import, so they are recognised by their module's name.
"""

import base64
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from .._handles.handles import Handle
from .._protocol.messages import Json, structured_result, text_result
from .._values.codec import components, problems
from .schemas import RawSchema, schema_of

_BLOCKS = {"TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource"}
_CONTENTS = {"TextResourceContents", "BlobResourceContents"}
_STRUCTURED = ("object", "array", "integer", "number", "boolean")


def _official(kind: object) -> str | None:
    """The name of the `mcp_types` model that a class is or extends."""
    bases = getattr(kind, "__mro__", ())
    return next((base.__name__ for base in bases if base.__module__.startswith("mcp_types")), None)


def wire(value: Any) -> Any:
    """Models and plain data as JSON values, spelled as the protocol spells them."""
    return to_jsonable_python(value, by_alias=True, exclude_none=True)


def _json(value: object) -> bytes:
    return to_json(value, by_alias=True, inf_nan_mode="null", bytes_mode="base64", fallback=_handle_id)


def _handle_id(value: object) -> str:
    if not isinstance(value, Handle):
        raise TypeError(f"A {type(value).__name__} has no JSON form. Return plain data or a pydantic model.")
    return value.id


def block(value: object) -> Json:
    if _official(type(value)) in _BLOCKS:
        return dict(wire(value))
    return {"type": "text", "text": value if isinstance(value, str) else _json(value).decode()}


def _whole_result(value: BaseModel) -> Json:
    return value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"result_type"})


class ToolOutput:
    """A tool has an output schema only if it always returns structured data, because clients hold it to that."""

    def __init__(self, annotation: Any, raw: Json | None) -> None:
        self._annotation = annotation
        self._raw = None if raw is None else RawSchema(raw)
        self._content = any(_official(part) in {*_BLOCKS, "CallToolResult"} for part in components(annotation))
        if raw is not None:
            self.schema, self._adapter = raw, None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        return None if self.schema is None else TypeAdapter(self._annotation)

    @cached_property
    def schema(self) -> Json | None:
        if self._content or self._annotation in (Any, str, type(None)):
            return None
        try:
            schema = schema_of(TypeAdapter(self._annotation), "serialization")
        except (TypeError, RuntimeError):  # pydantic knows no schema for it
            return None
        options = schema.get("anyOf") or schema.get("oneOf") or [schema]
        # A list of anything may hold content blocks.
        return schema if all(each.get("type") in _STRUCTURED and each.get("items") != {} for each in options) else None

    def result(self, value: Any) -> Json:
        if (adapter := self._adapter) is not None:
            try:
                value = adapter.validator.validate_python(value)
            except ValidationError as error:
                raise TypeError(f"The tool's result does not fit its annotation. {problems(error)}") from None
            return structured_result(adapter.serializer.to_json(value, by_alias=True))
        result = text_result(value) if type(value) is str else self._untyped(value)
        if self._raw and not result.get("isError") and self._raw.problem(result.get("structuredContent")):
            raise TypeError("The tool's result does not fit its output_schema.")
        return result

    def _untyped(self, value: Any) -> Json:
        if isinstance(value, str | Handle):
            return text_result(to_jsonable_python(value, fallback=str))
        if isinstance(value, bytes):
            raise TypeError("A tool cannot return bytes. Use ImageContent, AudioContent or EmbeddedResource.")
        if _official(type(value)) == "CallToolResult":
            return _whole_result(value)
        if value is None:
            return {"content": []}
        items = value if isinstance(value, list | tuple) else [value]
        blocks = any(isinstance(item, BaseModel) and _official(type(item)) in _BLOCKS for item in items)
        if blocks or (self._content and not items):
            return {"content": [block(item) for item in items]}
        return structured_result(_json(value))


def resource_result(value: Any, uri: str, mime_type: str | None) -> Json:
    if _official(type(value)) == "ReadResourceResult":
        return {"contents": wire(value.contents)}
    items = value if isinstance(value, list) else [value]
    if items and all(_official(type(item)) in _CONTENTS for item in items):
        return {"contents": wire(items)}
    if isinstance(value, bytes):
        default, body = "application/octet-stream", {"blob": base64.b64encode(value).decode()}
    else:
        default, body = "text/plain" if isinstance(value, str) else "application/json", {"text": block(value)["text"]}
    return {"contents": [{"uri": uri, "mimeType": mime_type or default} | body]}


def prompt_result(value: Any) -> Json:
    if _official(type(value)) == "GetPromptResult":
        return _whole_result(value)
    return {"messages": messages(value)}


def messages(value: Any) -> list[Json]:
    """One message or several. Text or a content block alone is the user's."""
    return [_message(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _message(value: Any) -> Json:
    if _official(type(value)) in ("PromptMessage", "SamplingMessage"):
        return dict(wire(value))
    if not (isinstance(value, dict) and "role" in value):
        return {"role": "user", "content": block(value)}
    if value["role"] not in ("user", "assistant"):
        raise ValueError(f"A message's role must be 'user' or 'assistant': the protocol has no {value['role']!r}.")
    content = value["content"]
    return {"role": value["role"], "content": wire(content) if isinstance(content, dict | list) else block(content)}
