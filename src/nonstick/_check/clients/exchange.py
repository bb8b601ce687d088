"""One HTTP exchange with one replica, on a connection of its own. Nothing here retries or follows a redirect."""

import asyncio
import os
from collections.abc import Callable, Generator, Mapping
from typing import Any, Self

import aiohttp
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..._outbound.http_client import JSON_OR_EVENTS
from ..._outbound.link import member, parse
from ..._outbound.listing import objects
from ..._protocol.envelope import decode, encode
from ..._protocol.errors import ProtocolError
from ..._protocol.messages import Json
from ..._protocol.sse import Parser
from ..context import CheckContext, NotRun
from ..deployment.replicas import Replica
from ..reports.results import CLIENT, Kind

_REPLY_BYTES = 2**25
_DRAWN_NOTICES = 20


class CheckExchange:
    """One HTTP request and its response. The request is sent as soon as this is made.

    Awaiting it waits for the end and returns the exchange itself. It then has a `reply`, or `lost` says why none came.
    `received` has the notifications and requests that came before the reply; each also goes to `on_message`.
    A header whose value is None is not sent.
    """

    def __init__(
        self,
        ctx: CheckContext,
        replica: Replica,
        label: str,
        body: Json | None,
        headers: Mapping[str, str | None],
        *,
        verb: str = "POST",
        url: URL | None = None,
        on_message: Callable[[Json], None] | None = None,
    ) -> None:
        self.replica = replica
        self.status = 0
        self.headers: MultiMapping[str] = CIMultiDict()
        self.body = b""
        self.reply: Json = {}
        self.received: list[Json] = []
        self.event_names: set[str] = set()
        self.lost = ""
        self._ctx = ctx
        self._on_message = on_message
        self._wants_reply = body is not None and "method" in body and "id" in body
        merged: CIMultiDict[str | None] = CIMultiDict(JSON_OR_EVENTS)
        merged.update(ctx.deployment.headers)
        merged.update(headers)
        sent = {name: value for name, value in merged.items() if value is not None}
        ctx.add_event("request", CLIENT, replica.name, label, {"headers": _reported_headers(sent), "body": body})
        self._task = asyncio.create_task(self._run(verb, url or replica.url, body, sent))
        ctx.cleanup.push_async_callback(self.close)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._finish().__await__()

    @property
    def ended(self) -> bool:
        return self._task.done()

    @property
    def result(self) -> Json:
        return member(self.reply, "result")

    @property
    def error(self) -> Json:
        return member(self.reply, "error")

    @property
    def needs_input(self) -> bool:
        return self.result.get("resultType") == "input_required"

    @property
    def questions(self) -> Json:
        return member(self.result, "inputRequests")

    @property
    def ok(self) -> bool:
        return "result" in self.reply and not self.needs_input and self.result.get("isError") is not True

    @property
    def text(self) -> str:
        return text_of(self.result)

    @property
    def summary(self) -> str:
        """The outcome in words."""
        if self.lost:
            return self.lost
        if self.error:
            status = "" if self.status == 200 else f"HTTP {self.status}, "
            return f"{status}error {self.error.get('code')}: {self.error.get('message')}"
        if "result" not in self.reply:
            body = self.body.decode(errors="replace").strip()
            if self.status >= 300 and body and not body.startswith("<"):  # an HTML error page is not worth quoting
                return f"HTTP {self.status}: {body}"
            return f"HTTP {self.status}"
        if self.needs_input:
            return f"question: {'; '.join(map(_describe, self.questions.values()))}" if self.questions else "not yet"
        prefix = "tool error: " if self.result.get("isError") else ""
        return prefix + (self.text or _outline(self.result))

    @property
    def quoted(self) -> str:
        """The summary in quotation marks, without secrets, and short enough to go into a sentence."""
        return f"“{self._ctx.deployment.scrub.line(self.summary, 200).removesuffix('.')}”"

    async def wait(self, seconds: float) -> None:
        """Wait until the exchange ends, or for `seconds`, whichever is sooner."""
        await asyncio.wait([self._task], timeout=seconds)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def cut(self) -> None:
        """Close the connection mid-request, and show that in the diagram."""
        await self.close()
        self._ctx.add_event("break", CLIENT, self.replica.name, "connection cut")

    async def _finish(self) -> Self:
        await self.wait(self._ctx.deployment.timeout)
        if not self.ended:
            await self.close()
            self._record_loss(f"no reply within {self._ctx.deployment.timeout:g} s")
        elif not self._task.cancelled():
            self._task.result()
        if self.status == 429:
            raise NotRun(f"{self.replica.name} limits the rate: {self.quoted}.", "Raise the limit for this run.")
        return self

    async def _run(self, verb: str, url: URL, body: Json | None, headers: dict[str, str]) -> None:
        data = None if body is None else encode(body)
        http = self._ctx.deployment.http
        try:
            async with http.request(verb, url, data=data, headers=headers, allow_redirects=False) as response:
                self.status, self.headers = response.status, response.headers
                await self._read(response)
        except aiohttp.ClientConnectorError as error:
            return self._record_loss(f"cannot connect: {_connect_failure(error)}")
        except (aiohttp.ClientError, OSError) as error:
            return self._record_loss(f"connection lost ({type(error).__name__})")
        except ValueError as error:
            return self._record_loss(str(error) or "an event is too large")
        if self._wants_reply and self.status == 200 and not self.reply:
            return self._record_loss("HTTP 200 with no JSON-RPC reply")
        refused = self.status >= 300 or self.error or self.result.get("isError")
        kind: Kind = "refusal" if refused else "reply"
        detail = {
            "status": self.status,
            "headers": _reported_headers(self.headers),
            "body": self.reply or self.document,
        }
        return self._ctx.add_event(kind, self.replica.name, CLIENT, self.summary, detail)

    @property
    def document(self) -> Json:
        """The body, where it is a JSON object but not JSON-RPC."""
        try:
            return member({"body": decode(self.body)}, "body")
        except ProtocolError:
            return {}

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        parser = Parser(_REPLY_BYTES) if response.content_type == "text/event-stream" else None
        body = bytearray()
        size = 0
        while not self.reply and (chunk := await response.content.readany()):
            if (size := size + len(chunk)) > _REPLY_BYTES:
                raise ValueError("the reply is over 32 MiB")
            if parser is None:
                body += chunk
                continue
            for event in parser.feed(chunk):
                self.event_names.add(event.name)
                self._receive(parse(event.data))
        self.body = bytes(body)
        self._receive(parse(self.body) if body else None)

    def _receive(self, message: Json | None) -> None:
        if message is None:
            return
        if "method" not in message:
            self.reply = message if "result" in message or member(message, "error") else {}
            return
        self.received.append(message)
        if len(self.received) <= _DRAWN_NOTICES:
            label = f"question: {_describe(message)}" if "id" in message else message["method"]
            self._ctx.add_event("notice", self.replica.name, CLIENT, label, message)
        if self._on_message:
            self._on_message(message)

    def _record_loss(self, why: str) -> None:
        self.lost = why
        self._ctx.add_event("break", self.replica.name, CLIENT, why)


def text_of(result: Json) -> str:
    blocks = objects(result, "content") or objects(result, "contents")
    return "\n".join(str(block["text"]) for block in blocks if "text" in block)


def _connect_failure(error: aiohttp.ClientConnectorError) -> str:
    number = error.errno or 0
    if number > 0 and not isinstance(error, aiohttp.ClientSSLError):
        return os.strerror(number)
    return str(error.os_error)


def _reported_headers(headers: Mapping[str, str]) -> dict[str, str]:
    wanted = ("mcp-", "origin", "www-authenticate", "location")
    return {name.lower(): value for name, value in headers.items() if name.lower().startswith(wanted)}


def _describe(question: object) -> str:
    asked = question if isinstance(question, dict) else {}
    return str(member(asked, "params").get("message") or asked.get("method"))


def _outline(result: Json) -> str:
    """A few words about a result that has no text."""
    if "taskId" in result:
        return f"task: {result.get('status')}"
    if version := result.get("protocolVersion") or result.get("supportedVersions"):
        return f"speaks {', '.join(map(str, version)) if isinstance(version, list) else version}"
    return ", ".join(f"{name}: {len(items)}" for name, items in result.items() if isinstance(items, list)) or "result"
