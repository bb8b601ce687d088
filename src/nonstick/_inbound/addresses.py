"""Where a request comes from. It tells anonymous callers apart for fair shares, and grants nothing."""

import ipaddress
from functools import lru_cache

from .._protocol.messages import Headers
from .exchange import Scope

_FORWARDED_BYTES = 256


def client_address(scope: Scope, headers: Headers) -> str:
    client = scope.get("client")
    peer: str = client[0] if client else ""
    if b"x-forwarded-for" not in headers and ":" not in peer:
        return peer
    return _nearest_public(peer, headers.get(b"x-forwarded-for", b"")[-_FORWARDED_BYTES:])


@lru_cache(4096)
def _nearest_public(peer: str, forwarded: bytes) -> str:
    """A private address may be a proxy, which is believed about the hop before it. A public one is not."""
    hops = [*forwarded.decode("latin-1").split(","), peer]
    found = peer
    for hop in reversed(hops):
        try:
            address = ipaddress.ip_address(_without_port(hop.strip()))
        except ValueError:
            continue
        if isinstance(address, ipaddress.IPv6Address):
            address = address.ipv4_mapped or address
        found = str(address)
        if address.is_global and address.version == 6:  # one subscriber has a whole network
            return str(ipaddress.ip_network((int(address), 64), strict=False))
        if address.is_global:
            break
    return found


def _without_port(hop: str) -> str:
    if hop.startswith("["):
        return hop[1:].partition("]")[0]
    return hop.partition(":")[0] if hop.count(":") == 1 else hop
