"""An ASGI app on a real socket, in the test's own event loop, so that the test can see the handlers' state."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn

from .processes import eventually
from .wire import Wire


@asynccontextmanager
async def hosted(app, *, path="/mcp", lifespan="on", **options):
    """Gives a `Wire` to the app."""
    host = uvicorn.Server(uvicorn.Config(app, lifespan=lifespan, log_config=None, timeout_graceful_shutdown=2))
    host.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        serving = asyncio.create_task(host.serve([listener]))
        await eventually(lambda: host.started or serving.done())
        try:
            yield Wire(f"http://127.0.0.1:{port}{path}", **options)
        finally:
            host.should_exit = True
            await serving
