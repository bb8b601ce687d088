"""What a token's verified claims say about its caller."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from .._protocol.errors import quoted
from .._protocol.messages import Caller

log = logging.getLogger("nonstick")


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def refuse(reason: str) -> Caller | None:
    """Log why a token is refused, and return None. The client learns only that its token is invalid."""
    log.warning("Token refused: %s.", reason)
    return None


class ClaimRules:
    def __init__(self, audience: str | Iterable[str], subject: str) -> None:
        self._audiences = list(names(audience or ()))
        self._subject = subject
        if not self._audiences or not all(self._audiences):
            raise ValueError("An audience is required, or other services' tokens would pass. Use this server's URL.")

    def caller(self, claims: Mapping[str, Any], issuer: str) -> Caller | None:
        if not any(audience in self._audiences for audience in _strings(claims.get("aud"))):
            return refuse(f"its audience is {quoted(claims.get('aud'))}, expected one of {self._audiences}")
        if isinstance(binding := claims.get("cnf"), dict) and "jkt" in binding:
            return refuse("it is bound to a DPoP key, so it is no bearer token")
        name = claims.get(self._subject)
        if not name and self._subject == "sub":
            # A client acting for itself may have only a client id.
            name = claims.get("client_id")
        if not name or type(name) not in (str, int):
            return refuse(f"it has no {self._subject!r} claim to name the caller")
        expires = claims.get("exp")
        if expires is not None and type(expires) not in (int, float):
            return refuse("its 'exp' claim is not a number")
        scopes = " ".join(_strings(claims.get("scope")) + _strings(claims.get("scp"))).split()
        return Caller(str(name), issuer=issuer, scopes=frozenset(scopes), claims=claims, expires_at=expires)


def _strings(claim: object) -> list[str]:
    return [each for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str)]
