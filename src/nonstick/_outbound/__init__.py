"""Requests that go out. Whatever a server speaks, it is seen from here as a 2026-07-28 handler."""
