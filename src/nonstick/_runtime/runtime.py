"""What a running server owns on one event loop. Each part is opened on first use, so plain calls open none."""

import asyncio
import contextvars
import inspect
import logging
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from .._limits import Limits
from .._protocol.errors import ProtocolError, unavailable
from .._protocol.messages import Caller
from .._protocol.request_extensions import Cancellation
from .._store.base import SWEEP_ROWS, Store, StoreError
from .._store.errors import StoreLostError
from .._store.location import default_url, open_store
from .._store.rows import NewValue
from .._values.digest import digest
from .backoff import OUTAGE_SECONDS, retry_store
from .metrics import Incidents, Metrics
from .notifications import Notifications
from .threads import Threads, call_async

if TYPE_CHECKING:
    from .._values.sealing import Sealer

T = TypeVar("T")

_SWEEP_EVERY = 60
_LAST_WRITES = 2
_LOG_OUTAGE_EVERY = 5

log = logging.getLogger("nonstick")


@dataclass(frozen=True, slots=True, repr=False)
class Webhook:
    url: str  # a secret
    key: bytes | None  # that signs what is posted


@dataclass(slots=True)
class Settings:
    name: str
    limits: Limits
    store: str | None = None
    keys: tuple[str, ...] = ()
    history_values: bool = True
    tool_errors: tuple[type[Exception], ...] = ()
    metrics: bool = False  # whether /metrics is served
    webhook: Webhook | None = None
    # Set by whoever knows that only this machine is served, which the default store is right for.
    local: bool = False
    public_url: str | None = None  # of the endpoint
    root_path: str = ""  # where another app has mounted the server, as its requests have shown
    audit: bool = False
    audit_values: bool = False


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.draining = asyncio.Event()
        self.store_wanted = asyncio.Event()
        self.work_due = asyncio.Event()  # the worker is to look now, and not at its next turn
        self.closed = False
        self.metrics = Metrics()
        self.incidents = Incidents(self.metrics)
        self.open_streams: dict[Cancellation, Caller] = {}  # of all endpoints
        self.thread_cleanups: Sequence[Callable[[], object]] = ()
        self.last_writes: list[Callable[[], Coroutine[Any, Any, None]]] = []  # for when all other work has ended
        self._locals: dict[object, Any] = {}
        self._deadline = 0.0
        self._sealer: Sealer | None = None
        self._work: set[asyncio.Task[Any]] = set()
        self._daemons: set[asyncio.Task[Any]] = set()
        self._shields: dict[asyncio.Task[Any], asyncio.Future[Any]] = {}
        self._outage_logged = float("-inf")

    @cached_property
    def store(self) -> Store:
        store = self.open_store()
        if not self.closed:  # or else it is opened for a last write
            self.spawn(_sweep(store), daemon=True)
        self.store_wanted.set()
        return store

    @property
    def has_store(self) -> bool:
        """Whether one is configured or in use. If not, the default may be unwanted, or impossible to make."""
        return bool(self.settings.store) or self.store_wanted.is_set()

    @property
    def store_is_lost(self) -> bool:
        """Unlike an outage, only a restart ends this."""
        return "store" in vars(self) and self.store.lost

    def open_store(self) -> Store:
        """The only way by which a server reaches the store that its settings name."""
        if not self.settings.store and not self.settings.local:
            log.warning(
                "Server %r is using the default store, a file on this machine. "
                "To run on several machines, set NONSTICK_STORE=postgresql://...",
                self.settings.name,
            )
        return open_store(self.settings.store or default_url(self.settings.name))

    @cached_property
    def notifications(self) -> Notifications:
        notifications = Notifications(self.store, self.settings.name, self.limits.stream_buffer)
        self.spawn(notifications.run(self.draining), daemon=True)
        return notifications

    @cached_property
    def threads(self) -> Threads:
        return Threads(self.limits.threads, self.thread_cleanups)

    @property
    def closing_soon(self) -> bool:
        """Whether half of the time for a shutdown has gone."""
        return self.draining.is_set() and time.monotonic() > self._deadline - self.limits.shutdown / 2

    def wake_worker(self) -> None:
        self.store_wanted.set()
        self.work_due.set()

    def local(self, owner: object, make: Callable[[], T]) -> T:
        """What `owner` keeps for this run of the server, made on first use. A server may run on several loops."""
        if owner not in self._locals:
            self._locals[owner] = make()
        value: T = self._locals[owner]
        return value

    def key(self, kind: str, *parts: object) -> str:
        """A store key. It is a digest, so that the store never holds a usable id or a client's text as a key."""
        return f"{kind}/{digest(self.settings.name, *parts)}"

    async def sealer(self) -> "Sealer":
        if self._sealer is None:
            from .._values.sealing import Sealer

            self._sealer = Sealer(self.settings.keys or [await self._stored_secret()])
        return self._sealer

    async def _stored_secret(self) -> str:
        """The first replica to ask makes it."""
        ours = secrets.token_urlsafe(32)
        stored = await self.store.update(
            self.key("secret"), lambda row: None if row else NewValue(msgspec.json.encode(ours))
        )
        return msgspec.json.decode(stored.value, type=str) if stored else ours

    @property
    def store_failed_lately(self) -> bool:
        return time.monotonic() < self._outage_logged + 2 * _LOG_OUTAGE_EVERY

    def outage(self, error: StoreError) -> ProtocolError:
        """Log a failure of the store, and give what a client is told of it."""
        if time.monotonic() > self._outage_logged + _LOG_OUTAGE_EVERY:
            self._outage_logged = time.monotonic()
            log.error("The store is unavailable: %s", error)
        if isinstance(error, StoreLostError):
            return store_lost()
        return unavailable("store_unavailable", "The server's store is unavailable. It is safe to try again shortly.")

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call an author's function: on a thread unless it is `async def`, so that it may block."""
        if inspect.iscoroutinefunction(function):
            return await call_async(partial(function, *args, **kwargs))
        return await (await self.threads.reserve()).run(function, *args, **kwargs)

    def publish_soon(self, topic: str) -> None:
        """Tell a topic's listeners on every replica, however long the store is away."""
        self.spawn(retry_store(partial(self.notifications.publish, topic), OUTAGE_SECONDS))

    def spawn(self, work: Coroutine[Any, Any, T], *, daemon: bool = False) -> asyncio.Task[T]:
        """Start work that no request can cancel. Shutdown waits for it, unless it is a daemon."""
        task = asyncio.get_running_loop().create_task(work, context=contextvars.Context() if daemon else None)
        (self._daemons if daemon else self._work).add(task)
        task.add_done_callback(self._reap)
        return task

    def shield(self, task: asyncio.Task[T]) -> asyncio.Future[T]:
        """`asyncio.shield` for a task that has just been spawned, without that one's two further callbacks."""
        shield = self._shields[task] = task.get_loop().create_future()
        return shield

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._work.discard(task)
        self._daemons.discard(task)
        error = None if task.cancelled() else task.exception()
        if (shield := self._shields.pop(task, None)) is not None and not shield.done():
            if task.cancelled():
                shield.cancel()
            elif error is not None:
                shield.set_exception(error)
            else:
                shield.set_result(task.result())
        if isinstance(error, StoreError):
            self.outage(error)
        elif error is not None:
            log.error("Background work failed.", exc_info=error)

    def drain(self) -> None:
        """Begin to shut down: streams end and no task is taken, while calls finish."""
        if not self.draining.is_set():
            self._deadline = time.monotonic() + self.limits.shutdown
            self.draining.set()

    async def close(self) -> None:
        self.drain()
        deadline = max(self._deadline, time.monotonic() + _LAST_WRITES)
        try:
            while self._work and time.monotonic() < deadline:
                await asyncio.wait(self._work, timeout=deadline - time.monotonic())
        finally:
            self.closed = True
            for _ in range(2):  # cancelled work may start a last write
                if left := self._work | self._daemons:
                    for task in left:
                        task.cancel()
                    await asyncio.wait(left, timeout=1)
            for write in self.last_writes:
                await write()
            if "store" in vars(self):
                await self.store.close()
            if "threads" in vars(self):
                self.threads.close()


def store_lost() -> ProtocolError:
    return unavailable(
        "store_unavailable",
        "A file of the server's store was deleted, renamed or replaced while this replica had it open, so it refuses "
        "calls that need the store. Its operator must restart it; its log names the file.",
    )


async def _sweep(store: Store) -> None:
    await asyncio.sleep(1)
    while True:
        with suppress(StoreError):
            while await store.sweep() >= SWEEP_ROWS:
                await asyncio.sleep(0.01)
        await asyncio.sleep(_SWEEP_EVERY)
