"""Requests that go out to other servers. Whatever revision a server speaks, it appears as a 2026-07-28 handler.

From the top: a `ServerConnection` opens a `ServerSession` by a `Handshake`. The session speaks one revision over a
`Link`, which carries JSON-RPC by HTTP, stdio or memory.
"""
