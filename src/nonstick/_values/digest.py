"""Stable fingerprints of values, and random ids."""

import dataclasses
import hashlib
import json
import secrets
import string
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

SECRET_TYPES = (Secret, SecretStr, SecretBytes)

_PREVIEW = 2048
_ALPHABET = string.digits + string.ascii_letters
_encode = msgspec.json.Encoder(order="sorted").encode


def digest(*parts: object) -> str:
    """128 bits that depend on the JSON value of `parts`, and not on the order of its keys."""
    return digest_of(encoded(*parts))


def encoded(*parts: object) -> bytes:
    """What `digest` takes its bits from."""
    try:
        return _encode(parts)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        return json.dumps(parts, sort_keys=True).encode()


def digest_of(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def preview(arguments: Mapping[str, Any] | None, size: int = _PREVIEW) -> bytes:
    """A call's arguments as JSON, for an operator; or if they are long, their start. Secrets show as asterisks."""
    text = to_json(arguments, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    return text if len(text) <= size else _encode(text[:size].decode(errors="ignore"))


def random_id() -> str:
    """128 random bits in 22 letters and digits, which a model can copy."""
    number = secrets.randbits(128)
    letters = []
    for _ in range(22):
        number, digit = divmod(number, 62)
        letters.append(_ALPHABET[digit])
    return "".join(letters)


def canonical(value: Any) -> Any:
    """A JSON value that is the same in every process for equal values.

    Secrets count by their content. What a default factory made does not count, as it differs on
    each call, and neither does anything without a JSON form, such as a connection.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return int(value) if value.is_integer() else value
    if isinstance(value, (list, tuple)):
        return [canonical(item) for item in value]
    if type(value) is dict:
        return _canonical_mapping(value)
    if isinstance(value, SECRET_TYPES):
        return canonical(value.get_secret_value())
    if isinstance(value, BaseModel):
        return _canonical_mapping(stable_fields(value))
    if isinstance(value, Mapping):
        return _canonical_mapping(value)
    if isinstance(value, set | frozenset):
        return sorted((canonical(item) for item in value), key=_sort_key)
    if hasattr(type(value), "_canonical"):
        return value._canonical()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: canonical(getattr(value, field.name)) for field in dataclasses.fields(value)}
    try:
        return None if isinstance(value, Iterator) else to_jsonable_python(value, bytes_mode="hex")
    except PydanticSerializationError:
        return None


def _canonical_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(canonical(name)): canonical(item) for name, item in mapping.items()}


def _sort_key(value: object) -> bytes:
    return encoded(value)[1:-1]


def stable_fields(model: BaseModel) -> dict[str, Any]:
    """Its values by name, without those that a default factory has made anew."""
    generated = {name for name, field in type(model).model_fields.items() if varies(field)} - model.model_fields_set
    return {name: item for name, item in model if name not in generated}


def varies(field: Any) -> bool:
    """Whether its default is made anew. An empty container is the same every time, and may be filled in place."""
    return field.default_factory not in (None, list, dict, set)
