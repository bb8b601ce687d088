"""A server in this process. Messages still pass through JSON, so that it behaves as it would on a wire."""

import asyncio
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Protocol

from .._protocol.envelope import declared_capabilities, decode, encode, encode_error, encode_result, parts
from .._protocol.errors import ProtocolError, internal_error
from .._protocol.messages import REVISION, Caller, Handler, Json, Request, RequestId
from .._protocol.request_extensions import Cancellation
from .errors import Unauthorized
from .link import Extra, Link, Receive, SharedLink, log


class Servable(Protocol):
    """An app that a client in the same process can connect to."""

    def _connect(self, token: str | None) -> AbstractAsyncContextManager[tuple[Handler, Caller]]: ...


class InMemory:
    """A server in this process, as a `Target`."""

    def __init__(self, server: Servable, token: str | None = None) -> None:
        self.name = str(getattr(server, "name", "the server"))
        self._server = server
        self._token = token

    async def link(self, unrelated: Receive, limit: int) -> Link:
        stack = AsyncExitStack()
        try:
            handler, caller = await stack.enter_async_context(self._server._connect(self._token))
        except ProtocolError as error:
            if error.status in (401, 403):
                raise Unauthorized(self.name, error.status, "", error.message) from None
            raise
        return _InMemoryLink(self.name, unrelated, limit, handler, caller, stack)


class _InMemoryLink(SharedLink):
    """A link that calls the server's handler in a task, with no transport."""

    def __init__(
        self, name: str, unrelated: Receive, limit: int, handler: Handler, caller: Caller, stack: AsyncExitStack
    ) -> None:
        super().__init__(name, unrelated, limit)
        self._handler = handler
        self._caller = caller
        self._stack = stack
        self._cancellations: dict[RequestId, Cancellation] = {}

    async def send(self, message: Json, headers: Extra) -> None:
        method, params, meta = parts(decode(encode(message)))
        if method == "notifications/cancelled":
            if cancellation := self._cancellations.get(params["requestId"]):
                cancellation.abandon()
            return
        id = message["id"]

        async def notify(notification: Json) -> None:
            self.deliver(id, decode(encode(notification)))
            await asyncio.sleep(0)

        request = Request(method, params, id, meta, declared_capabilities(meta), REVISION, self._caller, send=notify)
        self._cancellations[id] = request.extensions[Cancellation]
        self.spawn(self._serve(request))

    async def close(self) -> None:
        for cancellation in self._cancellations.values():
            cancellation.abandon()
        # A call that has begun a step runs to its end, as it would after a disconnect.
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=25)
        await super().close()
        await self._stack.aclose()

    async def _serve(self, request: Request) -> None:
        try:
            result = await request.extensions[Cancellation].serve(self._handle(request))
            reply = encode_result(request.id, result or {})
        except ProtocolError as error:
            reply = encode_error(request.id, error)
        except Exception:
            log.exception("%s could not answer %s", self.name, request.method)
            reply = encode_error(request.id, internal_error())
        finally:
            del self._cancellations[request.id]
        self.deliver(request.id, decode(reply) if len(reply) <= self.limit else self.too_large())

    async def _handle(self, request: Request) -> Json:
        return {} if request.extensions[Cancellation].abandoned else await self._handler(request)
