"""Talking to an identity provider."""

import ipaddress
from typing import Any
from urllib.parse import urlsplit

import msgspec

from .._protocol.messages import Json
from .verifier import ProviderError

_TIMEOUT = 3
_MOST_BYTES = 1024 * 1024


def check_secure(url: str) -> str:
    parts = urlsplit(url)
    try:
        local = parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = False
    if parts.scheme != "https" and not (parts.scheme == "http" and local):
        raise ValueError(f"{url!r} must be an https URL. Plain http is accepted only on loopback.")
    return url


async def fetch(url: str, *, form: dict[str, str] | None = None, headers: dict[str, str] | None = None) -> Json:
    """GET a JSON object, or POST `form` for one. Redirects are not followed."""
    import aiohttp

    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True) as session,
            session.request("POST" if form else "GET", url, data=form, headers=headers, allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                raise ProviderError(f"{url} answered {reply.status}")
            body = b""
            while len(body) <= _MOST_BYTES and (chunk := await reply.content.readany()):
                body += chunk
            return msgspec.json.decode(body, type=Json)
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise ProviderError(f"{url} failed: {str(error) or 'timed out'}") from None


def metadata_urls(issuer: str) -> list[str]:
    """Where an issuer may describe itself, in the order that the specification gives."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    urls = [f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
    return urls + ([f"{origin}{path}/.well-known/openid-configuration"] if path else [])


async def discover(issuer: str, endpoint: str) -> str:
    """The URL of one of an issuer's endpoints, such as `jwks_uri`."""
    failures = []
    for url in metadata_urls(issuer):
        try:
            metadata: dict[str, Any] = await fetch(url)
            if metadata.get("issuer") != issuer:
                raise ProviderError(f"{url} names the issuer {metadata.get('issuer')!r}, not {issuer!r}")
            if endpoint not in metadata:
                raise ProviderError(f"{url} has no {endpoint}")
            return check_secure(str(metadata[endpoint]))
        except (ProviderError, ValueError) as error:
            failures.append(str(error))
    raise ProviderError("; ".join(failures))
