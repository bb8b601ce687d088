"""Opaque access tokens, which only their issuer can read (RFC 7662)."""

import base64
import logging
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote_plus

from .._protocol.errors import quoted
from .._protocol.messages import Caller
from .provider import check_secure, discover, fetch
from .verifier import Auth, caller_from, names

log = logging.getLogger("nonstick")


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
        **options: Any,
    ) -> None:
        super().__init__(self._check, issuer=issuer, **{"cache": 30} | options)
        self._audiences = names(audience or ())
        if not self._audiences or not all(self._audiences):
            raise ValueError("IntrospectionAuth needs an audience, or it would accept other services' tokens.")
        check_secure(url or issuer)
        self._url = url
        self._subject = subject
        credentials = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()).decode()
        self._headers = {"Authorization": f"Basic {credentials}", "Accept": "application/json"}

    async def _check(self, token: str) -> Caller | None:
        (issuer,) = self._issuers
        self._url = self._url or await discover(issuer, "introspection_endpoint")
        claims = await fetch(self._url, form={"token": token, "token_type_hint": "access_token"}, headers=self._headers)
        if claims.get("active") is not True:
            return None
        if claims.get("iss", issuer) != issuer:
            log.warning("Token refused: its issuer is %s, expected %r.", quoted(claims["iss"]), issuer)
        elif not any(audience in self._audiences for audience in names(claims.get("aud") or ())):
            log.warning(
                "Token refused: its audience is %s, expected %s.", quoted(claims.get("aud")), [*self._audiences]
            )
        else:
            return caller_from(claims, issuer, subject=self._subject)
        return None
