"""Which operation a call of a `once` tool belongs to."""

import enum
from collections.abc import Sequence
from itertools import chain, combinations, islice

from msgspec import Struct

from .._protocol.errors import INVALID_PARAMS, ProtocolError
from .._protocol.messages import IDEMPOTENCY_KEY, Json, Request
from .._runtime.runtime import Runtime
from .._values.digest import canonical, digest
from .._values.owners import owner_of

_KEY_LENGTH = 255
_WITHOUT_KEY = 300
_GUESSES = 64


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
    # If the client left some of them to their defaults: the arguments, and the names of those.
    defaulted: tuple[Json, Sequence[str]] | None = None

    def had_arguments(self, recorded: str) -> bool:
        """Whether the same call had this digest before a deploy gave its tool more parameters, with defaults."""
        if self.defaulted is None:
            return False
        values, names = self.defaulted
        arguments = canonical(values)
        some = chain.from_iterable(combinations(names, count) for count in range(1, len(names)))
        for added in islice(chain([names], some), _GUESSES):
            if recorded == digest({name: value for name, value in arguments.items() if name not in added}):
                return True
        return False


def identify(runtime: Runtime, request: Request, tool: str, owner: str, names: Sequence[str], values: Json) -> Identity:
    """By the named arguments; without names, by the client's key; without that, by all the arguments."""
    arguments = canonical(values)
    sameness: object
    if names:
        basis, sameness = Basis.NAMED, [arguments.get(name) for name in names]
    elif key := client_key(request):
        basis, sameness = Basis.KEY, key
    else:
        basis, sameness = Basis.ALL, arguments
    id = digest(runtime.settings.name, tool, owner_of(owner, request.caller), (basis.value, sameness))
    return Identity(id, basis, _WITHOUT_KEY if basis is Basis.ALL else runtime.limits.retention, digest(arguments))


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
