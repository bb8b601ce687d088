"""Turns a caller's arguments into JSON data."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from .._protocol.messages import Json

Arguments = Mapping[str, Any] | None


def json_copy(arguments: Arguments) -> Json:
    """A copy in JSON's own types, so that every attempt sends the same whatever the caller does with the original."""
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"Give the arguments as a dict of names and values, not a {type(arguments).__name__}.")
    plain: Json = msgspec.to_builtins(dict(arguments or {}), str_keys=True, enc_hook=_dump)
    return plain


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"An argument is a {type(value).__name__}, which cannot be sent as JSON.")
