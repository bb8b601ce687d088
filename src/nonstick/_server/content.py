"""What a handler returns, as the content that the protocol carries.

The official models of `mcp_types` are slow to import, so they are recognised by their module's name.
"""

import base64
import logging
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from .._handles.handle import Handle
from .._protocol.envelope import encode
from .._protocol.errors import error_result
from .._protocol.messages import Json, structured_result, text_result
from .._values.codec import components, problems
from .._values.json_data import exact_serializer, from_array, has_non_finite, map_strings, serialize_whole, well_formed
from .schemas import RawSchema, schema_of

_BLOCKS = {"TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource"}
_BLOCK_TYPES = ("text", "image", "audio", "resource_link", "resource", "tool_use", "tool_result")
_CONTENTS = {"TextResourceContents", "BlobResourceContents"}
_STRUCTURED = ("object", "array", "integer", "number", "boolean")
_NOT_FINITE = (
    "The tool ran to its end, and whatever it did stands. Its result is given only here, as text, because it has a "
    "number that is infinite or NaN, which its output schema cannot hold: "
)
_UNREADABLE = (
    "The tool ran to its end, and whatever it did stands. But a file in its result could not be read. "
    "The server's log has the details."
)
MISPLACED_MEDIA = "An Image, Audio or File cannot be a part of data. Return it alone, or in a list beside the data."

log = logging.getLogger("nonstick")


class Media:
    """An `Image`, `Audio` or `File`. Their module is imported only by a server that uses one."""

    def _block(self) -> Json:
        raise NotImplementedError

    def _contents(self, uri: str, default_type: str | None = None) -> Json:
        raise NotImplementedError


class UnreadableFileError(Exception):
    pass


def _official(kind: object) -> str | None:
    """The name of the `mcp_types` model that a class is or extends."""
    bases = getattr(kind, "__mro__", ())
    return next((base.__name__ for base in bases if base.__module__.startswith("mcp_types")), None)


def wire(value: Any, *, nulls: bool = False) -> Any:
    """Models and plain data as JSON values, spelled as the protocol spells them."""
    return to_jsonable_python(value, by_alias=True, exclude_none=not nulls, fallback=_plain)


def _content(value: Any, *, nulls: bool = False) -> Any:
    """`wire`, for what a handler has returned, whose text may not be valid Unicode."""
    try:
        data = wire(value, nulls=nulls)
        encode(data)
    except (UnicodeEncodeError, PydanticSerializationError):
        return wire(map_strings(value, well_formed), nulls=nulls)
    return data


def present(members: Json) -> Json:
    """The members that are not None, as JSON values."""
    return dict(_content({name: value for name, value in members.items() if value is not None}))


def _plain(value: object) -> Any:
    if isinstance(value, Media):
        raise TypeError(MISPLACED_MEDIA)
    if (kind := type(value)).__name__ in ("Image", "Audio", "File") and kind.__module__.startswith(
        ("mcp.", "fastmcp.")
    ):
        raise TypeError(f"This {kind.__name__} is that of {kind.__module__}. Import it from nonstick instead.")
    return value.id if isinstance(value, Handle) else from_array(value)


_to_json = partial(to_json, by_alias=True, inf_nan_mode="constants", bytes_mode="base64", fallback=_plain)


def _serialized(serialize: Callable[[Any], bytes], value: object) -> bytes:
    return serialize_whole(serialize, value) or serialize(map_strings(value, well_formed))


def _finite(text: bytes) -> bytes:
    """JSON has no `Infinity` or `NaN`, so they become null."""
    return to_json(from_json(text), inf_nan_mode="null") if has_non_finite(text) else text


def _is_block(kind: object) -> bool:
    return isinstance(kind, type) and (issubclass(kind, Media) or _official(kind) in _BLOCKS)


def block(value: object) -> Json:
    if isinstance(value, Media):
        return value._block()
    if _official(type(value)) in _BLOCKS:
        return dict(_content(value))
    if isinstance(value, str):
        return {"type": "text", "text": well_formed(value)}
    return {"type": "text", "text": _finite(_serialized(_to_json, value)).decode()}


def _whole_result(value: BaseModel) -> Json:
    """The protocol's own members are left out if they are None. In the author's data, None is null."""
    data = getattr(value, "structured_content", None)
    result: Json = _content(value.model_copy(update={"structured_content": None, "result_type": None}))
    if data is not None:
        result["structuredContent"] = _content(data, nulls=True)
    return result


class ToolOutput:
    """A tool has an output schema only if it always returns structured data, because clients hold it to that."""

    def __init__(self, annotation: Any, raw: Json | None, *, structured: bool = True) -> None:
        if raw is not None and not structured:
            raise ValueError("output_schema describes structured results, so leave out structured_output=False")
        self._written = annotation
        self._annotation = annotation if structured else Any
        self._text_only = not structured
        self._raw = None if raw is None else RawSchema(raw, "the JSON Schema in output_schema")
        if raw is not None:
            self.schema, self._adapter = raw, None

    @cached_property
    def _content(self) -> bool:
        """Whether the annotation has content blocks in it."""
        return any(_is_block(part) or _official(part) == "CallToolResult" for part in components(self._written))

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

    @cached_property
    def _serialize(self) -> Callable[[Any], bytes]:
        return self._serializer()

    @cached_property
    def _serialize_binary(self) -> Callable[[Any], bytes]:
        return self._serializer(ser_json_bytes="base64")

    def _serializer(self, **settings: str) -> Callable[[Any], bytes]:
        assert self._adapter is not None
        serializer = exact_serializer(self._adapter, **settings)
        return partial(serializer.to_json, by_alias=True, fallback=_plain)

    @cached_property
    def _checker(self) -> RawSchema:
        assert self.schema is not None
        return self._raw or RawSchema(self.schema)

    def result(self, value: Any) -> Json:
        if (adapter := self._adapter) is not None:
            try:
                value = adapter.validator.validate_python(value)
            except ValidationError as error:
                if _official(type(value)) == "CallToolResult":  # as from a decorator, which keeps the annotation
                    return self._checked(_whole_result(value))
                raise TypeError(f"The tool's result does not fit its annotation. {problems(error)}") from None
            try:
                text = _serialized(self._serialize, value)
            except PydanticSerializationError:  # as for bytes that are not UTF-8
                text = self._serialize_binary(map_strings(value, well_formed))
            return self._structured(text)
        result = text_result(well_formed(value)) if type(value) is str else self._untyped(value)
        return self._checked(result) if self._raw else result

    def _checked(self, result: Json) -> Json:
        if not result.get("isError") and self._checker.problem(result.get("structuredContent")):
            raise TypeError("The tool's result does not fit its output_schema.")
        return result

    def _structured(self, text: bytes) -> Json:
        """An error here is returned and not raised: the handler has finished, so a repeat must get the same."""
        if self._text_only:
            return text_result(_finite(text).decode())
        try:
            return structured_result(text)
        except msgspec.DecodeError:  # it has `Infinity` or `NaN`
            result = structured_result(_finite(text))
        if self.schema is None or self._checker.problem(result["structuredContent"]) is None:
            return result
        log.warning("A tool returned infinity or NaN. To send that as null, give the number the type `float | None`.")
        return error_result(_NOT_FINITE + text.decode())

    def _untyped(self, value: Any) -> Json:
        if isinstance(value, str):
            return text_result(well_formed(value))
        if type(value) is dict:  # the commonest, which need not be compared with every class below
            return self._structured(_serialized(_to_json, value))
        if isinstance(value, Handle):
            return text_result(value.id)
        if isinstance(value, bytes):
            raise TypeError("A tool cannot return bytes. Wrap them in Image(data=...), Audio or File.")
        if _official(type(value)) == "CallToolResult":
            return _whole_result(value)
        if value is None:
            return {"content": []}
        items = value if isinstance(value, list | tuple) else [value]
        if any(map(_is_block, set(map(type, items)))) or (self._content and not items):
            return _blocks_result(items)
        return self._structured(_serialized(_to_json, value))


def _blocks_result(items: Iterable[Any]) -> Json:
    """As in `_structured`, an error is returned and not raised."""
    try:
        return {"content": [block(item) for item in items]}
    except UnreadableFileError:
        log.exception("A tool returned a file that cannot be sent.")
        return error_result(_UNREADABLE)


def resource_result(value: Any, uri: str, mime_type: str | None) -> Json:
    if _official(type(value)) == "ReadResourceResult":
        return {"contents": _content(value.contents)}
    items = value if isinstance(value, list) else [value]
    if items and all(_official(type(item)) in _CONTENTS for item in items):
        return {"contents": _content(items)}
    if items and all(isinstance(item, Media) for item in items):
        return {"contents": [item._contents(uri, mime_type) for item in items]}
    if isinstance(value, bytes):
        default, body = "application/octet-stream", {"blob": base64.b64encode(value).decode()}
    else:
        default, body = "text/plain" if isinstance(value, str) else "application/json", {"text": block(value)["text"]}
    return {"contents": [{"uri": uri, "mimeType": mime_type or default} | body]}


def prompt_result(value: Any) -> Json:
    if _official(type(value)) == "GetPromptResult":
        return _whole_result(value)
    # Unlike a message for sampling, a prompt's message holds a single block.
    return {"messages": [each | {"content": part} for each in messages(value) for part in _listed(each["content"])]}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def messages(value: Any) -> list[Json]:
    """One message or several. Text or a content block alone is the user's."""
    return [_message(item) for item in _listed(value)]


def _message(value: Any) -> Json:
    if _official(type(value)) in ("PromptMessage", "SamplingMessage"):
        return dict(_content(value))
    if not (isinstance(value, dict) and "role" in value):
        return {"role": "user", "content": block(value)}
    if value["role"] not in ("user", "assistant"):
        raise ValueError(f"A message's role must be 'user' or 'assistant': the protocol has no {value['role']!r}.")
    content = value["content"]
    if isinstance(content, list | tuple):
        return {"role": value["role"], "content": [_message_block(each) for each in content]}
    return {"role": value["role"], "content": _message_block(content)}


def _message_block(value: Any) -> Json:
    """A dict without the type of a block is data."""
    if _official(type(value)) or (isinstance(value, dict) and value.get("type") in _BLOCK_TYPES):
        return dict(_content(value))
    return block(value)
