"""One HTTP exchange with one replica, on a connection of its own. Nothing here retries or follows a redirect."""

import asyncio
import os
from collections.abc import Callable, Generator, Mapping
from typing import Any, Self

import aiohttp
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..._outbound.link import member, parse
from ..._outbound.listing import objects
from ..._outbound.web import JSON_OR_EVENTS
from ..._protocol.envelope import decode, encode
from ..._protocol.errors import ProtocolError
from ..._protocol.messages import Json
from ..._protocol.sse import Parser
from ..deployment.replicas import Replica
from ..reports.results import CLIENT, Kind
from ..scene import NotRun, Scene

_REPLY_BYTES = 2**25
_DRAWN_NOTICES = 20


class CheckExchange:
    """It starts at once. Awaiting it gives it back, ended: with a reply, or `lost` saying why there is none."""

    def __init__(
        self,
        scene: Scene,
        replica: Replica,
        label: str,
        body: Json | None,
        headers: Mapping[str, str | None],
        *,
        verb: str = "POST",
        url: URL | None = None,
        heard: Callable[[Json], None] | None = None,
    ) -> None:
        self.replica = replica
        self.status = 0
        self.headers: MultiMapping[str] = CIMultiDict()
        self.body = b""
        self.reply: Json = {}
        self.notices: list[Json] = []
        self.event_names: set[str] = set()
        self.lost = ""
        self._scene = scene
        self._heard = heard
        self._wants_reply = body is not None and "method" in body and "id" in body
        merged: CIMultiDict[str | None] = CIMultiDict(JSON_OR_EVENTS)
        merged.update(scene.deployment.headers)
        merged.update(headers)
        sent = {name: value for name, value in merged.items() if value is not None}
        scene.draw("request", CLIENT, replica.name, label, {"headers": _shown(sent), "body": body})
        self._task = asyncio.create_task(self._run(verb, url or replica.url, body, sent))
        scene.cleanup.push_async_callback(self.close)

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
    def asks(self) -> bool:
        return self.result.get("resultType") == "input_required"

    @property
    def questions(self) -> Json:
        return member(self.result, "inputRequests")

    @property
    def ok(self) -> bool:
        return "result" in self.reply and not self.asks and self.result.get("isError") is not True

    @property
    def text(self) -> str:
        return text_of(self.result)

    @property
    def summary(self) -> str:
        if self.lost:
            return self.lost
        if self.error:
            status = "" if self.status == 200 else f"HTTP {self.status}, "
            return f"{status}error {self.error.get('code')}: {self.error.get('message')}"
        if "result" not in self.reply:
            said = self.body.decode(errors="replace").strip()
            return f"HTTP {self.status}" + (f": {said}" if self.status >= 300 and said[:1] not in "<" else "")
        if self.asks:
            return f"question: {'; '.join(map(_describe, self.questions.values()))}" if self.questions else "not yet"
        return ("tool error: " if self.result.get("isError") else "") + (self.text or _outline(self.result))

    @property
    def said(self) -> str:
        """The outcome, short enough for a sentence."""
        return f"“{self._scene.deployment.scrub.line(self.summary, 200).removesuffix('.')}”"

    async def pause(self, seconds: float) -> None:
        await asyncio.wait([self._task], timeout=seconds)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def cut(self) -> None:
        await self.close()
        self._scene.draw("break", CLIENT, self.replica.name, "connection cut")

    async def _finish(self) -> Self:
        await self.pause(self._scene.deployment.timeout)
        if not self.ended:
            await self.close()
            self._lose(f"no reply within {self._scene.deployment.timeout:g} s")
        elif not self._task.cancelled():
            self._task.result()
        if self.status == 429:
            raise NotRun(f"{self.replica.name} limits the rate: {self.said}.", "Raise the limit for this run.")
        return self

    async def _run(self, verb: str, url: URL, body: Json | None, headers: dict[str, str]) -> None:
        data = None if body is None else encode(body)
        http = self._scene.deployment.http
        try:
            async with http.request(verb, url, data=data, headers=headers, allow_redirects=False) as response:
                self.status, self.headers = response.status, response.headers
                await self._read(response)
        except aiohttp.ClientConnectorError as error:
            plain = (error.errno or 0) > 0 and not isinstance(error, aiohttp.ClientSSLError)
            return self._lose(f"cannot connect: {os.strerror(error.errno or 0) if plain else error.os_error}")
        except (aiohttp.ClientError, OSError) as error:
            return self._lose(f"connection lost ({type(error).__name__})")
        except ValueError as error:
            return self._lose(str(error) or "an event is too large")
        if self._wants_reply and self.status == 200 and not self.reply:
            return self._lose("HTTP 200 with no JSON-RPC reply")
        kind: Kind = "refusal" if self.status >= 300 or self.error or self.result.get("isError") else "reply"
        detail = {"status": self.status, "headers": _shown(self.headers), "body": self.reply or self.document}
        return self._scene.draw(kind, self.replica.name, CLIENT, self.summary, detail)

    @property
    def document(self) -> Json:
        """The body, where it is a JSON object but not JSON-RPC."""
        try:
            return member({"body": decode(self.body)}, "body")
        except ProtocolError:
            return {}

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        parser = Parser(_REPLY_BYTES) if response.content_type == "text/event-stream" else None
        body, size = bytearray(), 0
        while not self.reply and (chunk := await response.content.readany()):
            if (size := size + len(chunk)) > _REPLY_BYTES:
                raise ValueError("the reply is over 32 MiB")
            if parser is None:
                body += chunk
                continue
            for event in parser.feed(chunk):
                self.event_names.add(event.name)
                self._take(parse(event.data))
        self.body = bytes(body)
        self._take(parse(self.body) if body else None)

    def _take(self, message: Json | None) -> None:
        if message is None:
            return
        if "method" not in message:
            self.reply = message if "result" in message or member(message, "error") else {}
            return
        self.notices.append(message)
        if len(self.notices) <= _DRAWN_NOTICES:
            label = f"question: {_describe(message)}" if "id" in message else message["method"]
            self._scene.draw("notice", self.replica.name, CLIENT, label, message)
        if self._heard:
            self._heard(message)

    def _lose(self, why: str) -> None:
        self.lost = why
        self._scene.draw("break", self.replica.name, CLIENT, why)


def text_of(result: Json) -> str:
    blocks = objects(result, "content") or objects(result, "contents")
    return "\n".join(str(block["text"]) for block in blocks if "text" in block)


def _shown(headers: Mapping[str, str]) -> dict[str, str]:
    wanted = ("mcp-", "origin", "www-authenticate", "location")
    return {name.lower(): value for name, value in headers.items() if name.lower().startswith(wanted)}


def _describe(question: object) -> str:
    asked = question if isinstance(question, dict) else {}
    return str(member(asked, "params").get("message") or asked.get("method"))


def _outline(result: Json) -> str:
    if "taskId" in result:
        return f"task: {result.get('status')}"
    if version := result.get("protocolVersion") or result.get("supportedVersions"):
        return f"speaks {', '.join(map(str, version)) if isinstance(version, list) else version}"
    return ", ".join(f"{name}: {len(items)}" for name, items in result.items() if isinstance(items, list)) or "result"
