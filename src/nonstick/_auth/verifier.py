"""From a bearer token to a caller."""

import hashlib
import inspect
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._protocol.errors import UNAUTHORIZED, ProtocolError, ScopeError, unavailable
from .._protocol.messages import Caller

_CACHED_TOKENS = 10_000
_SCOPE = re.compile(r"[!#-\[\]-~]+")

log = logging.getLogger("nonstick")


class ProviderError(Exception):
    """The identity provider could not be asked. The message is safe to log."""


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def scope_set(given: str | Iterable[str]) -> frozenset[str]:
    scopes = frozenset(given.split() if isinstance(given, str) else given)
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ValueError(f"{scope!r} is not an OAuth scope: use printable ASCII without spaces or quotes.")
    return scopes


def caller_from(claims: Mapping[str, Any], issuer: str, *, subject: str = "sub") -> Caller | None:
    """The caller that verified claims describe. A client acting for itself may have only a client id."""
    name = claims.get(subject) or (claims.get("client_id") if subject == "sub" else None)
    if not isinstance(name, str):
        log.warning("Token refused: it has no %r claim to name the caller.", subject)
        return None
    scopes: set[str] = set()
    for granted in (claims.get("scope"), claims.get("scp")):
        scopes.update(granted.split() if isinstance(granted, str) else map(str, granted or ()))
    expires = float(claims["exp"]) if claims.get("exp") else None
    return Caller(name, issuer=issuer, scopes=frozenset(scopes), claims=claims, expires_at=expires)


class Auth:
    """Authenticates every HTTP request with `verify`, which gives a token's caller, or None to refuse it.

    If `verify` raises, the request fails with 503. `issuer` is where clients are sent for a token.
    `scopes` are needed for every request. `scope_prefix` goes before each scope that clients are told to
    request. `implies` maps a broad scope to the ones it grants. A verdict is reused for `cache` seconds.
    """

    def __init__(
        self,
        verify: Callable[[str], Awaitable[Caller | None]],
        *,
        issuer: str | Iterable[str] = (),
        scopes: str | Iterable[str] = (),
        scope_prefix: str = "",
        implies: Mapping[str, Iterable[str]] | None = None,
        cache: float = 0,
    ) -> None:
        if not inspect.iscoroutinefunction(verify):
            raise TypeError("Auth(verify) needs an `async def` function from a token to a Caller or None.")
        self._verify = verify
        self._issuers = names(issuer)
        self._scopes = scope_set(scopes)
        self._scope_prefix = scope_prefix
        self._implies = {broad: scope_set(narrow) for broad, narrow in (implies or {}).items()}
        self._lifetime = cache
        self._cache: dict[str, tuple[float, Caller]] = {}

    async def _authenticate(self, token: str) -> Caller:
        now = time.time()
        cached = self._cache.get(token)
        if cached is not None and now < cached[0]:
            return cached[1]
        try:
            caller = await self._verify(token)
        except Exception as error:
            # Only our own messages are known not to quote the token.
            log.error("Tokens cannot be verified: %s", error if isinstance(error, ProviderError) else type(error))
            raise unavailable("auth_unavailable", "The token could not be verified. Try again shortly.") from None
        if not isinstance(caller, Caller) or (caller.expires_at is not None and caller.expires_at <= now):
            raise ProtocolError(UNAUTHORIZED, "The access token is invalid or has expired.")
        caller = replace(caller, scopes=self._expand(caller.scopes))
        if not self._scopes <= caller.scopes:
            raise ScopeError(self._scopes)
        if self._lifetime:
            if len(self._cache) >= _CACHED_TOKENS:
                self._cache.clear()
            self._cache[token] = min(now + self._lifetime, caller.expires_at or float("inf")), caller
        return caller

    def _expand(self, granted: Iterable[str]) -> frozenset[str]:
        scopes = frozenset(scope.removeprefix(self._scope_prefix) for scope in granted)
        while (wider := scopes.union(*(self._implies.get(scope, ()) for scope in scopes))) != scopes:
            scopes = wider
        return scopes

    def _advertised(self, scopes: Iterable[str] = ()) -> list[str]:
        return sorted(self._scope_prefix + scope for scope in self._scopes.union(scopes))


class StaticTokens(Auth):
    """Fixed tokens for development, each mapped to a subject or to a `Caller` with scopes and claims."""

    def __init__(self, tokens: Mapping[str, str | Caller], **options: Any) -> None:
        # Looked up by digest, so that timing says nothing about a token's text.
        callers = {
            hashlib.sha256(token.encode()).digest(): Caller(caller) if isinstance(caller, str) else caller
            for token, caller in tokens.items()
        }

        async def verify(token: str) -> Caller | None:
            return callers.get(hashlib.sha256(token.encode()).digest())

        super().__init__(verify, **{"cache": 3600} | options)
