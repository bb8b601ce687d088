"""What a step is given beside its JSON arguments, and which of that may be the item of the loop that it is in."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from .._values.digest import canonical
from . import sites

SELF = "self"
ID_NAMES = ("id", "_id", "pk", "uuid")

# Times and flags are left out: they change by themselves, or by the very step that is given them.
_PLAIN = (str, int, UUID, Decimal, Enum, PurePath)
_FIELDS = 16
_DEPTH = 2  # as in a batch of SQLAlchemy's rows, each of which holds an object

Inputs = dict[str, object]


def arguments(bound: partial[Any], positional: list[Any], named: dict[str, Any]) -> tuple[Inputs, Inputs]:
    """Given their JSON forms: the arguments that have none, and the rows that have none inside the others."""
    given = [*zip(map(str, itertools.count()), bound.args, positional, strict=False)]
    given += [(name, value, named[name]) for name, value in bound.keywords.items()]
    opaque = {name: value for name, value, form in given if form is None and value is not None}
    inside = [each for name, value, _ in given if name not in opaque for each in _members(name, value)]
    return opaque, {name: member for name, member in inside if canonical(member) is None}


def captured(function: Callable[..., Any]) -> Inputs:
    """What a function carries with it: the object of a method, the variables of a closure, and default values."""
    owner = getattr(function, "__self__", None)
    found: Inputs = {} if owner is None else {SELF: owner}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                found[name] = cell.cell_contents
        for n, value in enumerate(function.__defaults__ or ()):
            found[f"default {n}"] = value
        found |= function.__kwdefaults__ or {}
    return found


def items(function: Callable[..., Any], inputs: Inputs, assigned: Sequence[object]) -> Inputs:
    """The database rows among the inputs, whatever a loop has `assigned`, and the items inside those."""

    def is_assigned(value: object) -> bool:
        return any(value is each for each in assigned)

    found = {name: value for name, value in inputs.items() if is_row(value) or is_assigned(value)}
    found |= {name: rows[index] for name, rows, index in _lookups(function, inputs) if is_assigned(index)}
    return found | dict(each for name, value in found.items() for each in _members(name, value))


def _lookups(function: Callable[..., Any], inputs: Inputs) -> Iterator[tuple[str, Sequence[object], int]]:
    """As in `lambda: pay(rows[i])`. A position does not say which item it is, as the key of a dict does."""
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    variables = inputs | dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
    for container, key in sites.subscripts(code):
        rows, index = variables.get(container), variables.get(key)
        if isinstance(rows, list | tuple) and type(index) is int and -len(rows) <= index < len(rows):
            yield f"{container}[{key}]", rows, index


def _members(name: str, value: object) -> Iterator[tuple[str, object]]:
    return itertools.islice(_all_members(name, value, _DEPTH), _FIELDS)


def _all_members(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """The database rows inside a value that has no id of its own, and the items of a batch."""
    if not depth or not _has_fields(value) or is_connection(value) or _ids(value):
        return
    is_batch = type(value) in (list, tuple)
    for field, member in itertools.islice(_fields(value), _FIELDS):
        if not _has_fields(member) or is_connection(member):
            continue
        if is_row(member) or (is_batch and (is_data(member) or _ids(member))):
            yield f"{name}[{field}]", member
        if is_data(member):
            yield from _all_members(f"{name}[{field}]", member, depth - 1)


def traits(name: str, value: object) -> Iterator[tuple[str, object]]:
    """A plain value itself. Of any other, its first plain fields and its id."""
    if _is_plain(value):
        yield name, value
    elif _has_fields(value):
        fields = [*itertools.islice(_fields(value), _FIELDS), *_ids(value)]
        plain = [(field, item) for field, item in fields if _is_plain(item)]
        public = [(field, item) for field, item in plain if field in ID_NAMES or not str(field).startswith("_")]
        yield from ((f"{name}.{field}", item) for field, item in public or plain)


def _has_fields(value: object) -> bool:
    return not (value is None or callable(value) or isinstance(value, (*_PLAIN, ModuleType, bytes, bytearray)))


def _fields(value: Any) -> Iterator[tuple[object, object]]:
    """Only what is already there is read: a property might do I/O."""
    if isinstance(value, dict):
        yield from _numbered(value, value.values())
    elif isinstance(value, Sequence) or is_asyncpg_row(value):
        yield from _numbered(itertools.chain(_names(value), itertools.repeat("")), value)
    else:
        attributes = getattr(value, "__dict__", {})
        # SQLAlchemy empties its objects at each commit, and keeps their primary key here.
        if identity := getattr(attributes.get("_sa_instance_state"), "identity", None):
            yield "pk", str(identity)
        yield from attributes.items()
        yield from ((slot, getattr(value, slot, None)) for slot in getattr(type(value), "__slots__", ()))


def _ids(value: Any) -> list[tuple[object, object]]:
    """The fields that identify it, wherever they stand. A long dict or list is not gone through."""
    if isinstance(value, dict):
        return [(name, value[name]) for name in ID_NAMES if name in value and _is_plain(value[name])]
    if isinstance(value, Sequence) and not columns(value):
        return []
    names = (*ID_NAMES, django_key(value))
    return [(field, item) for field, item in _fields(value) if field in names and _is_plain(item)]


def columns(value: object) -> list[object]:
    """The first names in a dict or in a driver's row."""
    return list(itertools.islice(_names(value), _FIELDS))


def _names(value: Any) -> Iterable[object]:
    if isinstance(value, dict):
        return value
    if isinstance(value, Sequence) or is_asyncpg_row(value):
        return getattr(value, "_fields", None) or getattr(value, "keys", tuple)()
    return ()


def _numbered(names: Iterable[object], items: Iterable[object]) -> Iterator[tuple[object, object]]:
    """Names may be a user's data, and a trait's name is stored."""
    for number, (name, item) in enumerate(zip(names, items, strict=False)):
        yield name if name in ID_NAMES else number, item


def _is_plain(value: object) -> bool:
    return type(value) is date or (isinstance(value, _PLAIN) and not isinstance(value, bool))


def is_data(value: object) -> bool:
    return _is_plain(value) or isinstance(value, dict | Sequence) or is_row(value)


def is_row(value: object) -> bool:
    """Whether it comes from a database driver or from an ORM."""
    if isinstance(value, dict | tuple):  # these may as well be settings, or a tally
        return False
    return bool(columns(value) or django_key(value)) or "_sa_instance_state" in getattr(value, "__dict__", {})


def is_asyncpg_row(value: object) -> bool:
    return type(value).__name__ == "Record" and type(value).__module__.startswith("asyncpg")


def django_key(value: object) -> str | None:
    """The attribute that holds the primary key, if it is an instance of a Django model."""
    key = getattr(getattr(type(value), "_meta", None), "pk", None)
    return getattr(key, "attname", None)


def is_connection(value: object) -> bool:
    """Whether it is a session, a client or the like, which `with` takes."""
    return (hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")) and not is_data(value)
