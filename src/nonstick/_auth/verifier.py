"""From a bearer token to a caller."""

import copy
import hashlib
import inspect
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Self, TypedDict, Unpack

from .._protocol.errors import UNAUTHORIZED, ProtocolError, ScopeError, unavailable
from .._protocol.messages import Caller
from .._values.cache import BoundedCache
from .._values.single_flight import SingleFlight
from .claims import ClaimRules, has_storable_name, names, refuse
from .grants import ClaimGrants, Grants
from .provider import ProviderError

# A request waits this long for each answer of the identity provider.
PROVIDER_TIMEOUT = 3

_SCOPE = re.compile(r"[!#-\[\]-~]+")

log = logging.getLogger("nonstick.refusals")


def scope_set(given: str | Iterable[str]) -> frozenset[str]:
    scopes = frozenset(given.split() if isinstance(given, str) else given)
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ValueError(f"{scope!r} is not an OAuth scope: use printable ASCII without spaces or quotes.")
    return scopes


class ScopeOptions(TypedDict, total=False):
    scopes: str | Iterable[str]
    scope_prefix: str
    implies: Mapping[str, str | Iterable[str]]


class Auth:
    """Authenticates every HTTP request with a function of your own. It is also the base of the built-in verifiers.

    Args:
        verify: An `async def` from a bearer token to its `Caller`, or to None to refuse it. If it raises, the request
            fails with 503.
        issuer: The authorization servers that clients are sent to for a token. Without one, no OAuth metadata is
            published.
        scopes: The scopes that every request needs. They are advertised to clients.
        scope_prefix: Put before each scope that clients are told to request. A token may have it or not.
        implies: Maps a broad scope to the narrow ones that it grants, transitively.
        cache: Seconds for which an accepted token is not verified again, though never past its expiry.
    """

    def __init__(
        self,
        verify: Callable[[str], Awaitable[Caller | None]],
        *,
        issuer: str | Iterable[str] = (),
        scopes: str | Iterable[str] = (),
        scope_prefix: str = "",
        implies: Mapping[str, str | Iterable[str]] | None = None,
        cache: float = 0,
    ) -> None:
        if not inspect.iscoroutinefunction(verify):
            raise TypeError("Auth(verify) needs an `async def` function from a token to a Caller or None.")
        scope_set([scope_prefix] if scope_prefix else ())
        self._verify = verify
        self._issuers = names(issuer or ())
        self._scopes = scope_set(scopes)
        self._scope_prefix = scope_prefix
        self._implies = {broad: scope_set(narrow) for broad, narrow in (implies or {}).items()}
        self._cache_seconds = cache
        self._accepted = BoundedCache[str, Caller]()
        self._checks = SingleFlight[Caller]()

    def _below(self, suffix: str) -> Self:
        """The verifier for the resource whose URL is this one's and `suffix`, such as "/crm"."""
        return self

    def _can_step_up(self, caller: Caller, scopes: Iterable[str]) -> bool:
        """Whether signing in again might get a caller these scopes."""
        return True

    async def _authenticate(self, token: str) -> Caller:
        if not self._cache_seconds:
            return await self._verify_and_cache(token)
        return self._accepted.get(token) or await self._checks.join(token, lambda: self._verify_and_cache(token))

    async def _verify_and_cache(self, token: str) -> Caller:
        now = time.time()
        caller = await self._call_verifier(token)
        if caller is not None and caller.expires_at is not None and caller.expires_at <= now:
            caller = refuse("it has expired")
        if caller is not None and not has_storable_name(caller):
            caller = refuse("its subject or issuer has a NUL or a lone surrogate in it, which cannot be stored")
        if caller is None:
            raise ProtocolError(UNAUTHORIZED, "The access token is invalid or has expired.")
        caller = replace(caller, scopes=self._implied(self._granted(caller)))
        if not self._scopes <= caller.scopes:
            if not caller.scopes and "roles" in caller.claims:
                log.warning(
                    "A token has roles and no scopes. To give a role scopes, name it in grants: {'role:NAME': 'SCOPE'}."
                )
            raise ScopeError(self._scopes)
        if self._cache_seconds:
            self._accepted.put(token, caller, until=min(now + self._cache_seconds, caller.expires_at or float("inf")))
        return caller

    async def _call_verifier(self, token: str) -> Caller | None:
        try:
            caller: object = await self._verify(token)
            if caller is None or isinstance(caller, Caller):
                return caller
            cause = f"the verifier returned a {type(caller).__name__}, not a Caller or None"
        except ProviderError as error:
            cause = str(error)
        except Exception as error:
            # Only our own messages are known not to quote the token.
            cause = f"the verifier raised {type(error).__name__}"
        log.error("Tokens cannot be verified: %s.", cause)
        raise unavailable("auth_unavailable", "The token could not be verified. Try again shortly.")

    def _granted(self, caller: Caller) -> frozenset[str]:
        stated: str | Iterable[str] = caller.scopes  # an author's own verifier may have given either
        stated = stated.split() if isinstance(stated, str) else stated
        return frozenset(scope.removeprefix(self._scope_prefix) for scope in stated)

    def _implied(self, scopes: frozenset[str]) -> frozenset[str]:
        while (wider := scopes.union(*(self._implies.get(scope, ()) for scope in scopes))) != scopes:
            scopes = wider
        return scopes

    def _advertised(self, scopes: Iterable[str] = ()) -> list[str]:
        return sorted(self._scope_prefix + scope for scope in self._scopes.union(scopes))


class ClaimsAuth(Auth):
    """The base of the verifiers that get a token's claims from its issuer, and judge them by `_rules`."""

    _rules: ClaimRules
    _grants: ClaimGrants

    def _grant(self, grants: Grants | None, groups_claim: str, roles_claim: str) -> None:
        by_rule = {rule: scope_set(scopes) for rule, scopes in (grants or {}).items()}
        self._grants = ClaimGrants(by_rule, groups_claim, roles_claim)

    def _granted(self, caller: Caller) -> frozenset[str]:
        """A scope that `grants` names is not to be had by asking the issuer for it."""
        return (super()._granted(caller) - self._grants.scopes) | self._grants.scopes_of(caller.claims)

    def _advertised(self, scopes: Iterable[str] = ()) -> list[str]:
        unknown_to_issuer = {self._scope_prefix + scope for scope in self._grants.scopes}
        return [scope for scope in super()._advertised(scopes) if scope not in unknown_to_issuer]

    def _can_step_up(self, caller: Caller, scopes: Iterable[str]) -> bool:
        missing = frozenset(scopes) - caller.scopes
        return missing.isdisjoint(self._grants.scopes)

    async def _check(self, token: str) -> Caller | None:
        raise NotImplementedError

    def _below(self, suffix: str) -> Self:
        below = copy.copy(self)
        below._rules = self._rules.below(suffix)
        below._verify = below._check
        # A token that is accepted there must not be found in the cache here.
        below._accepted = BoundedCache()
        below._checks = SingleFlight()
        return below


class StaticTokens(Auth):
    """Accepts fixed tokens, for development.

    Args:
        tokens: Maps each token to a subject, or to a `Caller` with scopes and claims.
        scopes: The scopes that every request needs. They are advertised to clients.
        scope_prefix: Put before each scope that clients are told to request. A token may have it or not.
        implies: Maps a broad scope to the narrow ones that it grants, transitively.
    """

    def __init__(self, tokens: Mapping[str, str | Caller], **options: Unpack[ScopeOptions]) -> None:
        # Looked up by digest, so that timing says nothing about a token's text.
        callers = {
            hashlib.sha256(token.encode()).digest(): Caller(caller) if isinstance(caller, str) else caller
            for token, caller in tokens.items()
        }

        async def verify(token: str) -> Caller | None:
            return callers.get(hashlib.sha256(token.encode()).digest())

        super().__init__(verify, cache=3600, **options)
