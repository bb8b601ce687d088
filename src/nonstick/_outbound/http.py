"""Streamable HTTP, with the sessions, standing stream and resumption that it had before 2026-07-28."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from .._protocol.envelope import encode
from .._protocol.errors import CONNECTION_LOST, ERROR_KEY, INVALID_REQUEST, METHOD_NOT_FOUND, quoted
from .._protocol.messages import Json
from .._protocol.sse import Parser
from .errors import ConnectionLost, Forgotten, InvalidReply, StatusError, TransportError
from .http_client import EVENTS, JSON_OR_EVENTS, Address, HttpClient
from .http_response import HttpResponse
from .http_sse import SseLink
from .link import (
    FAILURES,
    LONGEST_PAUSE,
    Extra,
    Link,
    OnStream,
    Receive,
    is_error,
    member,
    own_id,
    parse,
    parse_all,
    reply_id,
)

_RESUMPTIONS = 3
# How long a stream may stay silent after an error without the request's id, before that error ends the request.
_ORPHAN_SILENCE = 2
# How the SDKs and their examples word the refusal of a session.
_ABOUT_OUR_SESSION = re.compile(
    r"^(bad request: |not found: )?((no|valid|invalid|unknown|missing|expired|or|mcp) )*session\b"
    r"|mcp-session-id|protocol version",
    re.IGNORECASE,
)


class Endpoint(Address):
    """A server at a URL, as a `Target`."""

    async def link(self, unrelated: Receive, limit: int) -> Link:
        return HttpLink(self, unrelated, limit)


class HttpLink(Link):
    """A link over Streamable HTTP: a POST for each message, answered by JSON or by an event stream."""

    http = True

    def __init__(
        self,
        address: Address,
        unrelated: Receive,
        limit: int,
        make_client: Callable[[Address, Link], HttpClient] = HttpClient,
    ) -> None:
        super().__init__(address.name, unrelated, limit, address.redactor)
        self.session: str | None = None
        self.address = address
        self.http_client = make_client(address, self)
        # The extra headers of the latest request, reused for the GET and DELETE that the link sends by itself.
        self._extra: Extra = {}
        self._watching: asyncio.Future[bool] | None = None
        # The requests whose reply may come on the standing stream. None says that the stream broke.
        self._awaited: dict[int | None, asyncio.Future[Json | None]] = {}

    async def request(self, message: Json, receive: Receive, headers: Extra, on_stream: OnStream | None = None) -> Json:
        id = message["id"]
        watched = self._watching is not None and (not self._watching.done() or self._watching.result())
        if watched:
            self._awaited[id] = asyncio.get_running_loop().create_future()
        try:
            if message["method"] == "initialize":
                response = await self._initialize(message, headers)
            else:
                response = await self._post(message, headers)
            if response.status == 202 and watched:  # Ruby's SDK does this whenever that stream is open
                response.release()
                if (reply := await self._awaited[id]) is None:
                    raise ConnectionLost(self.name, "the stream ended before the reply.")
                return self.outcome(reply)
            if response.content_type == "text/event-stream":
                if on_stream is not None:
                    on_stream.opened()
                return self.outcome(await self._follow(response, id, receive, headers))
        except asyncio.CancelledError:
            if self.old_revision:
                self.cancel(message, headers)
            raise
        finally:
            self._awaited.pop(id, None)
        return self.outcome(self._reply_in(response, await self.http_client.read(response), id))

    def _reply_in(self, response: HttpResponse, body: bytes, id: int) -> Json:
        messages = parse_all(body)
        for message in messages:
            if _is_reply(message, id) or (len(messages) == 1 and _is_orphan(message)):
                return message
        if not messages and reply_id(body) is not None:
            raise self.unreadable()
        found = f"HTTP {response.status}, {quoted(response.content_type)}"
        raise InvalidReply(self.name, f"the reply ({found}) is not a JSON-RPC response. Is this an MCP endpoint?")

    async def send(self, message: Json, headers: Extra) -> None:
        (await self._post(message, headers)).release()

    async def watch(self, headers: Extra, interrupted: Callable[[], None]) -> bool:
        if self._watching is None:
            self._watching = asyncio.get_running_loop().create_future()
            self.spawn(self._watch(self._watching, interrupted))
        # Some servers hold back the response's head until they have an event.
        await asyncio.wait([self._watching], timeout=1)
        return not self._watching.done() or self._watching.result()

    async def fallback(self, headers: Extra) -> Link:
        return await SseLink.open(self.address, self.unrelated, self.limit, headers)

    async def close(self) -> None:
        forgotten = self.ended.is_set()
        self._give_up_awaited()
        try:
            await super().close()
            if self.session and not forgotten:
                with suppress(*FAILURES, TimeoutError):
                    async with asyncio.timeout(2):
                        (
                            await self.http_client.open("DELETE", self.address.url, self._headers({}, self._extra))
                        ).release()
        finally:
            await self.http_client.close()

    def _headers(self, standard: Extra, extra: Extra) -> Extra:
        headers = {**extra, **standard}
        if self.old_revision:
            self._extra = extra
            headers["MCP-Protocol-Version"] = self.old_revision
        if self.session:
            headers["Mcp-Session-Id"] = self.session
        return headers

    async def _post(self, message: Json, headers: Extra) -> HttpResponse:
        sent = self._headers(JSON_OR_EVENTS, headers)
        response = await self.http_client.open("POST", self.address.url, sent, encode(message))
        if response.status >= 400:
            raise await self._failure(response, message.get("id"))
        return response

    async def _initialize(self, message: Json, headers: Extra) -> HttpResponse:
        self.session = None
        response = await self.http_client.open_session("POST", self._headers(JSON_OR_EVENTS, headers), encode(message))
        if response.status >= 400:
            raise await self._failure(response, message["id"])
        self.session = response.headers.get("Mcp-Session-Id")
        return response

    async def _failure(self, response: HttpResponse, id: object) -> Exception:
        """The exception for a response with an error status."""
        body = await self.http_client.read(response)
        status = response.status
        reply = parse(body) or {}
        code = reply["error"]["code"] if is_error(reply) else None
        names_request = id is not None and own_id(reply.get("id")) == id
        if self._session_is_unknown(status, code, body, names_request=names_request):
            # An error with the request's id may be a tool's own, after an effect, so that request is not sent again.
            if code is None or not names_request or _ABOUT_OUR_SESSION.search(str(reply["error"].get("message"))[:200]):
                return self.http_client.refusal(response, body, Forgotten)
            self.ended.set()
        if code is None or (status >= 500 and not names_request and reply.get("id") is not None):
            return self.http_client.refusal(response, body)
        return self.http_client.remote_error(response, reply)

    def _session_is_unknown(self, status: int, code: int | None, body: bytes, *, names_request: bool) -> bool:
        """Whether an error response says that the server does not know our session or its revision."""
        if status == 404:
            return bool(self.session) and code != METHOD_NOT_FOUND
        # The specification says 404, but servers built from the SDKs' examples say 400 and some words.
        if status != 400 or code not in (None, INVALID_REQUEST, -32000, -32001):
            return False
        # A new server also sends a tool's own errors as 400, but those carry the request's id.
        if names_request and not self.old_revision:
            return False
        return any(words in body.lower() for words in (b"session", b"protocol version"))

    async def _follow(self, response: HttpResponse, id: object, receive: Receive, headers: Extra) -> Json:
        """Read an event stream up to the reply, and resume it if it ends early."""
        parser = Parser(self.limit)
        reply = await self._read(response, parser, id, receive)
        while reply is None:
            parser = Parser(self.limit, parser.last_id, parser.retry)
            reply = await self._read(await self._resume(parser, headers), parser, id, receive)
            if reply and _reports_lost_reply(reply):
                raise ConnectionLost(self.name, "the stream ended before the reply.")
        return reply

    async def _read(self, response: HttpResponse, parser: Parser, id: object, receive: Receive) -> Json | None:
        """Read one stream. An error without the request's id counts only if no reply follows, and none can."""
        reply = orphan = cut = None
        try:
            async with aclosing(self._messages(response, parser, id)) as messages:
                async for message in messages:
                    if cut:
                        cut.cancel()
                    if "method" in message:
                        await receive(message)
                    elif _is_reply(message, id):
                        reply = message
                        return reply
                    elif _is_orphan(message):
                        orphan, cut = message, asyncio.get_running_loop().call_later(_ORPHAN_SILENCE, response.release)
            closed_for_polling = self.old_revision and parser.last_id and response.is_eof()
            if orphan and not closed_for_polling:
                raise self.unattributed(orphan)
            return None
        finally:
            if reply is None or response.is_eof():
                response.release()
            else:
                self.release_soon(response)

    async def _messages(self, response: HttpResponse, parser: Parser, id: object) -> AsyncGenerator[Json, None]:
        async with aclosing(self.http_client.events(response, parser)) as events:
            async for event in events:
                if event.name != "message":
                    continue
                messages = parse_all(event.data)
                if not messages and id is not None and reply_id(event.data) == id:
                    raise self.unreadable()
                for message in messages:
                    yield message

    def release_soon(self, response: HttpResponse) -> None:
        """Release the response at its end, or in a second.

        A stream's last bytes trail the reply, and a connection that is released before them cannot be used again.
        """
        response.on_eof(asyncio.get_running_loop().call_later(1, response.release).cancel)

    async def _resume(self, parser: Parser, headers: Extra) -> HttpResponse:
        resumable = self.old_revision and parser.last_id
        for _ in range(_RESUMPTIONS if resumable else 0):
            await asyncio.sleep(_retry_delay(parser))
            try:
                return await self._get(parser, headers)
            except FAILURES as error:
                # Whatever refused this GET, the call itself was sent.
                if not (isinstance(error, TransportError) and error.transient):
                    break
        raise ConnectionLost(self.name, "the stream ended before the reply.")

    async def _get(self, parser: Parser, headers: Extra) -> HttpResponse:
        resume = {"Last-Event-ID": parser.last_id} if parser.last_id and parser.last_id.isprintable() else {}
        response = await self.http_client.open("GET", self.address.url, self._headers(EVENTS | resume, headers))
        if response.status == 200 and response.content_type == "text/event-stream":
            return response
        failure = await self._failure(response, None)
        raise failure if isinstance(failure, StatusError) else self.http_client.refusal(response, b"")

    async def _watch(self, offered: asyncio.Future[bool], interrupted: Callable[[], None]) -> None:
        """Keep an old server's GET stream open. `offered` learns whether it has one."""
        parser = Parser(self.limit)
        failures = 0
        refused = False
        while True:
            try:
                response = await self._get(parser, self._extra)
                if not offered.done():
                    offered.set_result(True)
                elif refused or not parser.last_id:
                    interrupted()
                refused = False
                useful = await self._read_standing(response, parser)
                failures = 0 if useful else min(failures + 1, 5)
                if not parser.last_id:
                    self._give_up_awaited()
            except FAILURES as error:
                refused = True
                self._give_up_awaited()
                if not offered.done() and not (isinstance(error, TransportError) and error.transient):
                    offered.set_result(False)
                    return
                if isinstance(error, Forgotten):
                    self.ended.set()
                    return
                failures = min(failures + 1, 5)
            parser = Parser(self.limit, parser.last_id, parser.retry)
            await asyncio.sleep(min(_retry_delay(parser) * 2**failures, LONGEST_PAUSE))

    async def _read_standing(self, response: HttpResponse, parser: Parser) -> bool:
        """Read the standing stream to its end. False if it ended at once, with nothing on it."""
        began, carried = time.monotonic(), False
        try:
            async with aclosing(self._messages(response, parser, None)) as messages:
                async for message in messages:
                    carried = True
                    if "method" in message:
                        await self.unrelated(message)
                    elif (awaited := self._awaited.get(own_id(message.get("id")))) and not awaited.done():
                        awaited.set_result(message)
        finally:
            response.release()
        return carried or time.monotonic() - began > 1

    def _give_up_awaited(self) -> None:
        for awaited in self._awaited.values():
            if not awaited.done():
                awaited.set_result(None)


def _retry_delay(parser: Parser) -> float:
    return 0.5 if parser.retry is None else max(parser.retry, 0.05)


def _reports_lost_reply(reply: Json) -> bool:
    """Whether this is how a Nonstick server answers a resumption: it keeps no replies to send again."""
    details = member(member(reply, "result"), "_meta") or member(member(reply, "error"), "data")
    return details.get(ERROR_KEY) == CONNECTION_LOST


def _is_reply(message: Json, id: object) -> bool:
    return "method" not in message and own_id(message.get("id")) == id


def _is_orphan(message: Json) -> bool:
    """Whether this is an error with no id, or with one that the server made up."""
    return "method" not in message and is_error(message) and own_id(message.get("id")) is None
