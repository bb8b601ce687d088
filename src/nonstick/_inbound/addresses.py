"""Where a request comes from. It tells anonymous callers apart for fair shares, and grants nothing."""

import ipaddress
from functools import lru_cache

from .._protocol.messages import Headers
from .exchange import Scope

_HOP_BYTES = 64


def client_address(scope: Scope, headers: Headers) -> str:
    client = scope.get("client")
    peer: str = client[0] if client else ""
    if b"x-forwarded-for" not in headers and ":" not in peer:
        return peer
    return _address(peer, headers.get(b"x-forwarded-for", b"")[-_HOP_BYTES:].rpartition(b",")[2])


@lru_cache(4096)
def _address(peer: str, last_hop: bytes) -> str:
    """A private peer may be a balancer, which appends its client to the header. The client wrote all before that."""
    address = _parsed(peer)
    if address is None or not address.is_global:
        address = _parsed(last_hop.decode("latin-1")) or address
    if address is None:
        return peer
    if address.is_global and address.version == 6:  # one subscriber has a whole network
        return str(ipaddress.ip_network((int(address), 64), strict=False))
    return str(address)


def _parsed(hop: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(_without_port(hop.strip()))
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address):
        return address.ipv4_mapped or address
    return address


def _without_port(hop: str) -> str:
    if hop.startswith("["):
        return hop[1:].partition("]")[0]
    return hop.partition(":")[0] if hop.count(":") == 1 else hop
