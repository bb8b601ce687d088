"""A round-robin proxy on loopback, for clients that take one URL. A connection cut on one side is cut on the other."""

import itertools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ..context import Deployment
from .loopback import listening

_HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length", "content-encoding")
_BODY_BYTES = 2**25


def round_robin(
    deployment: Deployment, path: str, on_request: Callable[[bytes], None]
) -> AbstractAsyncContextManager[str]:
    """Serve the proxy, and give its base URL. `on_request` gets the body of each request.

    The proxy adds the owner's credentials, so it serves only `path`, which other local programs must not guess.
    """
    replicas = itertools.cycle(deployment.replicas)
    added = dict(deployment.headers)
    if deployment.owner:
        added["Authorization"] = f"Bearer {deployment.owner}"

    async def forward(request: web.Request) -> web.StreamResponse:
        if request.path != path:
            return web.Response(status=404)
        url = next(replicas).url
        body = await request.read()
        on_request(body)
        headers = CIMultiDict((k, v) for k, v in request.headers.items() if k.lower() not in _HOP_BY_HOP)
        # A Host that names the proxy becomes the replica's. Any other is a test of the server, and passes unchanged.
        if request.host.startswith("127.0.0.1:"):
            del headers["Host"]
            headers.update(added)
            if headers.get("Origin") == f"http://{request.host}":
                headers["Origin"] = str(url.origin())
        else:
            headers.update({name: value for name, value in added.items() if name.lower() != "host"})
        response = web.StreamResponse(status=502)
        try:
            async with deployment.http.request(
                request.method, url, data=body or None, headers=headers, allow_redirects=False
            ) as reply:
                response.set_status(reply.status)
                response.headers.extend((k, v) for k, v in reply.headers.items() if k.lower() not in _HOP_BY_HOP)
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, OSError):
            if response.prepared and request.transport:
                request.transport.abort()
        return response

    return listening(forward, 0, _BODY_BYTES)
