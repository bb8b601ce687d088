"""The bank's OAuth issuer, in place of the HTTP request to its token endpoint. Its refresh tokens rotate."""

import asyncio
import json
import time
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

from nonstick._auth import provider
from nonstick._auth.reach import Reach
from nonstick._credentials.issuers import Renewing
from nonstick._oauth.grant import Token, TokenEndpoint

TOKEN_URL = "https://bank.example/token"
CLIENT = {"authorize_url": "https://bank.example/authorize", "token_url": TOKEN_URL, "client_id": "shop"}
RENEWING = Renewing(TokenEndpoint("", TOKEN_URL, Reach.ANYWHERE, []), "", None, None)

_FIRST_LIVES = (0, 0, 0.3, 2)  # seconds that a user's first token has left
_LIVES = (1, 2, 5)
_MISHAPS = ["decline", "be down", "time out", "land late", *["lose the reply", "be slow", "upset the replica"] * 2]
_ANSWERS = {200: "a token", 400: "refused", 503: "none"}


def secret_of(caller):
    return f"token of {caller}".replace(" ", "-")


@dataclass
class Grant:
    """All the tokens that come of one visit of a user. A refresh token that is sent twice revokes them."""

    order: object
    caller: str
    number: int
    refresh: str | None = None
    is_revoked: bool = False


class Issuer:
    def __init__(self, world):
        self._world = world
        self._grants = {}  # by access token, and by refresh token

    def grant(self, order, caller):
        """What a user comes back with, who has signed in at the bank."""
        number = order.note("granted", caller=caller)
        order.grants[caller] = number
        life = self._world.random.choice(_FIRST_LIVES)
        issued, now = self._issue(Grant(order, caller, number), life), time.time()
        return Token(issued["access_token"], issued["refresh_token"], now + life / 2, now + life)

    def has_revoked(self, token):
        return token in self._grants and self._grants[token].is_revoked

    def _issue(self, grant, life):
        number = len(self._world.records)
        token, grant.refresh = f"{secret_of(grant.caller)}/{number}", f"refresh/{number}"
        self._grants[token] = self._grants[grant.refresh] = grant
        grant.order.note("issued", token=token, life=life)
        return {"access_token": token, "refresh_token": grant.refresh, "expires_in": life}

    async def refresh(self, replica, token):
        """Gives the status and the body of the answer."""
        world, grant = self._world, self._grants[token]
        order, facts = grant.order, {"replica": replica.name, "caller": grant.caller, "grant": grant.number}
        mishap = world.mishap(order.rates["provider"], _MISHAPS)
        request = order.note("refresh", token=token, mishap=mishap, **facts)

        def decide(mishap):
            if mishap in ("time out", "be down"):
                return 503, {"error": "temporarily_unavailable"}
            if token != grant.refresh and not grant.is_revoked:
                order.note("spent twice", request=request)
            grant.is_revoked |= mishap == "decline" or token != grant.refresh
            if grant.is_revoked:
                return 400, {"error": "invalid_grant"}
            return 200, self._issue(grant, world.random.choice(_LIVES))

        try:
            status, body = await world.provider.exchange(SimpleNamespace(replica=replica, order=order), mishap, decide)
        except TimeoutError:
            order.note("refreshed", request=request, answer="none", **facts)
            raise provider.ProviderError(f"{TOKEN_URL} failed: timed out") from None
        order.note("refreshed", request=request, answer=_ANSWERS[status], **facts)
        return status, body


async def _request(url, form, *_):
    assert url == TOKEN_URL and form["grant_type"] == "refresh_token"
    replica = asyncio.get_running_loop().process
    status, body = await replica.world.issuer.refresh(replica, form["refresh_token"])
    return provider._Answer(status, bytearray(json.dumps(body).encode()), Reach.ANYWHERE, "", "")


def without_http():
    return patch.object(provider, "_request", _request)
