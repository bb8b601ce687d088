"""What a step is given beside its JSON arguments, and which of that may be the item of the loop that it is in."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from . import sites

SELF = "self"
ID_NAMES = ("id", "_id", "pk", "uuid")

# Times and flags are left out: they change by themselves, or by the very step that is given them.
_PLAIN = (str, int, UUID, Decimal, Enum, PurePath)
_FIELDS = 16
_MOST_INSIDE = 2_000
_MOST_KEYS = 100  # a dict with more is a table to look things up in, and no item

Inputs = dict[str, object]
Loop = Sequence[tuple[str, object]]  # the variables that a loop assigns, with their values


def arguments(bound: partial[Any], positional: list[Any], named: dict[str, Any]) -> tuple[Inputs, Inputs]:
    """Given their JSON forms: the arguments that have none, and the ids of the rows inside the others."""
    given = [*zip(map(str, itertools.count()), bound.args, positional, strict=False)]
    given += [(name, value, named[name]) for name, value in bound.keywords.items()]
    opaque = {name: value for name, value, form in given if form is None and value is not None}
    return opaque, _ids_inside({name: value for name, value, form in given if form is not None})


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


def items(bound: partial[Any], inputs: Inputs, loop: Loop) -> Inputs:
    """The database rows among the inputs, the values of the `loop`'s variables, and the ids of rows inside those."""
    found = {name: value for name, value in inputs.items() if is_row(value) or any(value is each for _, each in loop)}
    if loop and isinstance(bound.func, FunctionType):
        found |= _looked_up(bound, inputs, loop)
    return found | _ids_inside(found)


def _looked_up(bound: partial[Any], inputs: Inputs, loop: Loop) -> Inputs:
    """As in `lambda: pay(rows[i])`. A position does not say which item it is, as the key of a dict does."""
    code = bound.func.__code__
    names = code.co_varnames[: code.co_argcount]
    passed = dict(zip(reversed(names), reversed(bound.func.__defaults__ or ()), strict=False))
    passed |= dict(zip(names, bound.args, strict=False)) | bound.keywords
    variables = inputs | passed
    # Equal small numbers are one object, so a captured variable must also have the name of the loop's.
    from_loop = {name for name, value in loop if name in inputs and inputs[name] is value}
    indexes = from_loop | {name for name, value in passed.items() if any(value is each for _, each in loop)}
    found: Inputs = {}
    for container, key in sites.subscripts(code):
        rows, index = variables.get(container), variables.get(key)
        if key in indexes and isinstance(rows, list | tuple) and type(index) is int and -len(rows) <= index < len(rows):
            found[f"{container}[{key}]"] = rows[index]
    if len(found) == len(from_loop | passed.keys()) == 1:
        return found
    # Beside anything else, a value with no id may be something about the item, which its step changes.
    return {name: value for name, value in found.items() if is_row(value) or _ids(value)}


def _ids_inside(values: Inputs) -> Inputs:
    """For each value that holds saved rows, as a batch does, a text of their ids. Their order does not count."""
    found = {f"{name}[]": " ".join(sorted(_row_ids(value))) for name, value in values.items()}
    return {name: ids for name, ids in found.items() if ids}


def _row_ids(value: object) -> list[str]:
    """Empty if it is too large to go through, or has an unsaved object: a replay skips the step that saves that."""
    ids: list[str] = []
    pending = list(itertools.islice(_contents(value), _MOST_INSIDE + 1))
    for each in pending:
        if len(pending) > _MOST_INSIDE:
            return []
        if each is None or type(each) in (str, int, float, bool):
            continue
        if _is_unsaved(each):
            return []
        if _is_known_row(each) and (own := _ids(each)):
            ids.append(str(next(iter(own.values()))))  # after a commit, SQLAlchemy has only the first
        else:
            pending += itertools.islice(_contents(each), _MOST_INSIDE)
    return ids


def _contents(value: Any) -> Iterator[object]:
    """Only of containers that are known to have them at hand: any other may run a query."""
    kind = type(value)
    if _is_known_row(value):
        if not _ids(value) and (_is_drivers_row(value) or _is_mapping_row(value)):
            yield from (item for _, item in _fields(value))
    elif issubclass(kind, dict):
        if dict.__len__(value) <= _MOST_KEYS:
            yield from dict.values(value)
    elif base := next((each for each in (list, tuple, set, frozenset) if issubclass(kind, each)), None):
        yield from base.__iter__(value)
    elif is_dataclass(kind) or issubclass(kind, BaseModel):
        yield from (item for _, item in _fields(value))


def _is_known_row(value: object) -> bool:
    """Unlike `is_row`, this goes by the type alone, and so runs none of the author's code."""
    is_model = hasattr(type(value), "_sa_class_manager") or django_key(value) is not None
    return is_model or _is_drivers_row(value) or _is_mapping_row(value)


def _is_unsaved(value: Any) -> bool:
    if hasattr(type(value), "_sa_class_manager"):
        return not getattr(vars(value).get("_sa_instance_state"), "identity", None)
    return django_key(value) is not None and bool(value._state.adding)


def traits(name: str, value: object) -> Iterator[tuple[str, object]]:
    """A plain value itself. Of any other, its first plain fields and its id."""
    if _is_plain(value):
        yield name, value
    elif _has_fields(value):
        fields = dict(itertools.islice(_fields(value), _FIELDS)) | _ids(value)
        plain = [(field, item) for field, item in fields.items() if _is_plain(item)]
        public = [(field, item) for field, item in plain if field in ID_NAMES or not str(field).startswith("_")]
        yield from ((f"{name}.{field}", item) for field, item in public or plain)


def _has_fields(value: object) -> bool:
    return not (value is None or callable(value) or isinstance(value, (*_PLAIN, ModuleType, bytes, bytearray)))


def _fields(value: Any) -> Iterator[tuple[object, object]]:
    """Only what is already there is read: a property might do I/O."""
    if _is_mapping(value):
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


def _ids(value: Any) -> dict[object, object]:
    """The fields that identify it, wherever they stand. A long dict or list is not gone through."""
    if _is_mapping(value):
        return {name: value[name] for name in ID_NAMES if name in value and _is_plain(value[name])}
    if not _has_fields(value) or (isinstance(value, Sequence) and not columns(value)):
        return {}
    ids: dict[object, object] = {}
    names = (*ID_NAMES, django_key(value))
    for field, item in _fields(value):
        if field in names and _is_plain(item):
            ids[field] = f"{ids[field]} {item}" if field in ids else item  # a join has one for each table
    return ids


def columns(value: object) -> list[object]:
    """The first names in a dict or in a driver's row."""
    return list(itertools.islice(_names(value), _FIELDS))


def _names(value: Any) -> Iterator[object]:
    if _is_mapping(value):
        yield from value
    elif isinstance(value, Sequence) or is_asyncpg_row(value):
        yield from getattr(value, "_fields", None) or getattr(value, "keys", tuple)()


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


def _is_drivers_row(value: object) -> bool:
    return _kind(value) in (("sqlite3", "Row"), ("sqlalchemy", "Row")) or is_asyncpg_row(value)


def is_asyncpg_row(value: object) -> bool:
    return _kind(value) == ("asyncpg", "Record")


def _is_mapping_row(value: object) -> bool:
    return _kind(value) == ("sqlalchemy", "RowMapping")


def _is_mapping(value: object) -> bool:
    return isinstance(value, dict) or _is_mapping_row(value)


def _kind(value: object) -> tuple[str, str]:
    return type(value).__module__.partition(".")[0], type(value).__name__


def django_key(value: object) -> str | None:
    """The attribute that holds the primary key, if it is an instance of a Django model."""
    key = getattr(getattr(type(value), "_meta", None), "pk", None)
    return getattr(key, "attname", None)


def is_connection(value: object) -> bool:
    """Whether it is a session, a client or the like, which `with` takes."""
    return (hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")) and not is_data(value)
