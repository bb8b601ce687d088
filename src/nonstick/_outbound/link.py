"""A link carries JSON-RPC messages to one server. It knows nothing of what they mean."""

import asyncio
import itertools
import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .._oauth.credentials import AuthError
from .._protocol.envelope import MAX_DEPTH, decode
from .._protocol.errors import CANNOT_ASK, ERROR_KEY, INVALID_REQUEST, PARSE_ERROR, ProtocolError, quoted
from .._protocol.messages import SUBSCRIPTION_KEY, Json, RequestId
from .errors import ConnectError, ConnectionLost, InvalidReply, RemoteError, ReplyTooLarge, TransportError
from .log_budget import LogBudget
from .redaction import Redactor

T = TypeVar("T")
Receive = Callable[[Json], Awaitable[None]]
Extra = Mapping[str, str]  # HTTP headers to add to a request

# Everything that a request can raise through no fault of the program that made it.
FAILURES = (TransportError, ProtocolError, AuthError)
# The requests during which a server may ask questions.
ASKING = ("tools/call", "prompts/get", "resources/read", "tasks/result")
MAX_BYTES = 64 * 1024 * 1024
LONGEST_PAUSE = 30

_HANDSHAKE = ("initialize", "server/discover")
_BACKLOG = 10_000
# How long a request still waits for its own reply, after an error without an id that seems to be about it.
_ORPHAN_GRACE = 1
# How a reply begins and ends, with the spaces taken out. Its id stands on one side of its result.
_REPLY_HEAD = re.compile(rb'{(?:"jsonrpc":"2.0",|"id":"?(\d{1,18})"?,)*"(?:result|error)":')
_REPLY_TAIL = re.compile(rb'"id":"?(\d{1,18})"?(?:,"jsonrpc":"2.0")?}$')

log = logging.getLogger("nonstick.client")


@dataclass(frozen=True, slots=True)
class OnStream:
    """An extension of a request. `opened` is called if the server accepts it by beginning an event stream."""

    opened: Callable[[], None]


class Link(ABC):
    """A transport to one server.

    `unrelated` gets the messages that belong to no request, and `limit` is the most bytes that a reply may have.
    `redactor` is applied to all that the server says, before anything is quoted, cut short or passed on.
    """

    # Whether the link has headers, and a stream for each request.
    http = False
    limit_setting = "max_bytes"  # as whoever set `limit` wrote it

    def __init__(self, name: str, unrelated: Receive, limit: int, redactor: Redactor | None = None) -> None:
        self.name = name
        self.redactor = redactor or Redactor()
        self.unrelated = unrelated
        self.limit = limit
        self.ended = asyncio.Event()
        # Ids belong to the link, not the session, so a late reply to `server/discover` cannot match `initialize`.
        self.ids = itertools.count(1)
        # The revision that `initialize` settled on, if the server is old.
        self.old_revision: str | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._background: set[asyncio.Task[Any]] = set()
        self._remarks = LogBudget(log, f"what {name} sent against the protocol", lines=20, size=MAX_BYTES)

    @abstractmethod
    async def request(self, message: Json, receive: Receive, headers: Extra, on_stream: OnStream | None = None) -> Json:
        """Send a request and return its result. Other messages about it go to `receive`, in this task."""

    @abstractmethod
    async def send(self, message: Json, headers: Extra) -> None:
        """Send a notification or a response."""

    async def watch(self, headers: Extra, interrupted: Callable[[], None]) -> bool:
        """Start passing an old server's own messages to `unrelated`. False if it has no way to send any."""
        return True

    async def fallback(self, headers: Extra) -> "Link":
        """A link to the same server over the transport that came before this one."""
        raise InvalidReply(self.name, "it refused `initialize`.")

    async def close(self) -> None:
        self.ended.set()
        if self._background:
            await asyncio.wait(self._background, timeout=1)
        tasks = self._tasks - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._remarks.end_period()

    def remark(self, level: int, what: str, size: int = 0) -> None:
        """Log what the server did wrong, within a budget. `size` is that of what it sent, if that is known."""
        if log.isEnabledFor(level) and self._remarks.take(size):
            log.log(level, "%s %s", self.name, what)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def run_in_background(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in the background, and ignore its failure. `close` gives it a second to finish."""

        async def run() -> None:
            with suppress(*FAILURES, TimeoutError):
                async with asyncio.timeout(10):
                    await work()

        if not self.ended.is_set():
            task = self.spawn(run())
            self._background.add(task)
            task.add_done_callback(self._background.discard)

    def cancel(self, message: Json, headers: Extra) -> None:
        if message["method"] not in _HANDSHAKE:
            notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
            self.run_in_background(lambda: self.send(notice, headers))

    def outcome(self, response: Json) -> Json:
        """The result in a response. Raises RemoteError if it holds an error."""
        if is_error(response):
            raise RemoteError(self.name, self.redacted_error(response))
        result = self.redactor.json(response.get("result"))
        if type(result) is not dict:
            raise InvalidReply(self.name, "the reply has neither a result object nor a JSON-RPC error.")
        if result.get("isError") and not self.old_revision:
            # A Nonstick server words this refusal as a tool error, for a model. A program wants the error itself.
            meta = member(result, "_meta")
            refusal = {"error": meta.get("nonstick/cause")}
            if meta.get(ERROR_KEY) == CANNOT_ASK and is_error(refusal):
                raise RemoteError(self.name, refusal["error"])
        return result

    def redacted_error(self, response: Json) -> Json:
        error = response["error"]
        return {name: self.redactor.json(value) for name, value in error.items()}

    def unattributed(self, response: Json) -> InvalidReply:
        """The failure of a request that got only an error without its id, which proves nothing about that request."""
        error = self.redacted_error(response)
        said = f"{quoted(error.get('message'))} (error {error['code']})"
        return InvalidReply(self.name, f"it sent no reply, only an error that names no request: {said}.")

    def too_large(self) -> InvalidReply:
        advice = f"Ask for less, or raise {self.limit_setting}."
        return ReplyTooLarge(self.name, f"the reply is over {self.limit} bytes. {advice}")

    def unreadable(self) -> InvalidReply:
        return InvalidReply(self.name, f"the reply is not valid JSON, or is nested more than {MAX_DEPTH} levels deep.")


class Target(Protocol):
    """Where a server is. `name` is safe to show."""

    name: str

    async def link(self, unrelated: Receive, limit: int) -> Link: ...


class _Unread:
    """What has come for one request, until its owner reads it."""

    def __init__(self) -> None:
        self.size = 0
        self._queue: asyncio.Queue[tuple[Json | TransportError, int]] = asyncio.Queue()

    def __len__(self) -> int:
        return self._queue.qsize()

    def put(self, message: Json | TransportError, size: int = 0) -> None:
        self.size += size
        self._queue.put_nowait((message, size))

    async def get(self) -> Json | TransportError:
        message, size = await self._queue.get()
        self.size -= size
        return message


class SharedLink(Link):
    """A link on which all replies arrive in one stream. Its reader never waits for a request's owner."""

    def __init__(self, name: str, unrelated: Receive, limit: int, redactor: Redactor | None = None) -> None:
        super().__init__(name, unrelated, limit, redactor)
        self._pending: dict[RequestId, _Unread] = {}
        self._asking: set[RequestId] = set()
        self._handshaking: set[RequestId] = set()
        # The ids of the latest request that was sent, and of the latest that was answered.
        self._last_sent = self._last_answered = 0
        # What `_last_sent` was when the latest notification or response went out. None if none has.
        self._last_one_way: int | None = None

    @abstractmethod
    async def _write(self, message: Json, headers: Extra) -> None:
        """Pass any message to the server."""

    async def _why_ended(self) -> TransportError:
        """For a request that came too late to be sent."""
        return ConnectError(self.name, "the connection has ended.")

    async def send(self, message: Json, headers: Extra) -> None:
        self._last_one_way = self._last_sent
        await self._write(message, headers)

    async def request(self, message: Json, receive: Receive, headers: Extra, on_stream: OnStream | None = None) -> Json:
        if self.ended.is_set():
            raise await self._why_ended()
        id = self._last_sent = message["id"]
        inbox = self._pending[id] = _Unread()
        if message["method"] in ASKING:
            self._asking.add(id)
        elif message["method"] in _HANDSHAKE:
            self._handshaking.add(id)
        answered = False
        try:
            await self._write(message, headers)
            while not isinstance(arrived := await inbox.get(), TransportError):
                if "method" not in arrived:
                    answered = True
                    self._last_answered = max(self._last_answered, id)
                    return self.outcome(arrived)
                await receive(arrived)
            raise arrived
        finally:
            self._pending.pop(id, None)
            self._asking.discard(id)
            self._handshaking.discard(id)
            if not answered:
                self.cancel(message, headers)

    async def dispatch(self, data: bytes) -> bool:
        """Route one message or batch from the server. Returns False if it is not JSON-RPC."""
        messages = parse_all(data)
        for message in messages:
            await self._route(message, len(data) // len(messages))
        if not messages and (id := reply_id(data)) is not None:
            self.deliver(id, self.unreadable())
        return bool(messages)

    async def _route(self, message: Json, size: int) -> None:
        method, params = message.get("method"), message.get("params", {})
        if method is None and message.get("id") is None:
            self._route_orphan(message)
        elif method is None:
            self.deliver(message["id"], message)
        elif method == "notifications/progress":
            self.deliver(params.get("progressToken"), message, size)
        elif SUBSCRIPTION_KEY in (meta := member(params, "_meta")):
            self.deliver(meta[SUBSCRIPTION_KEY], message, size)
        elif method == "notifications/cancelled" and not self.old_revision:
            self.deliver(params.get("requestId"), ConnectionLost(self.name, "the server ended the subscription."))
        elif method == "notifications/message" and len(self._asking) == 1:
            self.deliver(next(iter(self._asking)), message, size)
        else:
            await self.unrelated(message)

    def _route_orphan(self, response: Json) -> None:
        """Handle a response without an id. Servers send those for notifications, and for lines that they cannot read.

        It ends a request only if nothing else can have caused it, and is that request's verdict only if the server
        has never been sent anything but requests.
        """
        if not is_error(response) or not response.keys() & {"jsonrpc", "id"}:  # else it is a line of a JSON log
            return
        code = response["error"]["code"]
        self.remark(logging.INFO, f"sent an error ({code}) that names no request")
        one_way_unsettled = self._last_one_way is not None and self._last_answered <= self._last_one_way
        if len(self._pending) != 1 or one_way_unsettled:
            return
        (id,) = self._pending
        if code in (PARSE_ERROR, INVALID_REQUEST) or id in self._handshaking:
            outcome = response if self._last_one_way is None else self.unattributed(response)
            asyncio.get_running_loop().call_later(_ORPHAN_GRACE, self.deliver, id, outcome)

    def deliver(self, echoed: object, message: Json | TransportError, size: int = 0) -> None:
        if (id := own_id(echoed)) is None or (inbox := self._pending.get(id)) is None:
            return
        if len(inbox) >= _BACKLOG or inbox.size > MAX_BYTES:
            del self._pending[id]
            cause = f"over {_BACKLOG} notifications, or {MAX_BYTES} bytes of them, came faster than they were read."
            message = ConnectionLost(self.name, cause)
        inbox.put(message, size)

    def fail(self, error: Callable[[], TransportError]) -> None:
        self.ended.set()
        for inbox in self._pending.values():
            inbox.put(error())

    async def close(self) -> None:
        await super().close()
        self.fail(lambda: ConnectionLost(self.name, "the connection was closed before the reply."))


def member(holder: Json, name: str) -> Json:
    """The object under `name` in JSON from a server, or {} if it is missing or is not an object."""
    value = holder.get(name)
    return value if type(value) is dict else {}


def own_id(echoed: object) -> int | None:
    """The id that a server echoed, if it can be one of a link's. Some servers turn 1 into "1" or 1.0."""
    if type(echoed) is str and len(echoed) <= 18 and echoed.isascii() and echoed.isdigit():
        return int(echoed) or None
    if type(echoed) is float and echoed.is_integer():
        echoed = int(echoed)
    return echoed if type(echoed) is int and echoed > 0 else None


def is_error(message: Json) -> bool:
    return type(member(message, "error").get("code")) is int


def parse(data: bytes) -> Json | None:
    """Decode a JSON-RPC message, or return None. If it has a `method`, that is a string and `params` is an object."""
    return _message(_decoded(data))


def parse_all(data: bytes) -> list[Json]:
    """Like `parse`, for what may also be a batch, which revision 2025-03-26 allows."""
    decoded = _decoded(data)
    batch = decoded if type(decoded) is list else [decoded]
    return [message for each in batch if (message := _message(each))]


def _decoded(data: bytes) -> Any:
    try:
        return decode(data)
    except ProtocolError:
        return _repaired(data)


def _message(message: Any) -> Json | None:
    if type(message) is not dict:
        return None
    if "method" not in message:
        return message if "result" in message or "error" in message else None
    message["params"] = member(message, "params")
    return message if type(message["method"]) is str else None


def reply_id(data: bytes) -> int | None:
    """The id of a reply that cannot be parsed, if its first or last bytes show it."""
    head = _REPLY_HEAD.match(b"".join(data[:200].split()))
    if head is None:
        return None
    found = head if head[1] else _REPLY_TAIL.search(b"".join(data[-200:].split()))
    return int(found[1]) if found else None


def _repaired(data: bytes) -> Any:
    """Decode the almost-JSON of real servers: a lone surrogate from JavaScript, NaN from Python, a stray byte."""
    try:
        loose = json.loads(data.decode("utf-8-sig", errors="replace"), parse_constant=lambda _: None)
        return decode(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError, ProtocolError):
        return None
