"""Which operation a call of a `once` tool belongs to."""

import enum
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .._protocol.errors import INVALID_PARAMS, ProtocolError
from .._protocol.messages import IDEMPOTENCY_KEY, Json, Request
from .._runtime.runtime import Runtime
from .._values.digest import canonical, digest
from .._values.owners import owner_of
from .events import Alias

_KEY_LENGTH = 255
_WITHOUT_KEY = 300


class Basis(enum.Enum):
    """What makes two calls the same."""

    NAMED = "named"  # the arguments that the author named
    KEY = "key"  # the client's idempotency key
    ALL = "all"  # all of the arguments, so a repeat may have been meant as a new call


class Identity(Struct, frozen=True):
    id: str
    basis: Basis
    keep: float  # for how long a result is given to repeats
    arguments: str  # their digest
    # What release 0.1.0 made of the same call, if that differs. It counts if the store has that operation.
    formerly: "Identity | None" = None
    # A deploy may add a parameter or a field, or change a default. These two depend only on what the client sent.
    sent: str = ""  # stands in for `arguments`
    alias: Alias | None = None  # and for `id`, if defaults may be part of that


class Sent(Struct, frozen=True):
    """What a call's values were made from."""

    arguments: Json
    schema: str  # a digest of the one that has given them their defaults


def identify(
    runtime: Runtime,
    request: Request,
    tool: str,
    owner: str,
    names: Sequence[str],
    values: Json,
    sent: Sent | None = None,
) -> Identity:
    """By the named arguments; without names, by the client's key; without that, by all the arguments."""
    key = None
    if names:
        basis = Basis.NAMED
    elif key := client_key(request):
        basis = Basis.KEY
    else:
        basis = Basis.ALL

    def id_by(arguments: Json) -> str:
        sameness = [arguments.get(name) for name in names] or key or arguments
        return digest(runtime.settings.name, tool, owner_of(owner, request.caller), (basis.value, sameness))

    arguments = canonical(values)
    keep = _WITHOUT_KEY if basis is Basis.ALL else runtime.limits.retention
    id, whole = id_by(arguments), digest(arguments)
    if sent is None:
        return Identity(id, basis, keep, whole)
    as_sent = _without_defaults(arguments, sent.arguments)
    may_hold_defaults = basis is Basis.ALL or any(type(sent.arguments.get(name)) not in (str, int) for name in names)
    alias = Alias(id=id_by(as_sent), schema=sent.schema) if may_hold_defaults else None
    return Identity(id, basis, keep, whole, sent=whole if as_sent is arguments else digest(as_sent), alias=alias)


def _without_defaults(value: Any, sent: Any) -> Any:
    """What a validator has made of a sent value counts too, since it may have added, say, the tenant."""
    if value == sent:
        return value
    if type(value) is dict and type(sent) is dict:
        return {name: _without_defaults(value.get(name, each), each) for name, each in sent.items()}
    if type(value) is list and type(sent) is list and len(value) == len(sent):
        return list(map(_without_defaults, value, sent))
    return [sent, value]


def given(names: Sequence[str], values: Json) -> Sequence[str]:
    """The names, unless they identify nothing: calls that leave them all blank are not thereby the same call."""
    return names if any(values.get(name) not in (None, "") for name in names) else ()


def client_key(request: Request) -> str | None:
    key = request.meta.get(IDEMPOTENCY_KEY)
    if key is None:
        key = request.params.get("idempotencyKey")
    if key is None:
        key = request.header("idempotency-key")
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _KEY_LENGTH):
        raise ProtocolError(INVALID_PARAMS, f"An idempotency key must be a string of 1 to {_KEY_LENGTH} characters.")
    return key
