"""Token exchange (RFC 8693): a gateway calls an upstream for a caller without passing on the caller's token."""

import time
from collections.abc import Iterable

from .._auth.provider import ProviderError, check_secure, discover
from .._auth.verifier import scope_set
from .._values.cache import BoundedCache
from .._values.single_flight import SingleFlight
from .credentials import AuthError
from .grant import TOKEN_EXCHANGE, TOKEN_TYPE, Registration, TokenEndpoint, scope_text

# The longest that a token is reused, and so that a change of policy at the issuer goes unnoticed.
_REUSE = 300


class ExchangeRefused(AuthError):
    """The issuer said no, as opposed to not answering."""


class TokenExchange:
    """Gets tokens for the one upstream that `resource` or `audience` names."""

    def __init__(
        self,
        issuer: str,
        client_id: str,
        client_secret: str,
        *,
        resource: str = "",
        audience: str = "",
        scopes: str | Iterable[str] = (),
    ) -> None:
        if not resource and not audience:
            raise ValueError("A token exchange needs the resource or the audience of its upstream.")
        self._issuer = check_secure(issuer)
        self._client = Registration(client_id, client_secret)
        self._form = {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token_type": TOKEN_TYPE + "access_token",
            "requested_token_type": TOKEN_TYPE + "access_token",
            "resource": resource,
            "audience": audience,
            "scope": scope_text(scope_set(scopes)),
        }
        self._endpoint: TokenEndpoint | None = None
        self._tokens = BoundedCache[str, str]()
        self._exchanges = SingleFlight[str]()

    async def token(self, subject_token: str) -> str:
        """The upstream's token for a caller's, which must have been verified for this request."""
        return self._tokens.get(subject_token) or await self._exchanges.join(
            subject_token, lambda: self._exchange(subject_token)
        )

    def forget(self, subject_token: str) -> None:
        """Call this when the upstream refuses the token."""
        self._tokens.drop(subject_token)

    async def _exchange(self, subject_token: str) -> str:
        try:
            if self._endpoint is None:
                self._endpoint = TokenEndpoint.of(self._issuer, await discover(self._issuer, "token_endpoint"))
            token = await self._endpoint.request(self._client, self._form | {"subject_token": subject_token})
        except ProviderError as error:
            raise (ExchangeRefused if error.final else AuthError)(f"The token exchange failed: {error}.") from None
        self._tokens.put(subject_token, token.value, until=min(time.time() + _REUSE, token.renew_at or float("inf")))
        return token.value
