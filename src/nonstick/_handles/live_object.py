"""One live object on the replica that holds it: its turn, its thread, and how it is made and closed."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

from .._operations.errors import HandleGoneError
from .._runtime.threads import Threads, call_async
from .handle import Kind

log = logging.getLogger("nonstick")


class OwnThread(Threads):
    """One thread for all that blocks in the calls on an object, dependencies included. It starts on first use."""

    def __init__(self) -> None:
        super().__init__(1)
        self._idle.append(self._pool)

    @property
    def in_use(self) -> bool:
        return self.all_busy or self._lent.total > 0

    async def wait_until_unused(self) -> None:
        (await self.reserve()).release()
        (await self.borrow()).give_back()


class LiveObject:
    def __init__(self, kind: Kind, key: str, value: Any = None) -> None:
        self.kind = kind
        self.key = key
        self.value = value
        self.holder: object = None  # whose share of the replica's objects it counts toward
        self.turn = asyncio.Lock()
        self.threads = OwnThread()
        self.made_on_thread = False
        self.reserving: asyncio.Task[Any] | None = None  # the first write of its row
        self.making: asyncio.Future[None] | None = None  # only if it has a factory
        self.expires = math.inf  # by `time.time()`, from when its handle is given out
        self.timer: asyncio.TimerHandle | None = None
        self.closing: asyncio.Task[None] | None = None  # once this is set, no call gets another turn
        self.forgetting: asyncio.Task[None] | None = None  # the removal of its row
        self.lost = False  # it is closed because its replica stops, or was taken to have stopped
        self._may_close: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._keeper: asyncio.Task[None] | None = None

    def gone(self) -> HandleGoneError:
        return self.kind.lost() if self.lost else self.kind.unknown()

    async def make(self, factory: Callable[[], Any]) -> None:
        if inspect.iscoroutinefunction(factory):
            self.value = await call_async(factory)
            return

        def build() -> Any:
            made = factory()
            self.made_on_thread = not inspect.isawaitable(made)
            return made

        self.value = await (await self.threads.reserve()).run(build)

    def start_making(self, make: Callable[[], Awaitable[None]], retire: Callable[[], object]) -> asyncio.Future[None]:
        """One task makes the object and closes it, since anyio's scopes must be left in the task that entered them.

        `retire` has it closed early, if a task group or a timeout that it keeps open cancels that task.
        """
        making = self.making = asyncio.get_running_loop().create_future()

        async def keep() -> None:
            try:
                await make()
                making.set_result(None)
            except Exception as error:
                making.set_exception(error)
            except asyncio.CancelledError:
                making.cancel()
                retire()
            while not self._may_close.done():
                try:
                    await asyncio.wait([self._may_close])
                except asyncio.CancelledError:
                    if self.closing is None:
                        log.warning("A task group or timeout in a live %s has ended it. It is closed.", self.kind.name)
                    retire()
            if not self._may_close.cancelled():
                await self._close_here()

        self._keeper = asyncio.create_task(keep())
        return making

    async def close(self) -> None:
        """Wait for the call that has the turn, and close the object where it was made."""
        if self.making is not None:
            await asyncio.shield(asyncio.gather(self.making, return_exceptions=True))
        async with self.turn:
            self._may_close.set_result(None)
            await (self._keeper or self._close_here())

    def give_up(self) -> None:
        """For when its closing is over, or was cancelled at shutdown."""
        self._may_close.cancel()
        if self._keeper is not None:
            self._keeper.cancel()

    async def _close_here(self) -> None:
        try:
            await self._call_close()
        except Exception:
            log.exception("Closing a live %s failed.", self.kind.name)
        finally:
            self.value = None
            self.threads.close()

    async def _call_close(self) -> None:
        close = getattr(self.value, "aclose", None) or getattr(self.value, "close", None)
        if not callable(close):
            return
        if self.made_on_thread:
            await (await self.threads.reserve()).run(close)
        elif inspect.isawaitable(closing := close()):
            await closing
