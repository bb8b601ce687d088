"""How far into this machine's network a URL may lead: no further than the document that named it came from."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from enum import IntEnum
from typing import Any
from urllib.parse import urlsplit

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_LOCAL_NAT64 = ipaddress.ip_network("64:ff9b:1::/48")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")


class Reach(IntEnum):
    """How deep in this machine's network an address lies."""

    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    # Link-local too, where clouds keep their machines' credentials.
    ANYWHERE = 3


def reach_of(host: str) -> Reach:
    """Where an address lies. A name other than `localhost` proves nothing, so it counts as public."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return Reach.LOOPBACK if host == "localhost" else Reach.PUBLIC
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64 or (address in _IPV4_COMPATIBLE and int(address) > 1):
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local or address in _LOCAL_NAT64:
            return Reach.PRIVATE
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    if address.is_link_local or address.is_unspecified or address.is_multicast:
        return Reach.ANYWHERE
    if address.is_loopback:
        return Reach.LOOPBACK
    return Reach.PUBLIC if address.is_global else Reach.PRIVATE


class OutOfReach(Exception):
    """An address lies deeper in the network than whoever named it."""


class AddressGuard:
    """Checks each address at the moment of connecting, so a name that changes its answer gains nothing."""

    def __init__(self, limit: Reach) -> None:
        self._limit = limit
        self._passed: list[Reach] = []

    def open_socket(self, found: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, address = found
        self._passed.append(self._admit(address[0]))
        return socket.socket(family, kind, protocol)

    async def look_ahead(self, url: str) -> None:
        """Resolve and check a URL's host, before a proxy or a browser connects to it.

        A name that does not resolve passes, since only they may know it.
        """
        host = urlsplit(url).hostname or ""
        named = self._admit(host)
        if self._limit is not Reach.ANYWHERE:
            with suppress(OSError, UnicodeError):
                for *_, address in await asyncio.get_running_loop().getaddrinfo(host, None):
                    self._admit(str(address[0]))
        self._passed.append(named)

    def source(self) -> Reach:
        """The most public of the addresses that may have answered."""
        return min(self._passed, default=Reach.PUBLIC)

    def _admit(self, address: str) -> Reach:
        reach = reach_of(address)
        if reach > self._limit:
            raise OutOfReach(f"a {self._limit.name.lower()} server may not lead to the inner address {address}")
        return reach
