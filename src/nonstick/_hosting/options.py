"""How to serve over HTTP."""

import socket

from msgspec import Struct


class HttpOptions(Struct, frozen=True):
    host: str
    port: int
    workers: int = 1
    access_log: bool = False
    drain: int = 0
    exits: bool = True  # whether a signal ends the process, or only the serving
    listener: socket.socket | None = None  # one that is already bound to the host and port
