"""One request: its time limit, its notifications, and the questions that an old server asks while it is open."""

import itertools
from collections.abc import Awaitable, Callable

from .._outbound.connection import ServerConnection
from .._outbound.link import Target, member
from .._protocol.errors import INTERNAL_ERROR, ProtocolError
from .._protocol.messages import ANONYMOUS, LOG_LEVEL_KEY, LOG_LEVELS, REVISION, Json, Request
from .._protocol.request_extensions import Extensions
from .cache import ResultCache
from .callbacks import CallbackFailed, Callbacks, OnLog, OnProgress, tell
from .clocks import Clock, stopped
from .results import Progress
from .tracing import span

Heard = Callable[[str, Json], Awaitable[None]]


class _OpenRequest:
    """A request that awaits its reply."""

    def __init__(self, exchange: "Requester", heard: Heard | None, clock: Clock) -> None:
        self.clock = clock
        # What a callback raised while it answered an old server's question.
        self.failure: Exception | None = None
        self._exchange = exchange
        self._heard = heard

    async def hear(self, message: Json) -> None:
        method, params = message["method"], member(message, "params")
        await self._exchange.notified(method, params)
        if self._heard:
            await self._heard(method, params)


class Requester:
    def __init__(
        self,
        target: Target,
        callbacks: Callbacks,
        clocks: set[Clock],
        *,
        on_log: OnLog | None,
        log_level: str,
        capabilities: Json,
        info: Json | None,
        revision: str | None,
        max_bytes: int,
    ) -> None:
        if log_level not in LOG_LEVELS:
            raise ValueError(f"Unknown log level {log_level!r}. Use one of: {', '.join(LOG_LEVELS)}.")
        own = callbacks.capabilities()
        extensions = {"extensions": own["extensions"] | member(capabilities, "extensions")}
        self._capabilities = own | capabilities | extensions
        self._meta = {LOG_LEVEL_KEY: log_level} if on_log else {}
        self._on_log = on_log
        self._ids = itertools.count(1)
        self._clocks = clocks
        self.callbacks = callbacks
        self.cache = ResultCache()
        self.connection = ServerConnection(
            target,
            capabilities=self._capabilities,
            answer=self._answer,
            notified=self.notified,
            info=info,
            revision=revision,
            max_bytes=max_bytes,
        )

    def clock(self, seconds: float | None) -> Clock:
        return Clock(self._clocks, self.connection.name, seconds)

    async def send(self, method: str, params: Json, meta: Json, seconds: float | None, heard: Heard | None) -> Json:
        meta = self._meta | meta
        pending = _OpenRequest(self, heard, self.clock(seconds))
        request = Request(
            method,
            params,
            next(self._ids),
            meta,
            self._capabilities,
            REVISION,
            ANONYMOUS,
            send=pending.hear,
            extensions=Extensions(pending),
        )
        with span(method, params, meta):
            try:
                async with pending.clock:
                    result = await self.connection(request)
            except ProtocolError:
                if pending.failure is None:
                    raise
                raise CallbackFailed(pending.failure) from None
            if pending.failure and result.get("isError"):
                raise CallbackFailed(pending.failure)
            return result

    async def notified(self, method: str, params: Json) -> None:
        self.cache.notified(method, params)
        if method == "notifications/message" and self._on_log:
            await tell(self._on_log, params)

    async def _answer(self, method: str, params: Json, request: Request | None) -> Json:
        pending = request.extensions.get(_OpenRequest) if request else None
        if pending is None:
            with stopped(*self._clocks):
                return await self.callbacks.answer(method, params)
        try:
            with stopped(pending.clock):
                return await self.callbacks.answer(method, params)
        except Exception as error:
            # Raised from the call that the question belongs to, as it would be with a new server.
            pending.failure = error
            raise ProtocolError(INTERNAL_ERROR, "The client could not answer.") from None


def progress_to(callback: OnProgress) -> Heard:
    async def heard(method: str, params: Json) -> None:
        done, total, message = params.get("progress"), params.get("total"), params.get("message")
        if method == "notifications/progress" and isinstance(done, int | float):
            total = total if isinstance(total, int | float) else None
            await tell(callback, Progress(done, total, message if isinstance(message, str) else None))

    return heard
