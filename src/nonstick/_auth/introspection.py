"""Opaque access tokens, which only their issuer can read (RFC 7662)."""

from collections.abc import Iterable
from typing import Unpack

from .._protocol.errors import quoted
from .._protocol.messages import Caller
from .claims import ClaimRules, refuse
from .provider import basic_auth, check_secure, discover, fetch
from .verifier import PATIENCE, Auth, ScopeOptions

_ENDPOINT = "introspection_endpoint"


class IntrospectionAuth(Auth):
    """Asks the issuer about each token, and reuses a yes for `cache` seconds: that long, a revoked one still works.

    The endpoint is found through the issuer's metadata unless `url` is given. Other options are those of `Auth`.
    """

    def __init__(
        self,
        issuer: str,
        audience: str | Iterable[str],
        *,
        client_id: str,
        client_secret: str,
        url: str | None = None,
        subject: str = "sub",
        cache: float = 30,
        **options: Unpack[ScopeOptions],
    ) -> None:
        super().__init__(self._check, issuer=issuer, cache=cache, **options)
        check_secure(url or issuer)
        self._rules = ClaimRules(audience, subject)
        self._issuer = issuer
        self._url = url
        self._client_id = client_id
        self._secret = client_secret

    async def _check(self, token: str) -> Caller | None:
        self._url = self._url or (await discover(self._issuer, _ENDPOINT, timeout=PATIENCE)).endpoint(_ENDPOINT)
        form = {"token": token, "token_type_hint": "access_token"}
        headers, hidden = basic_auth(self._client_id, self._secret), (token, self._secret)
        claims = (await fetch(self._url, form=form, headers=headers, hidden=hidden, timeout=PATIENCE)).body
        if claims.get("active") is not True:
            return refuse("its issuer says that it is not active")
        if claims.get("iss", self._issuer) != self._issuer:
            return refuse(f"its issuer is {quoted(claims['iss'])}, expected {self._issuer!r}")
        # The hint does not stop an issuer from vouching for its other kinds of token.
        if any(str(claims.get(name)).lower().startswith("refresh") for name in ("token_type", "token_use", "typ")):
            return refuse("it is a refresh token")
        return self._rules.caller(claims, self._issuer)
