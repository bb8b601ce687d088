"""Access tokens that are signed JWTs. PyJWT is imported on first use, as it slows every start."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import Any

from .._protocol.errors import quoted
from .._protocol.messages import Caller, Json
from .provider import check_secure, discover, fetch
from .verifier import Auth, ProviderError, caller_from, names

_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}
_SKEW = 30
_REFETCH_GAP = 1

log = logging.getLogger("nonstick")


class JWTAuth(Auth):
    """Accepts tokens that one of the issuers signed for one of the audiences.

    Keys are found through the issuer's metadata unless `jwks_url` is given, and are trusted for `keys_ttl`
    seconds. `subject` is the claim that names the caller. Other options are those of `Auth`.
    """

    def __init__(
        self,
        issuer: str | Iterable[str],
        audience: str | Iterable[str],
        *,
        jwks_url: str | None = None,
        keys_ttl: float = 300,
        subject: str = "sub",
        **options: Any,
    ) -> None:
        super().__init__(self._check, issuer=issuer, **{"cache": min(60, keys_ttl)} | options)
        self._audiences = names(audience or ())
        if not self._issuers or not self._audiences or not all(self._audiences):
            raise ValueError("JWTAuth needs an issuer and an audience, or it would accept other services' tokens.")
        check_secure(jwks_url) if jwks_url else [check_secure(name) for name in self._issuers]
        self._keys = {name: _Keys(name, jwks_url, keys_ttl) for name in self._issuers}
        self._subject = subject

    async def _check(self, token: str) -> Caller | None:
        import jwt

        try:
            header = jwt.get_unverified_header(token)
            claimed = jwt.decode(token, options={"verify_signature": False})
            issuer = claimed.get("iss")
            if not isinstance(issuer, str) or issuer not in self._keys:
                return _refuse(f"its issuer is {quoted(issuer)}, and the expected ones are {list(self._issuers)}")
            for key in await self._keys[issuer].named(header.get("kid")):
                allowed = [name for name in _ALGORITHMS[key["kty"]] if key.get("alg") in (None, name)]
                try:
                    claims = jwt.decode(
                        token,
                        jwt.PyJWK(key).key,
                        allowed,
                        {"require": ["exp", "iss", "aud"]},
                        audience=self._audiences,
                        leeway=_SKEW,
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                    continue
                except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError) as error:
                    audiences = f"its audience is {quoted(claimed.get('aud'))}, expected {list(self._audiences)}"
                    return _refuse(f"{error}; {audiences}")
                return caller_from(claims, issuer, subject=self._subject)
            return _refuse("no key of its issuer verifies its signature")
        except (jwt.PyJWTError, RecursionError) as error:
            return _refuse(type(error).__name__)


def _refuse(reason: str) -> Caller | None:
    log.warning("Token refused: %s.", reason)
    return None


class _Keys:
    """An issuer's keys. They are fetched again when stale or when a token names a new one, by one request at a time."""

    def __init__(self, issuer: str, url: str | None, ttl: float) -> None:
        self._issuer = issuer
        self._url = url
        self._ttl = ttl
        self._keys: list[Json] = []
        self._fetched = self._tried = float("-inf")
        self._failure: str | None = None
        self._fetching: asyncio.Task[None] | None = None

    async def named(self, kid: object) -> list[Json]:
        if not self._fresh(kid):
            if self._fetching is None or self._fetching.done():
                if self._failure and time.monotonic() < self._tried + _REFETCH_GAP:
                    raise ProviderError(self._failure)
                self._fetching = asyncio.create_task(self._fetch())
            await asyncio.shield(self._fetching)
            if self._failure:
                raise ProviderError(self._failure)
        return [key for key in self._keys if kid in (None, key.get("kid"))]

    def _fresh(self, kid: object) -> bool:
        return time.monotonic() < self._fetched + self._ttl and any(kid in (None, key.get("kid")) for key in self._keys)

    async def _fetch(self) -> None:
        # Tokens with made-up key ids cause at most one fetch in each gap.
        await asyncio.sleep(max(0, self._tried + _REFETCH_GAP - time.monotonic()))
        try:
            url = self._url or await discover(self._issuer, "jwks_uri")
            keys = (await fetch(url)).get("keys", ())
            self._keys = [key for key in keys if key.get("kty") in _ALGORITHMS and key.get("use", "sig") == "sig"]
            self._fetched, self._failure = time.monotonic(), None
        except ProviderError as error:
            self._failure = str(error)
        finally:
            self._tried = time.monotonic()
