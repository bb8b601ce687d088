"""The trip through a browser, which ends at a loopback port (RFC 8252)."""

import asyncio
import inspect
import secrets
import socket
import sys
import threading
from collections.abc import Callable
from urllib.parse import urlencode, urlsplit

from .credentials import AuthError

Browser = Callable[[str], object]

_PATH = "/callback"


class CrossLoopLock:
    """A lock that several event loops may share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        while not self._lock.acquire(blocking=False):
            await asyncio.sleep(0.05)

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


def system_browser(url: str) -> None:
    import webbrowser

    print(f"Sign in with your browser. If none opens, visit:\n{url}", file=sys.stderr, flush=True)
    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise AuthError(f"the browser cannot return to port {port}: {error.strerror}") from None


def redirect_uri(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}{_PATH}"


async def visit(
    browser: Browser, endpoint: str, query: dict[str, str], listener: socket.socket, timeout: float
) -> dict[str, str]:
    """Send the user to `endpoint`, and give the parameters that they come back with. Other visitors are ignored."""
    from aiohttp import web

    state = secrets.token_urlsafe()
    returned: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def receive(request: web.BaseRequest) -> web.Response:
        claimed = request.query.get("state", "").encode(errors="replace")
        if request.path != _PATH or not secrets.compare_digest(claimed, state.encode()) or returned.done():
            return web.Response(status=400, text="This is not the sign-in that is being waited for.")
        returned.set_result(dict(request.query))
        return web.Response(text="You can close this tab and return to the application.")

    parts = urlsplit(endpoint)
    added = urlencode({name: value for name, value in query.items() if value} | {"state": state})
    url = parts._replace(query=f"{parts.query}&{added}".lstrip("&"), fragment="").geturl()
    runner = web.ServerRunner(web.Server(receive, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        async with asyncio.timeout(timeout):
            if inspect.isawaitable(opening := await asyncio.to_thread(browser, url)):
                await opening
            return await returned
    except TimeoutError:
        raise AuthError(f"nobody finished signing in within {timeout:g} seconds") from None
    finally:
        await runner.cleanup()
