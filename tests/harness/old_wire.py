"""A bare client of the revisions that have a handshake."""

import itertools

from .wire import ASKABLE, Wire

_ids = itertools.count(1)


class OldWire(Wire):
    def build(self, method, params, meta=None):
        params = params | ({"_meta": meta} if meta else {})
        return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}, {}

    def at(self, url, token=None):
        """The same session, sent to another replica or with another token."""
        other = OldWire(url)
        other.headers = self.headers | ({"Authorization": f"Bearer {token}"} if token else {})
        return other

    async def respond(self, question, result):
        return await self.send({"jsonrpc": "2.0", "id": question["id"], "result": result})


async def initialized(url, revision="2025-11-25", token=None, capabilities=ASKABLE):
    wire = OldWire(url, token)
    about = {"name": "old", "version": "1"}
    wire.greeting = await wire.request(
        "initialize", protocolVersion=revision, capabilities=capabilities, clientInfo=about
    )
    wire.headers["Mcp-Session-Id"] = wire.greeting.headers["Mcp-Session-Id"]
    if revision >= "2025-06-18":
        wire.headers["MCP-Protocol-Version"] = revision
    return wire
