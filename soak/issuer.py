"""The wallet's issuer. Each refresh token works once, and a second use revokes its whole grant."""

import asyncio
import secrets
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import BasicAuth, web
from yarl import URL

LIFETIME = 2  # of an access token. The shop refreshes it when half of that is left
SIGNED_IN_AS = "Signed-In-As"  # a browser's header, in place of a session here

_ANSWER_SECONDS = 0.2
_LONGEST_AIM = 5


@dataclass
class Grant:
    user: str
    revoked: bool = False


class Issuer:
    """Its ledger has each token request: its `outcome`, what it `spent`, the token that it got, and the `sender`."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._grants = {}  # by code or refresh token
        self._spent = set()
        self._refreshing = threading.Event()
        self._sender = None

    @asynccontextmanager
    async def listening(self, port):
        app = web.Application()
        app.add_routes([web.get("/authorize", self._authorize), web.post("/token", self._token)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield self
        finally:
            await runner.cleanup()

    def next_refresh(self):
        """Block until one is about to be answered, and give the id of its process. None if there is none soon."""
        self._refreshing.clear()
        return self._sender if self._refreshing.wait(_LONGEST_AIM) else None

    async def _authorize(self, request):
        self._grants[code := secrets.token_hex()] = Grant(request.headers[SIGNED_IN_AS])
        raise web.HTTPFound(URL(request.query["redirect_uri"]).with_query(code=code, state=request.query["state"]))

    async def _token(self, request):
        form = await request.post()
        sender = int(form.get("client_secret") or BasicAuth.decode(request.headers["Authorization"]).password)
        spent = form.get("code") or form["refresh_token"]
        grant = self._grants[spent]
        facts = {"user": grant.user, "spent": spent, "sender": sender}
        if grant.revoked or spent in self._spent:
            self._ledger.write(outcome="refused" if grant.revoked else "revoked", **facts)
            grant.revoked = True
            return web.json_response({"error": "invalid_grant"}, status=400)
        self._spent.add(spent)
        token, refresh = secrets.token_hex(), secrets.token_hex()
        self._grants[refresh] = grant
        outcome = "granted" if "code" in form else "refreshed"
        self._ledger.write(outcome=outcome, token=token, expires=time.monotonic() + LIFETIME, **facts)
        if outcome == "refreshed":
            self._sender = sender
            self._refreshing.set()
        await asyncio.sleep(_ANSWER_SECONDS)
        reply = {"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME, "refresh_token": refresh}
        return web.json_response(reply)
