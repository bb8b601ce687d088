"""What a client needs of any way to sign in."""

from abc import ABC, abstractmethod


class AuthError(Exception):
    """No token could be had. The message names the cause and holds no secret."""


class Credentials(ABC):
    """A source of authorization headers, for `Client(auth=)`. Subclass it to sign in your own way.

    Both methods must be safe under concurrent calls, and may raise `AuthError`.
    """

    # The protocol extensions that a client with these credentials declares.
    _extensions: tuple[str, ...] = ()

    @abstractmethod
    async def headers(self, url: str) -> dict[str, str]:
        """Give the headers for a request. They must not follow a redirect to another origin.

        They are also the identity under which private results are cached.

        Args:
            url: The MCP endpoint that the request goes to.
        """

    @abstractmethod
    async def challenged(self, url: str, status: int, www_authenticate: str, sent: dict[str, str]) -> bool:
        """Answer a refusal, as by getting a new token. This may wait for a person to sign in.

        Args:
            url: The MCP endpoint that refused the request.
            status: 401 or 403.
            www_authenticate: The reply's `WWW-Authenticate` header, or "".
            sent: The headers that the refused request carried.

        Returns:
            True to have the request sent again, which happens at most three times.

        Raises:
            AuthError: No token could be had.
        """
