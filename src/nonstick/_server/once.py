"""Which operation a call of a `once` tool belongs to."""

from collections.abc import Sequence

from .._protocol.errors import INVALID_PARAMS, ProtocolError
from .._protocol.messages import IDEMPOTENCY_KEY, Json, Request
from .._state.digest import canonical, digest, preview
from .._state.operation import Identity
from .._state.owners import owner_of
from .._state.state import State

_KEY_LENGTH = 255
_WITHOUT_KEY = 300


def identify(state: State, request: Request, tool: str, owner: str, names: Sequence[str], values: Json) -> Identity:
    """By the named arguments; without names, by the client's key; without that, by all the arguments."""
    arguments = canonical(values)
    key = None if names else client_key(request)
    basis = ("named", [arguments.get(name) for name in names]) if names else ("key", key) if key else ("all", arguments)
    keyless = not names and not key
    return Identity(
        digest(state.settings.name, tool, owner_of(owner, request.caller), basis),
        keep=_WITHOUT_KEY if keyless else state.limits.retention,
        arguments=digest(arguments),
        preview=preview(values),
        inferred=keyless,
    )


def client_key(request: Request) -> str | None:
    given = (request.meta.get(IDEMPOTENCY_KEY), request.params.get("idempotencyKey"), request.header("idempotency-key"))
    key = next((each for each in given if each is not None), None)
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _KEY_LENGTH):
        raise ProtocolError(INVALID_PARAMS, f"An idempotency key must be a string of 1 to {_KEY_LENGTH} characters.")
    return key
