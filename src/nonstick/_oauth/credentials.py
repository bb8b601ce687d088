"""What a client needs of any way to sign in."""

from abc import ABC, abstractmethod


class AuthError(Exception):
    """No token could be had. The message names the cause and holds no secret."""


class Credentials(ABC):
    """A source of authorization headers. Both methods are safe under concurrent calls, and may raise `AuthError`."""

    # The protocol extensions that a client with these credentials declares.
    _extensions: tuple[str, ...] = ()

    @abstractmethod
    async def headers(self, url: str) -> dict[str, str]:
        """The headers for a request to the MCP endpoint `url`. They must not follow a redirect to another origin."""

    @abstractmethod
    async def challenged(self, url: str, status: int, www_authenticate: str, sent: dict[str, str]) -> bool:
        """Answer a 401 or 403 to a request that carried the headers `sent`. True means: send it again.

        This may wait for a person to sign in. The caller bounds how often one request is sent again.
        """
