"""Which operation a call of a `once` tool belongs to."""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from .._protocol.errors import INVALID_PARAMS, ProtocolError
from .._protocol.messages import IDEMPOTENCY_KEY, Json, Request
from .._runtime.runtime import Runtime
from .._values.digest import canonical, digest
from .._values.owners import owner_of
from .events import Alias

if TYPE_CHECKING:
    from .._values.defaults import Defaults

_KEY_LENGTH = 255
_WITHOUT_KEY = 300
_PLAIN = (str, int, float, bool)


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
    # A deploy may add a parameter or a field, or change a default. These two do not depend on the defaults.
    sent: str = ""  # stands in for `arguments`
    alias: Alias | None = None  # and for `id`, if defaults may be part of that


class Sent(Struct, frozen=True):
    """What a call's values were made from."""

    arguments: Json
    defaults: "Defaults"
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

    def id_by(sameness: object) -> str:
        return digest(runtime.settings.name, tool, owner_of(owner, request.caller), (basis.value, sameness))

    arguments = canonical(values) if sent is None else sent.defaults.without_generated(values, sent.arguments)
    keep = _WITHOUT_KEY if basis is Basis.ALL else runtime.limits.retention
    id, whole = id_by([arguments.get(name) for name in names] or key or arguments), digest(arguments)
    if sent is None:
        return Identity(id, basis, keep, whole)
    if all(type(value) in _PLAIN for value in values.values()) and values == sent.arguments:
        as_sent, sent_digest = arguments, whole
    else:
        as_sent = sent.defaults.without_any(values, sent.arguments)
        sent_digest = digest(as_sent)
    alias = None
    if basis is Basis.ALL:
        alias = Alias(id=id_by(as_sent), schema=sent.schema)
    elif any(name not in as_sent or isinstance(as_sent[name], dict | list) for name in names):
        alias = Alias(id=id_by({name: as_sent[name] for name in names if name in as_sent}), schema=sent.schema)
    return Identity(id, basis, keep, whole, sent=sent_digest, alias=alias)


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
