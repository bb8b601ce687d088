"""Enterprise-managed authorization: the company's identity provider vouches for a user who has signed in to it."""

from collections.abc import Awaitable, Callable, Iterable

from .._auth.provider import check_secure, discover
from .grant import TOKEN_EXCHANGE, TOKEN_TYPE, Registration, TokenEndpoint
from .machine import Unattended


class EnterpriseAuth(Unattended):
    """Trades a user's ID token at the identity provider `idp` for a grant, and that grant for an access token.

    `id_token` is the token or an async function that gives a current one. The `idp_` options are this client's
    registration at the identity provider; the others are its registration at the MCP server's `issuer`.
    """

    _extensions = ("io.modelcontextprotocol/enterprise-managed-authorization",)

    def __init__(
        self,
        client_id: str,
        client_secret: str | None = None,
        *,
        id_token: str | Callable[[], Awaitable[str]],
        idp: str,
        idp_client_id: str,
        idp_client_secret: str | None = None,
        private_key: str | bytes | None = None,
        key_id: str | None = None,
        issuer: str | None = None,
        scopes: str | Iterable[str] = (),
    ) -> None:
        super().__init__(client_id, client_secret, private_key, key_id, issuer, scopes)
        self._id_token = id_token
        self._idp = check_secure(idp)
        self._idp_client = Registration(idp_client_id, idp_client_secret)

    async def _form(self, issuer: str, resource: str, scope: str) -> dict[str, str]:
        idp = TokenEndpoint.of(self._idp, await discover(self._idp, "token_endpoint"))
        form = {
            "grant_type": TOKEN_EXCHANGE,
            "requested_token_type": TOKEN_TYPE + "id-jag",
            "subject_token": self._id_token if isinstance(self._id_token, str) else await self._id_token(),
            "subject_token_type": TOKEN_TYPE + "id_token",
            "audience": issuer,
            "resource": resource,
            "scope": scope,
        }
        vouched = await idp.request(self._idp_client, form, kind="n_a")
        return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": vouched.value}
