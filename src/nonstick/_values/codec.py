"""Typed values to JSON text and back, without loss."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache, partial
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from .digest import SECRET_TYPES

_COUNTLESS = 10_000  # past this, merely listing the errors would stall the event loop
_NOT_JSON = "nonstick/text"
_NOT_JSON_START = b'{"nonstick/text":'
_LOSSLESS = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


def components(annotation: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Every type, mark and model field that an annotation is made of."""
    seen = set() if seen is None else seen
    yield annotation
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

    def text(self, value: object) -> bytes:
        return to_stored(self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False))

    def dump(self, value: object) -> tuple[bytes, Any]:
        """The text, and the value that every later `load` of it will give."""
        text = self.text(value)
        return text, self.load(text)

    def load(self, text: bytes) -> Any:
        try:
            return self._adapter.validate_json(from_stored(text), by_alias=False, by_name=True)
        except ValidationError as error:
            raise TypeError(f"A stored value does not fit its type: {problems(error)}") from None


def to_stored(text: bytes) -> bytes:
    """The store takes only JSON, which has no infinity or NaN. A text with those is kept as a string."""
    if b"Infinity" in text or b"NaN" in text:
        try:
            msgspec.json.decode(text, type=msgspec.Raw)
        except msgspec.DecodeError:
            return msgspec.json.encode({_NOT_JSON: text.decode()})
    return text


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
