"""Asking an app whether it accepts a caller, with a request that passes all its auth and does nothing."""

import re
from dataclasses import dataclass
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from ..._outbound.asgi import AsgiRequests
from ..._outbound.http_client import JSON_OR_EVENTS
from ..._outbound.link import Extra, member, parse
from ..._protocol.envelope import encode
from ..._protocol.errors import METHOD_NOT_FOUND
from ..._protocol.messages import CAPABILITIES_KEY, REVISION, VERSION_KEY, Json
from ..._protocol.mirroring import mirrored
from ..._protocol.sse import Parser
from ..routed import DISCOVER

_META = {VERSION_KEY: REVISION, CAPABILITIES_KEY: {}}
_BODY = encode({"jsonrpc": "2.0", "id": 1, "method": DISCOVER, "params": {"_meta": _META}})
# A new server ignores the session's id. An old one refuses it, where without one it would begin a session.
_HEADERS = {**JSON_OR_EVENTS, **mirrored(DISCOVER, {}, ()), "Mcp-Session-Id": "none"}
_OLD_SERVERS_REFUSAL = re.compile(rb"session not found|session id|protocol version", re.IGNORECASE)
_MOST_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class ProbeReply:
    status: int
    headers: CIMultiDict[str]
    body: bytes
    message: Json  # the JSON-RPC response in the body, or {}
    user: Any  # what Starlette's authentication left in the scope; None if there is no such middleware

    @property
    def accepted(self) -> bool:
        """Whether the request got through to the MCP server. Any other answer may be how some auth says no."""
        if self.status == 200:
            return "result" in self.message or member(self.message, "error").get("code") == METHOD_NOT_FOUND
        return self.status in (400, 404) and _OLD_SERVERS_REFUSAL.search(self.body) is not None

    @property
    def wants_credentials(self) -> bool:
        return self.status in (302, 303, 401, 403) or (bool(self.message) and not self.accepted)


async def probe(requests: AsgiRequests, url: URL, headers: Extra) -> ProbeReply:
    response = await requests.send("POST", url, {**headers, **_HEADERS}, _BODY)
    body = b""
    try:
        while len(body) < _MOST_BYTES and (chunk := await response.read_some()):
            body += chunk
    finally:
        response.release()
    texts = [body]
    if response.content_type == "text/event-stream":
        texts = [event.data for event in Parser(len(body) + 2).feed(body + b"\n\n")]
    replies = [message for text in texts if (message := parse(text)) and "jsonrpc" in message and "id" in message]
    message = replies[-1] if replies else {}
    return ProbeReply(response.status, response.headers, body, message, response.scope.get("user"))
