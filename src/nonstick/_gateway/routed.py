"""A request on its way to one upstream, and what the gateway knows of the tool that it calls."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from .._limits import RateLimit
from .._protocol.headers import Mirror
from .._protocol.messages import Caller, Json, Request

if TYPE_CHECKING:
    from .._inbound.exchange import HttpExchange

DISCOVER = "server/discover"
LISTEN = "subscriptions/listen"


@dataclass(frozen=True, slots=True)
class UpstreamTool:
    """A listed tool, with what the config says of it."""

    name: str  # the upstream's own
    public: str  # with the prefix
    listing: Json
    prefixed: Json  # the listing under its public name, respelled if models would refuse that
    mirrors: tuple[Mirror, ...]
    read_only: bool
    repeatable: bool  # the upstream says that a second call does no harm
    keyed: bool  # the upstream honours idempotency keys
    scopes: frozenset[str]
    once: tuple[str, ...] | None  # the arguments that identify an operation; none means the client's key
    rates: list[RateLimit]
    needs_decoding: bool = True  # some policy reads or changes its calls or their results
    confirm: bool = False  # its caller must say yes to each call
    approve: tuple[str, ...] = ()  # for each of these scopes, somebody else who has it must

    @property
    def needs_consent(self) -> bool:
        return self.confirm or bool(self.approve)

    @property
    def is_operation(self) -> bool:
        """Whether each of its calls is recorded, and runs at most once."""
        return self.once is not None or self.needs_consent


@dataclass(slots=True)
class Verbatim:
    """A call whose body goes on as the bytes that came, and whose reply comes back the same way."""

    exchange: "HttpExchange"
    body: bytes | AsyncIterator[bytes]
    reply: bytes | None = None
    spent: bool = False  # a streamed body can be sent only once


@dataclass(frozen=True, slots=True, repr=False)
class UserCredentials:
    """A caller's own credentials for one upstream."""

    version: str  # changes when any of them is replaced, and not when a token is refreshed
    secrets: dict[str, str]  # by the NAME of `${user:NAME}`
    token: str | None  # of an OAuth grant


@dataclass(slots=True, repr=False, eq=False)
class Routed(Request):
    """A request for one upstream. The names in its params are the upstream's own, without the prefix."""

    tool: UpstreamTool | None = None
    group: str | None = None  # the value of the routing parameter, if that has URLs of its own
    fresh: bool = False  # not to be answered from the cache
    browsing: bool = False  # for a list that is only shown, and by which nothing is routed
    verbatim: Verbatim | None = None
    replica: str | None = None  # the id of the upstream's replica that has the task which it asks about, or made
    user: UserCredentials | None = None  # for an upstream that is reached with the caller's own


Forward = Callable[[Routed], Awaitable[Json]]
Layer = Callable[[Routed, Forward], Awaitable[Json]]  # a `Middleware` that may rely on its request being routed


def routed(request: Request, params: Json, tool: UpstreamTool | None = None) -> Routed:
    """The client's request, with other params."""
    return Routed(
        request.method,
        params,
        request.id,
        request.meta,
        request.capabilities,
        request.revision,
        request.caller,
        request._headers,
        tool,
        send=request.send,
        extensions=request.extensions,
    )


def subrequest(request: Request, method: str, params: Json) -> Routed:
    """A request that the gateway makes for a caller, who hears nothing of it."""
    return Routed(
        method, params, request.id, {}, request.capabilities, request.revision, request.caller, request._headers
    )


def identity(caller: Caller) -> str:
    return repr((caller.issuer, caller.subject))


@lru_cache(1024)
def warn(message: str) -> None:
    """Say something about the config once, however many lists show it."""
    logging.getLogger("nonstick").warning("%s", message)
