"""What a request is addressed to: its target and its Host header, by RFC 9112, section 3.2."""

import re
from urllib.parse import unquote

import httptools

_HOST = re.compile(rb"(\[[\w.~%!$&'()*+,;=:-]+\]|[\w.~%!$&'()*+,;=-]*)(:[0-9]*)?")
_ABSOLUTE = re.compile(rb"https?://([^/?#:][^/?#]*)/?(.*)", re.IGNORECASE)


class BadTarget(Exception):
    """A request that must get a 400. The message is for its sender."""


def check_hosts(hosts: list[bytes], version: str) -> None:
    if len(hosts) > 1 or (not hosts and version == "1.1"):
        raise BadTarget("Send exactly one Host header.")
    if hosts and not _HOST.fullmatch(hosts[0]):
        raise BadTarget("The Host header must look like example.com or example.com:8000.")


def split_target(target: bytes) -> tuple[bytes | None, str, bytes]:
    """The host, if the target is a whole URL; the path; and the query."""
    host = None
    if not target.startswith((b"/", b"*")):
        absolute = _ABSOLUTE.fullmatch(target)
        if absolute is None or not _HOST.fullmatch(absolute[1]):
            raise BadTarget("The request's target must be a path, or an HTTP URL without a user name.")
        host, target = absolute[1], b"/" + absolute[2]
    url = httptools.parse_url(target)
    return host, unquote(url.path.decode()), url.query or b""
