"""A call's arguments without the defaults that they were given, which a deploy may add to or change."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic.fields import FieldInfo

from .digest import canonical, encoded, stable_fields, varies

_UNKNOWN = object()  # what was sent for a value, where that cannot be told


def arguments_without_defaults(values: Mapping[str, Any], sent: Any, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """As `canonical`, less each field that was not sent and has its default.

    What a validator has filled in stays, since that may be, say, the tenant or the date.
    """
    rest = dict(sent) if type(sent) is dict else {}
    kept = {}
    for name, value in values.items():
        field = fields.get(name)
        if (key := sent_as(name, field, rest)) is not None:
            kept[name] = _without_defaults(value, rest.pop(key))
        elif field is None or not _is_default(value, field):
            kept[name] = _without_defaults(value, _UNKNOWN)
    return {name: canonical(item) for name, item in rest.items()} | kept  # a deploy may make a field of what is ignored


def sent_as(name: str, field: FieldInfo | None, sent: Mapping[str, Any]) -> str | None:
    """The key under which a field was sent, if it was."""
    alias = field.validation_alias if field else None
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((key for key in (*aliases, name) if isinstance(key, str) and key in sent), None)


def _is_default(value: Any, field: FieldInfo) -> bool:
    if field.is_required() or varies(field):
        return False
    default = field.default if field.default_factory is None else field.get_default(call_default_factory=True)
    return bool(canonical(value) == canonical(default))


def _without_defaults(value: Any, sent: Any) -> Any:
    if value is None or type(value) in (str, int, bool) or hasattr(type(value), "_canonical"):
        return canonical(value)
    if isinstance(value, RootModel):
        return _without_defaults(value.root, sent)
    if isinstance(value, BaseModel):
        return arguments_without_defaults(stable_fields(value), sent, type(value).model_fields)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _of_dataclass(value, sent)
    if isinstance(value, tuple) and hasattr(value, "_field_defaults"):
        return _of_named_tuple(value, sent)
    if isinstance(value, Mapping):
        return _of_mapping({str(canonical(name)): item for name, item in value.items()}, sent)
    if isinstance(value, list | tuple):
        if type(sent) is list and len(sent) == len(value):
            return list(map(_without_defaults, value, sent))
        return [_without_defaults(item, _UNKNOWN) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_without_defaults(item, _UNKNOWN) for item in value), key=encoded)
    return canonical(value)


def _of_dataclass(value: Any, sent: Any) -> dict[str, Any]:
    fields = _dataclass_fields(value.__class__)
    items = {name: getattr(value, name) for name in fields}
    if type(sent) is dict:
        items = {
            name: item for name, item in items.items() if not varies(fields[name]) or sent_as(name, fields[name], sent)
        }
    return arguments_without_defaults(items, sent, fields)


def _of_mapping(items: dict[str, Any], sent: Any) -> dict[str, Any]:
    """A typed dict's value does not know its type. So a key beside those that were sent is taken for a default."""
    if type(sent) is dict and sent.keys() <= items.keys():
        items = {name: items[name] for name in sent}
    return arguments_without_defaults(items, sent, {})


def _of_named_tuple(value: Any, sent: Any) -> dict[str, Any]:
    fields = {name: FieldInfo(default=default) for name, default in value._field_defaults.items()}
    named = dict(zip(value._fields, sent, strict=False)) if type(sent) is list else sent
    return arguments_without_defaults(value._asdict(), named, fields)


@lru_cache(1024)
def _dataclass_fields(kind: Any) -> Mapping[str, FieldInfo]:
    return {field.name: FieldInfo.from_annotated_attribute(Any, field) for field in dataclasses.fields(kind)}
