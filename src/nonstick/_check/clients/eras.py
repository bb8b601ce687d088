"""Clients for 2026-07-28 and for the 2025 revisions. The caller picks each request's replica, so runs repeat."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from yarl import URL

from ..._outbound.link import member
from ..._protocol.headers import Mirror, find_mirrors
from ..._protocol.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, OLD_REVISIONS, REVISION, VERSION_KEY, Json
from ..._protocol.methods import ROUND_PARAMS
from ..._protocol.mirroring import mirrored
from ..context import CheckContext, Failed, Finding
from ..deployment.replicas import Replica
from .exchange import CheckExchange

ROUNDS = 40

_PAUSE = 0.5
_INFO = {"name": "nonstick-check", "version": "1"}
_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}}
_ids = itertools.count(1)

Answer = Callable[[Json], Json]
Headers = Mapping[str, str | None]


class Message(NamedTuple):
    """A request without its id, so that it can be sent again."""

    method: str
    params: Json
    headers: Mapping[str, str | None] = {}

    def adding(self, **params: object) -> "Message":
        return self._replace(params=self.params | params)

    def with_meta(self, meta: Json) -> "Message":
        return self.adding(_meta=member(self.params, "_meta") | meta)

    async def continuing(self, asked: CheckExchange, answer: Answer) -> "Message":
        """The next round, after an `input_required` result. One with no questions means "come back later"."""
        params = {name: value for name, value in self.params.items() if name not in ROUND_PARAMS}
        if asked.questions:
            params["inputResponses"] = {key: answer(member(asked.questions, key)) for key in asked.questions}
        else:
            await asyncio.sleep(_PAUSE)
        if "requestState" in asked.result:
            params["requestState"] = asked.result["requestState"]
        return self._replace(params=params)


class CheckClient:
    """What the clients of both eras share. `who` is put before the label of each request in the diagram."""

    def __init__(self, ctx: CheckContext, token: str | None, who: str = "") -> None:
        self._ctx = ctx
        self._who = who
        self._headers: dict[str, str | None] = {"Authorization": f"Bearer {token}"} if token else {}

    async def complete(self, message: Message, here: Replica, there: Replica, answer: Answer) -> CheckExchange:
        """Send a request to `here`, and the answers to its questions to `there`."""
        raise NotImplementedError

    def _envelope(self, message: Message, remark: str) -> tuple[str, Json]:
        """A request's label in the diagram, and its JSON-RPC body with a new id."""
        params = message.params
        answers = "+ answer" if "inputResponses" in params else ""
        words = [self._who, message.method, params.get("name") or params.get("uri"), answers, remark and f"({remark})"]
        body = {"jsonrpc": "2.0", "id": next(_ids), "method": message.method, "params": params}
        return " ".join(str(word) for word in words if word), body


class NewClient(CheckClient):
    """A client of 2026-07-28."""

    def send(self, replica: Replica, message: Message, remark: str = "") -> CheckExchange:
        meta = {VERSION_KEY: REVISION, CAPABILITIES_KEY: _CAPABILITIES, CLIENT_INFO_KEY: _INFO}
        label, body = self._envelope(message.adding(_meta=meta | member(message.params, "_meta")), remark)
        return CheckExchange(
            self._ctx, replica, label, body, {**self._headers, **self.mirrors(message), **message.headers}
        )

    def mirrors(self, message: Message) -> dict[str, str]:
        """The Mcp-* headers that mirror parts of this request's body."""
        marked: tuple[Mirror, ...] = ()
        if message.method == "tools/call":
            for tool in self._ctx.deployment.tools:
                if tool.get("name") == message.params["name"]:
                    with suppress(ValueError):
                        marked = find_mirrors(member(tool, "inputSchema"))
        return mirrored(message.method, message.params, marked)

    async def complete(self, message: Message, here: Replica, there: Replica, answer: Answer) -> CheckExchange:
        for replica in itertools.islice(itertools.cycle((here, there)), ROUNDS):
            if not (exchange := await self.send(replica, message)).needs_input:
                return exchange
            message = await message.continuing(exchange, answer)
        raise too_many_rounds(exchange)


def too_many_rounds(last: CheckExchange) -> Failed:
    return Failed(f"After {ROUNDS} rounds the server was still asking: {last.quoted}.")


class OldClient(CheckClient):
    """A client of the 2025 revisions. Like real ones, it does not start a new session after a 404."""

    revision = OLD_REVISIONS[0]

    def send(
        self, replica: Replica, message: Message, on_message: Callable[[Json], None] | None = None
    ) -> CheckExchange:
        label, body = self._envelope(message, "")
        return CheckExchange(
            self._ctx, replica, label, body, {**self._headers, **message.headers}, on_message=on_message
        )

    async def initialize(
        self, replica: Replica, revision: str = OLD_REVISIONS[0], headers: Headers | None = None
    ) -> CheckExchange:
        capabilities = _CAPABILITIES if revision == OLD_REVISIONS[0] else {"elicitation": {}}
        params = {"protocolVersion": revision, "capabilities": capabilities, "clientInfo": _INFO}
        exchange = await self.send(replica, Message("initialize", params, headers or {}))
        if exchange.ok:
            self.revision = self._headers["MCP-Protocol-Version"] = str(exchange.result.get("protocolVersion"))
            if session := exchange.headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session
                self._ctx.cleanup.push_async_callback(self._end_session, replica)
        return exchange

    async def connect(self, here: Replica, there: Replica) -> None:
        if not (opened := await self.initialize(here)).ok:
            raise Failed(f"{here.name} refused to initialize: {opened.quoted}.")
        ready = await self._post(there, "notifications/initialized", {"method": "notifications/initialized"})
        if not 200 <= ready.status < 300:
            raise Failed(f"A session from {here.name} is refused by {there.name}: {ready.quoted}.")

    def stream(
        self, replica: Replica, on_message: Callable[[Json], None] | None = None, url: URL | None = None
    ) -> CheckExchange:
        headers = self._headers | {"Accept": "text/event-stream", "Content-Type": None}
        label = f"GET {(url or replica.url).path}"
        return CheckExchange(self._ctx, replica, label, None, headers, verb="GET", url=url, on_message=on_message)

    async def complete(self, message: Message, here: Replica, there: Replica, answer: Answer) -> CheckExchange:
        asked: list[Json] = []
        call = self.send(here, message, asked.append)
        deadline = self._ctx.seconds + self._ctx.deployment.timeout
        standing = None
        open_stream_at = self._ctx.seconds + 1
        try:
            while not call.ended and self._ctx.seconds < deadline:
                await call.wait(0.02)
                while asked and not call.ended:
                    if "id" in (question := asked.pop(0)):
                        await self._answer(question, here, there, answer)
                        open_stream_at = deadline
                # Some servers put their questions on the standing stream instead of the call's own.
                if standing is None and self._ctx.seconds > open_stream_at:
                    standing = self.stream(there, asked.append)
        except Finding:
            await call.close()
            raise
        finally:
            if standing:
                await standing.close()
        if not call.ended:
            raise Failed(f"{here.name} did not finish the call within {self._ctx.deployment.timeout:g} s.")
        return await call

    async def _answer(self, question: Json, here: Replica, there: Replica, answer: Answer) -> None:
        result = {} if question["method"] == "ping" else answer(question)
        taken = await self._post(there, "answer", {"id": question["id"], "result": result})
        if not 200 <= taken.status < 300:
            raise Failed(f"{there.name} refused the answer to a question from {here.name}: {taken.quoted}.")

    def _post(self, replica: Replica, label: str, body: Json) -> CheckExchange:
        return CheckExchange(self._ctx, replica, label, {"jsonrpc": "2.0"} | body, self._headers)

    async def _end_session(self, replica: Replica) -> None:
        """Delete the session. This uses a context of its own, to stay out of the diagram."""
        unreported = CheckContext(self._ctx.deployment)
        async with unreported.cleanup:
            await CheckExchange(unreported, replica, "DELETE", None, self._headers, verb="DELETE").wait(2)


def owner_client(ctx: CheckContext) -> NewClient:
    """A 2026-07-28 client with the owner's token."""
    return NewClient(ctx, ctx.deployment.owner)


def old_client(ctx: CheckContext) -> OldClient:
    """A 2025 client with the owner's token, not yet initialized."""
    return OldClient(ctx, ctx.deployment.owner)


async def connected_old_client(ctx: CheckContext, here: Replica, there: Replica) -> OldClient:
    """An old client that sent `initialize` to `here`, and `notifications/initialized` to `there`."""
    client = old_client(ctx)
    await client.connect(here, there)
    return client


async def newest_client(ctx: CheckContext, replica: Replica) -> NewClient | OldClient:
    """The owner's client of the newest era that every replica speaks, ready to send requests."""
    return owner_client(ctx) if "new" in ctx.deployment.eras else await connected_old_client(ctx, replica, replica)
