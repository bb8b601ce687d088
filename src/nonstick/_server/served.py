"""Which server's store an included server's `signal`, `operations` and notifications act on."""

from typing import TYPE_CHECKING

from .._inbound.service import answering

if TYPE_CHECKING:
    from .server import Server


def served(server: "Server") -> "Server":
    """Of a server and those that include it: the one that is answering, or else running, or else outermost."""
    if not server._outers:
        return server
    candidates = wholes(server)
    for each in candidates:
        if each._settings is answering.get(None):
            return each
    if server._lifecycle.running:
        return server
    found = [each for each in candidates if each._lifecycle.running]
    found = found or [each for each in candidates if not each._outers]
    if len({(each.name, each._settings.store) for each in found}) > 1:  # more than replicas of one
        from .._operations.operators import OperationError

        names = ", ".join(repr(each.name) for each in found)
        raise OperationError(
            f"The server {server.name!r} is included in several ({names}), and each has its own state. "
            "Call this on the one that you mean."
        )
    return found[0]


def wholes(server: "Server") -> list["Server"]:
    """A server, and all that include it at any depth."""
    return [server, *(whole for outer in server._outers for whole in wholes(outer))]
