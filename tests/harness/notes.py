"""A small guarded server on a real socket, in a thread, so that a test can choose its auth and read its log."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from nonstick import Context, Server

AUDIENCE = "https://notes.example/mcp"


def notes(auth, **options):
    server = Server("notes", auth=auth, **options)

    @server.tool
    async def whoami(ctx: Context) -> str:
        return " ".join([ctx.caller.subject, *sorted(ctx.caller.scopes)])

    @server.tool(scopes=["write", "delete"])
    async def erase() -> str:
        return "erased"

    @server.tool(visible=lambda caller: caller.claims.get("role") == "admin")
    async def audit() -> str:
        return "audited"

    @server.tool
    async def publish(ctx: Context) -> str:
        return "published" if await ctx.confirm("Publish?") else "kept"

    @server.resource("notes://diary", scopes="diary")
    async def diary() -> str:
        return "Dear diary"

    @server.prompt(scopes="diary")
    async def reflect() -> str:
        return "Reflect."

    return server


@contextmanager
def serving(build):
    """Serves the app that `build` makes for an origin, and gives that origin."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(build(origin), log_config=None, access_log=False, loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield origin
        finally:
            server.should_exit = True
            thread.join(60)
