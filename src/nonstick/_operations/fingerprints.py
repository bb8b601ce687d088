"""Digests of how a step is called, by which a replay that goes another way is told from one that does not.

Arguments with a JSON form must be equal on every replay. A step also has inputs that may rightly differ: a connection,
a database row, whatever its closure captures. Of those, *traits* are taken, which are digests of their plain fields.
Traits are held to their record only in a loop, to tell whether it has come to the same item: see `held`.
"""

import re
from collections.abc import Callable, Collection, Container, Iterable
from datetime import date
from functools import partial
from typing import Any

from msgspec import Struct
from pydantic import BaseModel

from .._values.digest import canonical, digest, digest_of, encoded
from .._values.masks import Masks
from . import inputs, sites
from .events import Fingerprint
from .inputs import Inputs

_KEY = re.compile(rb"[0-9a-f]{32}")
# These too say which call a closure is, though they are not held to their record in a loop.
_DATA = (float, date, BaseModel)


class StepCall(Struct):
    """A step as the handler calls it in this round."""

    fingerprint: Fingerprint
    inputs: Inputs  # what its traits were taken from, by name
    items: Collection[str]  # the names of those that may be its loop's item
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
    arguments, function = encoded(positional, named), _name(bound.func)
    opaque, inside = inputs.arguments(bound, positional, named) if b"null" in arguments else ({}, {})
    given, items = inputs.captured(bound.func) | opaque, inside
    in_loop = sites.in_loop(site)
    if given:
        items = inside | inputs.items(bound, given, sites.loop_variables() if in_loop else ())
    given |= items
    traits: dict[str, str] = {}
    telling: dict[str, str] = {}
    data: dict[str, object] = {}
    for name, each in given.items():
        for trait, value in inputs.traits(name, each):
            traits[trait] = digest_of(without_keys(masks.text(str(value)).encode(errors="replace")))[:12]
            # The fields of a captured client or of `self`, such as a count of requests, do not say which call this is.
            # Stored likenesses have no columns of asyncpg's rows.
            if _tells(trait, opaque) and not inputs.is_asyncpg_row(each):
                telling[trait] = traits[trait]
        if isinstance(each, _DATA) and name != inputs.SELF:
            data[name] = canonical(each)
    exact = digest_of(arguments)
    keyless = digest_of(without_keys(arguments)) if issued else exact
    likeness = digest(function, keyless, telling, masks.data(data))[:12]
    fingerprint = Fingerprint(arguments=exact, function=function, likeness=likeness, site=site, traits=traits)
    return StepCall(fingerprint, given, items.keys() if in_loop else (), keys)


def varying(earlier: StepCall, later: StepCall) -> set[str]:
    """The traits that differ because two calls were given different objects, not because one object has changed."""
    old, new = earlier.fingerprint.traits, later.fingerprint.traits
    others = {name for name, value in later.inputs.items() if earlier.inputs.get(name, value) is not value}
    return {trait for trait in new if _owner(trait) in others and old.get(trait, new[trait]) != new[trait]}


def held(call: StepCall, varied: Collection[str]) -> set[str]:
    """The traits that must equal their record. `varied` are those seen to differ from one turn of its loop to the next.

    An item is known by its id. Without one it is known by what varied, or until something has, by all of its data.
    """
    traits: set[str] = set()
    for name, value in call.inputs.items():
        own = {trait for trait in call.fingerprint.traits if _owner(trait) == name}
        ids = {trait for trait in own if _identifies(trait) or trait == f"{name}.{inputs.django_key(value)}"}
        chosen = own.intersection(varied)
        if chosen & ids or inputs.is_connection(value):
            chosen &= ids
        elif name in call.items:
            chosen |= ids
            if not chosen and inputs.is_data(value):
                chosen = own
        # Like a flag, a status is what a step changes. It counts only if nothing else does.
        statuses = {f"{name}.{number}" for number, column in enumerate(inputs.columns(value)) if column == "status"}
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
    return sites.version(function.__code__) if name.endswith("<lambda>") else name


def _owner(trait: str) -> str:
    return trait.partition(".")[0]


def _identifies(trait: str) -> bool:
    return trait.partition(".")[2] in inputs.ID_NAMES


def _tells(trait: str, arguments: Container[str]) -> bool:
    return "." not in trait or _identifies(trait) or _owner(trait) in arguments
