"""Digests of how a step is called, by which a replay that goes another way is told from one that does not.

Arguments with a JSON form must be equal on every replay. A step also has inputs that may rightly differ: a connection,
a database row, whatever its closure captures. Of those, *traits* are taken, which are digests of their plain fields.
Traits are held to their record only in a loop, to tell whether it has come to the same item: see `held`.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from msgspec import Struct
from pydantic import BaseModel

from .._values.digest import canonical, digest, digest_of, encoded
from .._values.masks import Masks
from .events import Fingerprint
from .sites import version

_KEY = re.compile(rb"[0-9a-f]{32}")
# Times and flags are left out: they change by themselves, or by the very step that is given them.
_PLAIN = (str, int, UUID, Decimal, Enum, PurePath)
# These too say which call a closure is, though they are not held to their record in a loop.
_DATA = (float, date, BaseModel)
_IDENTIFYING = ("id", "_id", "pk", "uuid")
_FIELDS = 16
_SELF = "self"


class StepCall(Struct):
    """A step as the handler calls it in this round."""

    fingerprint: Fingerprint
    inputs: dict[str, object]  # what its traits were taken from, by name
    keys: set[str]  # the strings that it was given which hold a key of `ctx.key`

    @property
    def bare_keys(self) -> list[str]:
        return [key.decode() for each in sorted(self.keys) for key in _KEY.findall(each.encode())]


def describe(bound: partial[Any], issued: Collection[str], site: str, masks: Masks) -> StepCall:
    """`issued` are the keys that `ctx.key` has given out. They are no part of a likeness, as they follow the name.

    A token counts by the name of its service, as it may be refreshed between two replays.
    """
    keys: set[str] = set()

    def without_keys(text: bytes) -> bytes:
        if not issued:
            return text
        parts = text.split(b'"')
        for index, part in enumerate(parts):
            for key in _KEY.findall(part):
                if key.decode() in issued:
                    keys.add(part.decode(errors="replace"))
                    parts[index] = parts[index].replace(key, b"")
        return b'"'.join(parts)

    positional, named = masks.data(canonical(bound.args)), masks.data(canonical(bound.keywords))
    opaque = _opaque(bound, positional, named)
    inputs = _captured(bound.func) | opaque
    traits: dict[str, str] = {}
    telling: dict[str, str] = {}
    data: dict[str, object] = {}
    for name, each in inputs.items():
        for trait, value in _traits(name, each):
            traits[trait] = digest_of(without_keys(masks.text(str(value)).encode(errors="replace")))[:12]
            # The fields of a captured client or of `self`, such as a count of requests, do not say which call this is.
            # Stored likenesses have no columns of asyncpg's rows.
            if _tells(trait, opaque) and not _is_asyncpg_row(each):
                telling[trait] = traits[trait]
        if isinstance(each, _DATA) and name != _SELF:
            data[name] = canonical(each)
    arguments, function = encoded(positional, named), _name(bound.func)
    exact = digest_of(arguments)
    keyless = digest_of(without_keys(arguments)) if issued else exact
    likeness = digest(function, keyless, telling, masks.data(data))[:12]
    fingerprint = Fingerprint(arguments=exact, function=function, likeness=likeness, site=site, traits=traits)
    return StepCall(fingerprint, inputs, keys)


def _opaque(bound: partial[Any], positional: list[Any], named: dict[str, Any]) -> dict[str, object]:
    """The arguments that have no JSON form, by position or keyword."""
    if None not in positional and None not in named.values():
        return {}
    given = [*zip(map(str, itertools.count()), bound.args, positional, strict=False)]
    given += [(name, value, named[name]) for name, value in bound.keywords.items()]
    return {name: value for name, value, form in given if form is None and value is not None}


def varying(earlier: StepCall, later: StepCall) -> set[str]:
    """The traits that differ because two calls were given different objects, not because one object has changed."""
    old, new = earlier.fingerprint.traits, later.fingerprint.traits
    others = {name for name, value in later.inputs.items() if earlier.inputs.get(name, value) is not value}
    return {trait for trait in new if _owner(trait) in others and old.get(trait, new[trait]) != new[trait]}


def loop_items(call: StepCall, assigned: Collection[object]) -> set[str]:
    """The names of the inputs that may be its loop's item: database rows, and whatever the loop has `assigned`."""
    return {name for name, value in call.inputs.items() if _is_row(value) or any(value is each for each in assigned)}


def held(call: StepCall, items: Container[str], varied: Collection[str]) -> set[str]:
    """The traits that must equal their record. `varied` are those seen to differ from one turn of its loop to the next.

    An item is known by its id. Without one it is known by what varied, or until something has, by all of its data.
    """
    traits: set[str] = set()
    for name, value in call.inputs.items():
        own = {trait for trait in call.fingerprint.traits if _owner(trait) == name}
        ids = {trait for trait in own if _identifies(trait) or trait == f"{name}.{_django_key(value)}"}
        chosen = own.intersection(varied)
        if chosen & ids or _is_connection(value):
            chosen &= ids
        elif name in items:
            chosen |= ids
            if not chosen and _is_data(value):
                chosen = own
        # Like a flag, a status is what a step changes. It counts only if nothing else does.
        statuses = {f"{name}.{number}" for number, column in enumerate(_columns(value)) if column == "status"}
        traits |= chosen - statuses or chosen
    return traits


def are_different_calls(earlier: StepCall, later: StepCall) -> bool:
    return earlier.fingerprint.likeness != later.fingerprint.likeness or bool(varying(earlier, later))


def differ(recorded: Fingerprint, now: Fingerprint, traits: Iterable[str]) -> bool:
    """Whether two calls differ in any of these traits that both have."""
    shared = (trait for trait in traits if trait in recorded.traits and trait in now.traits)
    return any(recorded.traits[trait] != now.traits[trait] for trait in shared)


def _name(function: Callable[..., Any]) -> str:
    name = str(getattr(function, "__qualname__", type(function).__qualname__))
    return version(function.__code__) if name.endswith("<lambda>") else name


def _captured(function: Callable[..., Any]) -> dict[str, object]:
    """What a function carries with it: the object of a method, the variables of a closure, and default values."""
    owner = getattr(function, "__self__", None)
    captured: dict[str, object] = {} if owner is None else {_SELF: owner}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                captured[name] = cell.cell_contents
        for n, value in enumerate(function.__defaults__ or ()):
            captured[f"default {n}"] = value
        captured |= function.__kwdefaults__ or {}
    return captured


def _traits(name: str, value: object) -> Iterator[tuple[str, object]]:
    if _is_plain(value):
        yield name, value
    elif not callable(value) and not isinstance(value, ModuleType | bytes | bytearray):
        plain = [(field, item) for field, item in itertools.islice(_fields(value), _FIELDS) if _is_plain(item)]
        public = [(field, item) for field, item in plain if field in _IDENTIFYING or not str(field).startswith("_")]
        yield from ((f"{name}.{field}", item) for field, item in public or plain)


def _fields(value: Any) -> Iterator[tuple[object, object]]:
    """Only what is already there is read: a property might do I/O."""
    if isinstance(value, dict):
        yield from _numbered(value, value.values())
    elif isinstance(value, Sequence) or _is_asyncpg_row(value):
        yield from _numbered(itertools.chain(_columns(value), itertools.repeat("")), value)
    else:
        attributes = getattr(value, "__dict__", {})
        # SQLAlchemy empties its objects at each commit, and keeps their primary key here.
        if identity := getattr(attributes.get("_sa_instance_state"), "identity", None):
            yield "pk", str(identity)
        yield from attributes.items()
        yield from ((slot, getattr(value, slot, None)) for slot in getattr(type(value), "__slots__", ()))


def _columns(value: Any) -> list[object]:
    """The first names in a dict or in a driver's row."""
    names: Iterable[object] = ()
    if isinstance(value, dict):
        names = value
    elif isinstance(value, Sequence) or _is_asyncpg_row(value):
        names = getattr(value, "_fields", None) or getattr(value, "keys", tuple)()
    return list(itertools.islice(names, _FIELDS))


def _numbered(names: Iterable[object], items: Iterable[object]) -> Iterator[tuple[object, object]]:
    """Names may be a user's data, and a trait's name is stored."""
    for number, (name, item) in enumerate(zip(names, items, strict=False)):
        yield name if name in _IDENTIFYING else number, item


def _is_plain(value: object) -> bool:
    return type(value) is date or (isinstance(value, _PLAIN) and not isinstance(value, bool))


def _is_data(value: object) -> bool:
    return _is_plain(value) or isinstance(value, dict | Sequence) or _is_row(value)


def _is_row(value: object) -> bool:
    """Whether it comes from a database driver or from an ORM."""
    if isinstance(value, dict | tuple):  # these may as well be settings, or a tally
        return False
    return bool(_columns(value) or _django_key(value)) or "_sa_instance_state" in getattr(value, "__dict__", {})


def _is_asyncpg_row(value: object) -> bool:
    return type(value).__name__ == "Record" and type(value).__module__.startswith("asyncpg")


def _django_key(value: object) -> str | None:
    """The attribute that holds the primary key, if it is an instance of a Django model."""
    key = getattr(getattr(type(value), "_meta", None), "pk", None)
    return getattr(key, "attname", None)


def _is_connection(value: object) -> bool:
    """Whether it is a session, a client or the like, which `with` takes."""
    return (hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")) and not _is_data(value)


def _owner(trait: str) -> str:
    return trait.partition(".")[0]


def _identifies(trait: str) -> bool:
    return trait.partition(".")[2] in _IDENTIFYING


def _tells(trait: str, arguments: Container[str]) -> bool:
    return "." not in trait or _identifies(trait) or _owner(trait) in arguments
