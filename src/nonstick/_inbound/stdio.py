"""The stdio transport: one JSON-RPC message a line."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

from .._limits import setting_name
from .._protocol.envelope import check_breadth, decode, encode_error, is_notification, is_response, too_large
from .._protocol.errors import ProtocolError
from .._protocol.messages import Caller
from .._protocol.unreadable import EDGE_BYTES, request_id
from .._store.base import StoreError
from . import old_stream
from .endpoint import answer
from .old_calls import cancel_key
from .service import Peer, Service

_REOPEN_SECONDS = 1


def claim_streams() -> tuple[BinaryIO, BinaryIO]:
    """Take stdin and stdout for the protocol. From here on, whatever any code prints goes to stderr."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing


class _StdioPeer(Peer):
    """The `Peer` of one message that came on stdin."""

    def __init__(self, connection: "StdioConnection") -> None:
        super().__init__(connection.caller())
        self.session = connection.session
        self._connection = connection

    async def write(self, message: bytes) -> None:
        await self._connection.write(message)


class StdioConnection:
    """Serves one client on stdio. Threads read and write, as they work alike on pipes, files and terminals."""

    def __init__(self, service: Service, caller: Callable[[], Caller], incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self.caller = caller  # asked for each message, since a gateway's reload may add scopes
        self.session = ""
        self._service = service
        self._runtime = service.runtime
        self._incoming = incoming
        self._outgoing = outgoing
        self._writer = ThreadPoolExecutor(1, "nonstick-stdout")
        self._call_slots = asyncio.Semaphore(service.runtime.limits.calls)
        self._calls: set[asyncio.Task[None]] = set()
        self._stream: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Serve until the input ends or a signal comes, then let the calls finish."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(self._runtime.drain))
        threading.Thread(target=self._read, args=[loop], daemon=True).start()
        await self._runtime.draining.wait()
        if self._calls:
            await asyncio.wait(self._calls, timeout=self._runtime.limits.shutdown)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        limit = self._runtime.limits.body_bytes
        with suppress(RuntimeError, CancelledError):  # the loop has ended
            while line := self._incoming.readline(limit + 2):
                fits = len(line.rstrip(b"\r\n")) <= limit
                if not fits:
                    line = self._skip_to_end(line)
                if not fits or line.strip():
                    asyncio.run_coroutine_threadsafe(self._accept(line, fits), loop).result()
            loop.call_soon_threadsafe(self._runtime.drain)

    def _skip_to_end(self, start: bytes) -> bytes:
        """Read the rest of a line that is too long, and keep only its two ends."""
        end = start
        while not end.endswith(b"\n") and (more := self._incoming.readline(2**16)):
            end = end[-EDGE_BYTES:] + more
        return start[:EDGE_BYTES] + end[-EDGE_BYTES:]

    async def _accept(self, line: bytes, fits: bool) -> None:
        try:
            if not fits:
                raise too_large(self._runtime.limits.body_bytes, setting_name(self._runtime.limits, "body_bytes"))
            check_breadth(line)
            message = decode(line)
        except ProtocolError as error:
            return await self.write(encode_error(request_id(line), error))
        await self._call_slots.acquire()
        task = self._runtime.spawn(self._handle(message))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return None

    async def _handle(self, message: Any) -> None:
        peer = _StdioPeer(self)
        id = method = None
        if type(message) is dict:
            id, method = message.get("id"), message.get("method")
        is_request = method and type(id) in (int, str)
        key = cancel_key(peer, id if is_request else None)
        self._service.cancellable[key] = peer.cancellation
        try:
            body, _ = await peer.cancellation.serve(answer(self._service, peer, message)) or (b"", None)
            if method == "initialize":
                self.session = peer.session
            # A reply to a response, such as a late answer, would be taken for the reply to a request with that id.
            if body and not (peer.cancellation.abandoned or is_response(message) or is_notification(message)):
                await self.write(body)
        finally:
            self._call_slots.release()
            if self._service.cancellable.get(key) is peer.cancellation:
                del self._service.cancellable[key]
        self._open_old_stream(method)

    def _open_old_stream(self, method: object) -> None:
        """Start sending notifications once an old client is ready for them."""
        wanted = self.session and method in ("notifications/initialized", "resources/subscribe")
        if wanted and (self._stream is None or self._stream.done()):
            self._stream = self._runtime.spawn(self._notify(method == "resources/subscribe"), daemon=True)

    async def _notify(self, subscribed: bool) -> None:
        """Send an old client its notifications. It cannot reopen a stream on stdio, so this does."""
        with suppress(ProtocolError):
            while True:
                with suppress(StoreError):
                    await old_stream.serve(self._service, _StdioPeer(self), subscribed=subscribed)
                await asyncio.sleep(_REOPEN_SECONDS)

    async def write(self, message: bytes) -> None:
        def flush() -> None:
            self._outgoing.write(message + b"\n")
            self._outgoing.flush()

        try:
            await asyncio.get_running_loop().run_in_executor(self._writer, flush)
        except OSError:
            self._runtime.drain()
