"""What every OAuth flow shares: when to get a token, from whom, and for which scopes.

A token is kept under the URL of the one server that it is for, and at most one change to it is under way.
"""

from abc import abstractmethod
from collections.abc import Iterable

from .._auth.claims import names
from .._auth.provider import ProviderError, check_secure
from .._auth.verifier import scope_set
from .._values.single_flight import SingleFlight
from .challenge import bearer_challenge
from .credentials import AuthError, Credentials
from .discovery import Authority, find_authority
from .grant import Grant


class Flow(Credentials):
    def __init__(self, issuer: str | None, scopes: str | Iterable[str], *, registered: bool) -> None:
        self._issuer = issuer and check_secure(issuer)
        self._scopes = scope_set(" ".join(names(scopes)))
        self._registered = registered
        self._first_issuer: str | None = None
        self._grants: dict[str, Grant | None] = {}
        self._asked: dict[str, frozenset[str]] = {}
        self._changes = SingleFlight[bool]()

    @abstractmethod
    async def _obtain(self, url: str, authority: Authority, scopes: frozenset[str], earlier: Grant | None) -> Grant:
        """A new grant. `earlier` is one of the same issuer that it replaces."""

    @abstractmethod
    async def _renew(self, url: str, grant: Grant) -> bool:
        """Keep the same grant with a fresh token. False means that this takes a person."""

    def _held(self, url: str) -> Grant | None:
        return self._grants.get(url)

    def _keep(self, url: str, grant: Grant) -> None:
        self._grants[url] = grant

    async def headers(self, url: str) -> dict[str, str]:
        grant = self._held(url)
        if grant is not None and grant.token.due():
            try:
                await self._changes.join(url, lambda: self._renewed(url))
            except (AuthError, ProviderError) as error:
                # After a refusal the old token goes out, and the server's challenge says where to turn now.
                if grant.token.expired() and not (isinstance(error, ProviderError) and error.final):
                    raise AuthError(f"Cannot renew the token for {_shown(url)}: {error}.") from None
            grant = self._held(url)
        return grant.token.header() if grant else {}

    async def challenged(self, url: str, status: int, www_authenticate: str, sent: dict[str, str]) -> bool:
        challenge = bearer_challenge(www_authenticate)
        lacks_scope = challenge.get("error") == "insufficient_scope"
        if status != 401 and not lacks_scope:
            return False
        if self._outdated(url, sent):
            return True
        wanted = frozenset(filter(str.isprintable, challenge.get("scope", "").split()))
        if lacks_scope and url in self._asked and wanted <= self._asked[url]:
            return False
        hint = challenge.get("resource_metadata")
        try:
            await self._changes.join(url, lambda: self._replace(url, sent, hint, wanted, lacks_scope))
        except (AuthError, ProviderError) as error:
            raise AuthError(f"Cannot sign in to {_shown(url)}: {error}.") from None
        return True

    async def _renewed(self, url: str) -> bool:
        grant = self._held(url)
        return grant is not None and await self._renew(url, grant)

    def _outdated(self, url: str, sent: dict[str, str]) -> bool:
        grant = self._held(url)
        return grant is not None and grant.token.header()["Authorization"] not in sent.values()

    async def _replace(
        self, url: str, sent: dict[str, str], hint: str | None, wanted: frozenset[str], lacks_scope: bool
    ) -> bool:
        if self._outdated(url, sent):  # Another thread's change may have ended just before this one began.
            return True
        grant = self._held(url)
        usual = self._first_issuer or (grant.endpoint.issuer if grant else None)
        authority = await find_authority(url, hint, trusted=self._issuer, usual=usual)
        if self._registered and usual not in (None, authority.issuer):
            raise AuthError(f"this client is registered with {usual!r}, and the server uses {authority.issuer!r}")
        if grant is not None and grant.endpoint.issuer != authority.issuer:
            grant = None
        if grant is not None and not lacks_scope and wanted <= grant.scopes and await self._renewed(url):
            return True
        scopes = (self._scopes | wanted) or authority.default_scopes
        scopes |= grant.scopes if grant else frozenset()
        self._keep(url, await self._obtain(url, authority, scopes, grant and self._held(url)))
        self._asked[url] = scopes
        if self._registered:
            self._first_issuer = authority.issuer
        return True


def _shown(url: str) -> str:
    """A query may hold a key."""
    return url.partition("?")[0]
