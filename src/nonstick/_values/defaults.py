"""A call's arguments without their defaults, which a factory may make anew, and a deploy may add to or change."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, get_origin, get_type_hints

from pydantic import AliasChoices, BaseModel, Field, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from .codec import components
from .digest import canonical, encoded, stable_fields, varies

_UNKNOWN = object()  # what was sent for a value, where that cannot be told


class Defaults:
    """Those of one handler's parameters, and of all the fields inside them.

    What a validator has filled in is no default, since that may be, say, the tenant or the date.
    """

    def __init__(self, hints: Mapping[str, Any]) -> None:
        self._parameters = {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
        self._made_anew = {name: field for name, field in self._parameters.items() if varies(field)}
        kinds = [get_origin(part) or part for part in components(list(hints.values()))]
        records = [kind for kind in kinds if _is_record(kind)]
        self._keys = [each for kind in records if is_typeddict(kind) for each in _fields_of(kind).items()]
        # A model knows which of its fields were sent. These kinds of value do not.
        self.has_untracked_factory = any(varies(field) for kind in records for field in _fields_of(kind).values())

    def chosen(self, values: dict[str, Any], sent: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the parameters, less those that were not sent and that a factory has made anew."""
        return _without_generated(values, sent, self._made_anew) if self._made_anew else values

    def without_generated(self, values: Mapping[str, Any], sent: Any) -> Any:
        """As `canonical`, less each field inside them that was not sent and that a factory has made anew."""
        if not self.has_untracked_factory:
            return canonical(values)
        return _Walk(self._keys, keeps_fixed=True).fields(values, sent, self._parameters)

    def without_any(self, values: Mapping[str, Any], sent: Any) -> dict[str, Any]:
        """The same, less also each field that was not sent and has its fixed default."""
        return _Walk(self._keys, keeps_fixed=False).fields(values, sent, self._parameters)


class _Walk(NamedTuple):
    """Goes through a value beside the JSON that it was made from."""

    keys: Sequence[tuple[str, FieldInfo]]  # of all the typed dicts, since such a value does not know its type
    keeps_fixed: bool

    def fields(self, values: Mapping[str, Any], sent: Any, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
        rest = dict(sent) if type(sent) is dict else {}
        kept = {}
        for name, value in values.items():
            field = fields.get(name)
            if (key := _sent_as(name, field, rest)) is not None:
                kept[name] = self._value(value, rest.pop(key))
            elif self.keeps_fixed or field is None or not _is_default(value, field):
                kept[name] = self._value(value, _UNKNOWN)
        # What no field is known to have taken counts too. A validator may have read it, or a deploy may do so.
        return {name: canonical(item) for name, item in rest.items()} | kept

    def _value(self, value: Any, sent: Any) -> Any:
        kind: Any = type(value)
        if value is None or kind in (str, int, bool) or hasattr(kind, "_canonical"):
            return canonical(value)
        if isinstance(value, RootModel):
            return self._value(value.root, sent)
        if isinstance(value, BaseModel):
            return self.fields(stable_fields(value), sent, type(value).model_fields)
        if _is_record(kind):
            fields = _fields_of(kind)
            named = dict(zip(fields, sent, strict=False)) if isinstance(value, tuple) and type(sent) is list else sent
            return self._record({name: getattr(value, name) for name in fields}, named, fields)
        if isinstance(value, Mapping):
            items = {str(canonical(name)): item for name, item in value.items()}
            return self._record(items, sent, self._keys_with_defaults(items))
        if isinstance(value, list | tuple):
            if type(sent) is list and len(sent) == len(value):
                return list(map(self._value, value, sent))
            return [self._value(item, _UNKNOWN) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self._value(item, _UNKNOWN) for item in value), key=encoded)
        return canonical(value)

    def _record(self, items: dict[str, Any], sent: Any, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
        return self.fields(_without_generated(items, sent, fields) if type(sent) is dict else items, sent, fields)

    def _keys_with_defaults(self, items: dict[str, Any]) -> dict[str, FieldInfo]:
        present = [(name, field) for name, field in self.keys if name in items]
        return {name: field for name, field in present if varies(field) or _is_default(items[name], field)}


def _without_generated(
    items: dict[str, Any], sent: Mapping[str, Any], fields: Mapping[str, FieldInfo]
) -> dict[str, Any]:
    generated = {name for name, field in fields.items() if varies(field) and _sent_as(name, field, sent) is None}
    return {name: item for name, item in items.items() if name not in generated}


def _sent_as(name: str, field: FieldInfo | None, sent: Mapping[str, Any]) -> str | None:
    """The key under which a field was sent, if it was."""
    alias = field.validation_alias if field else None
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((key for key in (*aliases, name) if isinstance(key, str) and key in sent), None)


def _is_default(value: Any, field: FieldInfo) -> bool:
    if field.is_required() or varies(field):
        return False
    default = field.default if field.default_factory is None else field.get_default(call_default_factory=True)
    if isinstance(default, str | int | float) and not isinstance(value, str | int | float | BaseModel):
        with suppress(ValidationError, PydanticUserError):  # `validate_default` makes, say, a Decimal of 0
            default = _adapter(value.__class__).validate_python(default)
    return bool(canonical(value) == canonical(default))


@lru_cache(1024)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _is_record(kind: Any) -> bool:
    """Whether it is a dataclass, a named tuple or a typed dict."""
    if not isinstance(kind, type):
        return False
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_field_defaults") or is_typeddict(kind)


@lru_cache(1024)
def _fields_of(kind: Any) -> Mapping[str, FieldInfo]:
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        defaults = {field.name: _default_of(field) for field in dataclasses.fields(kind)}
    else:
        names = getattr(kind, "_fields", None) or list(kind.__annotations__)
        defaults = getattr(kind, "_field_defaults", {})
    hints: dict[str, Any] = dict.fromkeys(names, Any)
    with suppress(NameError):  # a name that only pydantic can resolve
        hints |= get_type_hints(kind, include_extras=True)
    return {name: _field(hints[name], defaults.get(name, dataclasses.MISSING)) for name in names}


def _default_of(field: dataclasses.Field[Any]) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else Field(default_factory=field.default_factory)
    )


def _field(hint: Any, default: Any) -> FieldInfo:
    if default is dataclasses.MISSING:
        return FieldInfo.from_annotation(hint)
    return FieldInfo.from_annotated_attribute(hint, default)
