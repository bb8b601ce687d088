"""Calls from one gateway replica to another, through the store: replicas need no address for each other.

A job is a row, which whoever deletes first has decided: the addressee to run it, or the sender to take it back.
So a job runs at most once, and its sender knows whether it may have. All rows are sealed.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

import msgspec

from ..._outbound.errors import ConnectError, ConnectionLost, RemoteError, TransportError
from ..._protocol.errors import ProtocolError, error_object
from ..._protocol.messages import REVISION, Caller, Json, Request
from ..._runtime.backoff import retry_store
from ..._runtime.notifications import Feed
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._store.rows import ABSENT, Renewal, Write
from ..._values.digest import random_id
from ..routed import LISTEN

_RECHECK = 1
_KEEP = 120
_PAGE = 256

log = logging.getLogger("nonstick")


class Moved(ConnectError):
    """The replica that was asked no longer holds the session or the call. Nothing was done."""


class Refused(ConnectError):
    """The upstream did not accept the gateway's credentials."""

    @classmethod
    def of(cls, name: str, error: Exception) -> Self:
        return cls(name, str(error).removeprefix(f"{name}: "))


class Job(msgspec.Struct, omit_defaults=True):
    """A request for whoever holds `session`, or else the parked `call`."""

    upstream: str
    headers: dict[str, str]
    session: str = ""
    call: str = ""


class _Letter(msgspec.Struct):
    id: str
    sender: str
    job: Job | None = None  # None cancels
    request: tuple[str, Json, int | str, Json, Json, str, str] | None = None


class _Bell:
    """Rings when a topic is published, and now and then regardless: the rows are the truth."""

    def __init__(self, runtime: Runtime, topic: str) -> None:
        self._runtime = runtime
        self._topic = topic
        self._feed: Feed | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._feed is not None:
            self._feed.end()

    async def wait(self) -> None:
        if self._feed is None or self._feed.ended:
            await asyncio.sleep(0.05 if self._feed else 0)
            self._feed = await self._runtime.notifications.subscribe([self._topic])
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK):
                await self._feed.next()


class Relay:
    def __init__(self, runtime: Runtime, serve: Callable[[Job, Request], Awaitable[Json]]) -> None:
        self.id = random_id()
        self._runtime = runtime
        self._serve = serve
        self._running: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._present = False

    async def appear(self) -> None:
        """Become reachable. This comes before anything that names this replica is written or sent."""
        if not self._present:
            await self._beat()
        if not self._present:
            self._present = True
            self._runtime.spawn(self._stay(), daemon=True)
            self._runtime.spawn(self._receive(), daemon=True)

    async def call(self, replica: str, job: Job, request: Request) -> Json:
        """Raises what the other replica's own call raised, or `Moved` if that replica is gone and never began it."""
        await self.appear()
        r, id = request, random_id()
        fields = (r.method, r.params, r.id, r.meta, r.capabilities, r.caller.issuer, r.caller.subject)
        letter = await self._letter(replica, _Letter(id, self.id, job, fields))
        try:
            await self._post(letter, replica)
            return await self._collect(replica, id, letter, job.upstream, request)
        except (StoreError, asyncio.CancelledError) as error:
            self._runtime.spawn(self._cancel(replica, id, letter))
            if isinstance(error, StoreError):
                raise ConnectionLost(job.upstream, "the store failed while the request was being relayed.") from error
            raise

    async def _collect(self, replica: str, id: str, letter: Write, name: str, request: Request) -> Json:
        store, numbers = self._runtime.store, itertools.count()
        key, checked, gone = f"relay/{id}/{next(numbers)}", 0.0, False
        with _Bell(self._runtime, id) as bell:
            while True:
                if (row := await retry_store(lambda: store.get(key), self._runtime.limits.lease)) is not None:  # noqa: B023
                    message = (await self._runtime.sealer()).open(msgspec.json.decode(row.value), key, Json) or {}
                    self._runtime.spawn(store.write(Write(key, row.version, None)))
                    if "method" not in message:
                        return _outcome(message, name)
                    await request.send(message)
                    key = f"relay/{id}/{next(numbers)}"
                elif gone:
                    if await store.write(Write(letter.key, letter.version, None)):
                        raise Moved(name, "the gateway replica that held it has stopped.")
                    raise ConnectionLost(name, "the gateway replica that held it stopped before the reply.")
                elif time.monotonic() > checked + _RECHECK:
                    checked, gone = time.monotonic(), await store.get(self._presence(replica)) is None
                else:
                    await bell.wait()

    async def _cancel(self, replica: str, id: str, letter: Write) -> None:
        if not await self._runtime.store.write(Write(letter.key, letter.version, None)):
            await self._post(await self._letter(replica, _Letter(id, self.id)), replica)

    async def _letter(self, replica: str, letter: _Letter) -> Write:
        return await self._sealed(f"relay/{random_id()}", letter, self._runtime.key("inbox", replica))

    async def _sealed(self, key: str, value: object, tag: str | None = None) -> Write:
        sealed = (await self._runtime.sealer()).seal(value, key, 2 * _KEEP)
        return Write(key, ABSENT, msgspec.json.encode(sealed), _KEEP, tag=tag)

    async def _post(self, write: Write, topic: str) -> None:
        await self._runtime.store.write(write)
        await self._runtime.notifications.publish(topic)

    def _presence(self, replica: str) -> str:
        return self._runtime.key("replica", replica)

    async def _beat(self) -> None:
        store, key, lease = self._runtime.store, self._presence(self.id), self._runtime.limits.lease
        row = await store.get(key)
        if row is None:
            await store.write(Write(key, ABSENT, b"null", lease))
        else:
            await store.renew(Renewal(key, row.version, lease, ttl=lease))

    async def _leave(self) -> None:
        if row := await self._runtime.store.get(key := self._presence(self.id)):
            await self._runtime.store.write(Write(key, row.version, None))

    async def _stay(self) -> None:
        try:
            while True:
                await asyncio.sleep(self._runtime.limits.lease / 4)
                with suppress(StoreError):
                    await self._beat()
                    for sender in {sender for sender, _ in self._running.values()}:
                        if await self._runtime.store.get(self._presence(sender)) is None:
                            for task in [task for each, task in self._running.values() if each == sender]:
                                task.cancel()
        finally:
            await self._leave()

    async def _receive(self) -> None:
        with _Bell(self._runtime, self.id) as bell:
            while True:
                try:
                    keys = await self._runtime.store.scan(self._runtime.key("inbox", self.id), _PAGE)
                    await asyncio.gather(*map(self._take, keys))
                    if len(keys) < _PAGE:
                        await bell.wait()
                except StoreError:
                    await asyncio.sleep(_RECHECK)

    async def _take(self, key: str) -> None:
        store, sealer = self._runtime.store, await self._runtime.sealer()
        if (row := await store.get(key)) is None or not await store.write(Write(key, row.version, None)):
            return
        if (letter := sealer.open(msgspec.json.decode(row.value), key, _Letter)) is None:
            return
        if letter.job is not None and letter.request is not None:
            task = self._runtime.spawn(self._run(letter), daemon=letter.request[0] == LISTEN)
            self._running[letter.id] = letter.sender, task
            task.add_done_callback(lambda _: self._running.pop(letter.id))
        elif letter.id in self._running:
            self._running[letter.id][1].cancel()

    async def _run(self, letter: _Letter) -> None:
        assert letter.job is not None and letter.request is not None
        numbers = itertools.count()

        async def send(message: Json) -> None:
            write = await self._sealed(f"relay/{letter.id}/{next(numbers)}", message)
            await retry_store(lambda: self._post(write, letter.id), _KEEP)

        method, params, id, meta, capabilities, issuer, subject = letter.request
        request = Request(method, params, id, meta, capabilities, REVISION, Caller(subject, issuer=issuer), send=send)
        try:
            outcome: Json = {"result": await self._serve(letter.job, request)}
        except RemoteError as error:
            outcome = {"error": error_object(error), "in_doubt": error._in_doubt}
            outcome |= {"retryable": error.retryable, "retry_after": error.retry_after}
        except ProtocolError as error:
            outcome = {"error": error_object(error)}
        except TransportError as error:
            outcome = {"failure": type(error).__name__, "cause": error.cause, "sent": error.sent}
        except Exception:
            log.exception("A relayed request failed.")
            outcome = {}
        await send(outcome)


def _outcome(message: Json, name: str) -> Json:
    if "result" in message:
        return dict(message["result"])
    if "error" in message:
        retryable, retry_after = message.get("retryable", False), message.get("retry_after")
        error = RemoteError(name, message["error"], throttled=retryable, retry_after=retry_after)
        error._in_doubt |= message.get("in_doubt", False)
        raise error
    kind = ConnectionLost if message.get("sent", True) else ConnectError
    kind = {"Moved": Moved, "Refused": Refused}.get(message.get("failure", ""), kind)
    raise kind(name, message.get("cause", "the gateway replica that held it failed."))
