"""Typed values to JSON text and back, without loss."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache, partial
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from .digest import SECRET_TYPES
from .json_data import exact_serializer, from_array, has_non_finite, map_strings, serialize_whole

_COUNTLESS = 10_000  # past this, merely listing the errors would stall the event loop
_NOT_JSON = "nonstick/text"
_NOT_JSON_START = b'{"nonstick/text":'
# UTF-8 has no surrogates, which a file name may hold. They are stored as as many characters for private use.
_SHIFTED = "nonstick/surrogates"
_SHIFTED_START = b'{"nonstick/surrogates":'
_SURROGATE = re.compile("[\ud800-\udfff]")
_STAND_IN = re.compile("[\U0010f000-\U0010f7ff]")
_SHIFT = 0x10F000 - 0xD800
_LOSSLESS = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def components(annotation: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Every type, mark and model field that an annotation is made of."""
    seen = set() if seen is None else seen
    yield annotation
    if type(annotation) is type and annotation.__module__ == "builtins":  # as most are, and it has no parts
        return
    for part in annotation if isinstance(annotation, list) else get_args(annotation):
        yield from components(part, seen)
    named = get_origin(annotation) or annotation
    if id(named) not in seen and (members := _members(named)):
        seen.add(id(named))
        for member in members:
            yield from components(member, seen)


def _members(named: Any) -> list[Any]:
    """What a model, dataclass, typed dict, named tuple, new type or alias is defined by."""
    if isinstance(named, type) and issubclass(named, BaseModel):
        return [part for field in named.model_fields.values() for part in (field, field.annotation, *field.metadata)]
    if isinstance(named, type) and (is_dataclass(named) or issubclass(named, dict | tuple)):
        with suppress(NameError):  # a name that only pydantic can resolve
            return list(get_type_hints(named, include_extras=True).values())
    return [getattr(named, name) for name in ("__supertype__", "__value__") if hasattr(named, name)]


def holds_secret(annotation: Any) -> bool:
    kinds = (get_origin(part) or part for part in components(annotation))
    return any(isinstance(kind, type) and issubclass(kind, SECRET_TYPES) for kind in kinds)


def _plain(annotation: Any) -> bool:
    """False for a model, dataclass or typed dict, which has a config of its own, and where JSON data is expected."""
    return not any(
        part is Any
        or is_dataclass(part)
        or is_typeddict(part)
        or (isinstance(part, type) and issubclass(part, BaseModel))
        for part in components(annotation)
    )


def problems(error: ValidationError) -> str:
    """What failed validation and why, without the values."""
    if error.error_count() > _COUNTLESS:
        return f"{error.error_count()} values are wrong"
    found = error.errors(include_url=False, include_input=False, include_context=False)
    lines = [f"{'.'.join(map(str, each['loc']))[:100] or 'value'}: {each['msg'][:300]}" for each in found[:10]]
    return "; ".join(lines) + (f"; and {len(found) - 10} more" if len(found) > 10 else "")


class Codec:
    def __init__(self, annotation: Any) -> None:
        if holds_secret(annotation):
            raise TypeError(f"{annotation} has a secret field, which would be stored as asterisks. Store a reference.")
        self.annotation = annotation
        try:
            self._adapter = TypeAdapter[Any](annotation, config=_LOSSLESS if _plain(annotation) else None)
        except PydanticUserError as error:
            raise TypeError(f"{annotation} cannot be stored as JSON. Use plain data or a pydantic model.") from error
        serializer = exact_serializer(self._adapter)
        self._serialize = partial(
            serializer.to_json, by_alias=False, round_trip=True, warnings=False, fallback=from_array
        )

    def text(self, value: object) -> bytes:
        if (text := serialize_whole(self._serialize, value)) is not None:
            return to_stored(text)
        return msgspec.json.encode({_SHIFTED: self._serialize(map_strings(value, _shifted)).decode()})

    def dump(self, value: object) -> tuple[bytes, Any]:
        """The text, and the value that every later `load` of it will give."""
        text = self.text(value)
        return text, self.load(text)

    def load(self, text: bytes) -> Any:
        if text.startswith(_SHIFTED_START):
            return map_strings(self._validate(msgspec.json.decode(text)[_SHIFTED]), _unshifted)
        return self._validate(from_stored(text))

    def _validate(self, text: bytes | str) -> Any:
        try:
            return self._adapter.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise TypeError(f"A stored value does not fit its type: {problems(error)}") from None


def _shifted(text: str) -> str:
    if _STAND_IN.search(text):
        raise ValueError("A value cannot be stored with both lone surrogates and characters of U+10F000 to U+10F7FF.")
    return _SURROGATE.sub(lambda found: chr(ord(found[0]) + _SHIFT), text)


def _unshifted(text: str) -> str:
    return _STAND_IN.sub(lambda found: chr(ord(found[0]) - _SHIFT), text)


def to_stored(text: bytes) -> bytes:
    """The store takes only JSON, which has no infinity or NaN. A text with those is kept as a string."""
    return msgspec.json.encode({_NOT_JSON: text.decode()}) if has_non_finite(text) else text


def from_stored(text: bytes) -> bytes:
    return msgspec.json.decode(text)[_NOT_JSON].encode() if text.startswith(_NOT_JSON_START) else text


codec_for = lru_cache(1024)(Codec)


def result_codec(function: Callable[..., object]) -> Codec:
    """The codec for what a function is annotated to return. Without an annotation, values are plain JSON."""
    while isinstance(function, partial):
        function = function.func
    annotation = getattr(function, "__annotations__", {}).get("return", Any) if inspect.isroutine(function) else Any
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        except NameError:
            annotation = Any
    return codec_for(annotation)
