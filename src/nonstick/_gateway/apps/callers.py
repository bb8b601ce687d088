"""Who is calling an app, by a name that stays the same when their token is refreshed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from ..._auth.claims import has_storable_name
from ..._hosting.app import HostingError
from ..._outbound.asgi import QUERY
from ..._protocol.errors import INVALID_REQUEST, ProtocolError
from ..._protocol.messages import ANONYMOUS, Caller, Json
from ..._values.digest import digest

# The issuer of a caller who is known only by credentials that may be replaced. They can own no operation.
UNIDENTIFIED = "nonstick:unidentified"
HOW_TO_IDENTIFY = (
    'Set --caller (in a config, "caller") to claim:NAME for a claim of the token, such as claim:sub or '
    "claim:client_id; to header:NAME for a header that never changes for a user, such as an API key; "
    "or to anyone if all callers are one user."
)

_RULE = re.compile(r"anyone|claim:\S+|header:[\w-]+")
_CREDENTIAL = re.compile(
    r"auth(?!ority)|(api|access|subscription)[-_]?key|^(x-)?key$|token|jwt|secret|password|credential"
    r"|^(x-|remote-).*(user(?!-agent)|email)",  # how a proxy says whom it has signed in
    re.IGNORECASE,
)
_SESSION_COOKIE = re.compile(r"sess|sid$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class CallerRule:
    kind: str  # "anyone", "claim" or "header"; or "" for whoever the app's auth says
    name: str

    @staticmethod
    def parse(text: str | None) -> "CallerRule":
        if text is not None and not _RULE.fullmatch(text):
            raise HostingError(f"{text!r} does not say who is calling. {HOW_TO_IDENTIFY}")
        kind, _, name = (text or "").partition(":")
        return CallerRule(kind, name)

    def identify(self, user: Any, headers: Mapping[str, str], *, guarded: bool) -> Caller:
        """The caller of a request that the app has accepted.

        `user` is what its auth left in the ASGI scope. `guarded` says that it accepts nobody without credentials.
        """
        if self.kind == "anyone":
            return ANONYMOUS
        token = getattr(user, "access_token", None)
        claims = _claims(token)
        if self.kind == "claim" and token is None and guarded:
            claims = _payload(headers.get("authorization", "").rpartition(" ")[2])
        subject = self._subject(user, claims, headers)
        if type(subject) in (str, int) and subject != "":
            expires_at = getattr(token, "expires_at", None)
            scopes = frozenset(getattr(token, "scopes", ()))
            issuer = str(claims.get("iss") or "app")
            caller = Caller(str(subject), issuer=issuer, scopes=scopes, claims=claims, expires_at=expires_at)
            if not has_storable_name(caller):
                message = "The caller's name has a NUL or a lone surrogate in it, which cannot be stored."
                raise ProtocolError(INVALID_REQUEST, message, status=403)
            return caller
        credentials = credentials_in(headers)
        if credentials or guarded or self.kind == "header":
            return Caller(digest(credentials or headers.get("cookie")), issuer=UNIDENTIFIED)
        return ANONYMOUS

    def _subject(self, user: Any, claims: Json, headers: Mapping[str, str]) -> object:
        if self.kind == "header":  # its value may be a secret, and a subject is shown to operators
            value = headers.get(self.name.lower())
            return value and digest(value)
        if self.kind == "claim":
            return claims.get(self.name)
        if hasattr(user, "access_token"):  # its user name is the client's id, which a host's users may all share
            return claims.get("sub")
        if getattr(user, "is_authenticated", False):
            with suppress(NotImplementedError, AttributeError):
                return user.identity
            return getattr(user, "username", None)
        return None


def _claims(token: Any) -> Json:
    """What is known of the SDK's `AccessToken`, which the app's verifier has made."""
    if token is None:
        return {}
    fields = {"client_id": getattr(token, "client_id", None), "sub": getattr(token, "subject", None)}
    claims = _payload(str(getattr(token, "token", ""))) | dict(getattr(token, "claims", None) or {})
    return claims | {name: value for name, value in fields.items() if value}


def _payload(token: str) -> Json:
    """The claims of a token that the app has verified, if it is a JWT."""
    if token.count(".") != 2:
        return {}
    import jwt

    with suppress(jwt.InvalidTokenError):
        return dict(jwt.decode(token, options={"verify_signature": False}))
    return {}


def credentials_in(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    sent = [*headers.items(), *parse_qsl(headers.get(QUERY, ""))]
    found = [(name, value) for name, value in sent if _CREDENTIAL.search(name)]
    for cookie in headers.get("cookie", "").split(";"):  # not all of them: a load balancer's changes with each reply
        name, _, value = cookie.strip().partition("=")
        if _CREDENTIAL.search(name) or _SESSION_COOKIE.search(name):
            found.append((name, value))
    return sorted(found)
