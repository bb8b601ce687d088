"""What a token's verified claims say about its caller."""

import copy
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import quote, urlsplit

from .._protocol.errors import quoted
from .._protocol.messages import Caller

SCOPE_CLAIMS = ("scope", "scp")

# An issuer signs these with the keys of its access tokens.
_OTHER_MEDIA_TYPES = ("oauth-id-jag+jwt", "logout+jwt", "secevent+jwt", "token-introspection+jwt")

_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

log = logging.getLogger("nonstick.refusals")


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def refuse(reason: str) -> Caller | None:
    """Log why a token is refused, and return None. The client learns only that its token is invalid."""
    log.warning("Token refused: %s.", reason)
    return None


def has_storable_name(caller: Caller) -> bool:
    """PostgreSQL's text holds no NUL, and no store holds half of a surrogate pair."""
    return not _NOT_TEXT.search(f"{caller.issuer}{caller.subject}")


class ClaimRules:
    def __init__(
        self,
        audience: str | Iterable[str],
        subject: str,
        audience_claim: str,
        scope_claims: str | Iterable[str],
        accept_id_tokens: bool,
    ) -> None:
        self._audiences = list(names(audience or ()))
        self._subject = subject
        self._audience_claim = audience_claim
        self._scope_claims = names(scope_claims)
        self._accept_id_tokens = accept_id_tokens
        if not self._audiences or not all(self._audiences):
            raise ValueError("An audience is required, or other services' tokens would pass. Use this server's URL.")

    def below(self, suffix: str) -> Self:
        """These rules, with the URLs that end in `suffix` as further audiences."""
        urls = [each.rstrip("/") for each in self._audiences if each.startswith(("https://", "http://"))]
        # An origin stands for its endpoint. Its other paths may be other services.
        endpoints = [url if urlsplit(url).path else f"{url}/mcp" for url in urls]
        rules = copy.copy(self)
        rules._audiences = [*self._audiences, *(url + quote(suffix) for url in endpoints)]
        return rules

    def caller(self, claims: Mapping[str, Any], issuer: str, media_type: object = None) -> Caller | None:
        """`media_type` is the `typ` in a JWT's header."""
        if reason := self._wrong_audience(claims) or self._wrong_kind(claims, media_type):
            return refuse(reason)
        name = claims.get(self._subject)
        if not name and self._subject == "sub":
            # A client acting for itself may have only a client id.
            name = claims.get("client_id")
        if not name or type(name) not in (str, int):
            return refuse(f"it has no {self._subject!r} claim to name the caller")
        expires = claims.get("exp")
        if expires is not None and type(expires) not in (int, float):
            return refuse("its 'exp' claim is not a number")
        scopes = [scope for claim in self._scope_claims for scope in _scopes_in(claims, claim)]
        return Caller(str(name), issuer=issuer, scopes=frozenset(scopes), claims=claims, expires_at=expires)

    def _wrong_audience(self, claims: Mapping[str, Any]) -> str | None:
        named = claims.get("aud") or claims.get(self._audience_claim)
        if any(audience in self._audiences for audience in strings(named)):
            return None
        reason = f"its audience is {quoted(named)}, expected one of {self._audiences}"
        if named is None and "client_id" in claims:
            reason += ". If its issuer names only the client, as Cognito does, see audience_claim (audienceClaim)"
        return reason

    def _wrong_kind(self, claims: Mapping[str, Any], media_type: object) -> str | None:
        kind = _declared_kind(claims, media_type)
        if kind == "dpop" or claims.get("cnf"):
            return "it is bound to a DPoP key or a certificate, so it is no bearer token"
        if kind == "id" or (kind is None and _has_id_token_claims(claims)):
            if self._accept_id_tokens:
                return None
            return "it is an ID token. If its issuer has no other kind, set accept_id_tokens (acceptIdTokens)"
        if kind not in (None, "access"):
            return f"it is a {quoted(kind)} token, not an access token"
        return None


def _declared_kind(claims: Mapping[str, Any], media_type: object) -> str | None:
    """What a token says that it is, if it does."""
    labels = {str(claims.get(name)).lower().removesuffix("_token") for name in ("token_type", "token_use", "typ")}
    if any(label.startswith("refresh") for label in labels):
        return "refresh"
    for kind in ("id", "dpop", "offline", "logout"):
        if kind in labels:
            return kind
    explicit = str(media_type).lower().removeprefix("application/")
    if explicit == "id_token+jwt":
        return "id"
    if explicit.endswith("at+jwt"):  # RFC 9068
        return "access"
    if explicit in _OTHER_MEDIA_TYPES:
        return explicit.removesuffix("+jwt")
    # Introspection's `token_type` is left out: "Bearer" there says how a token is sent, whatever its kind.
    if claims.get("token_use") == "access" or claims.get("typ") == "Bearer":
        return "access"
    return None


def _has_id_token_claims(claims: Mapping[str, Any]) -> bool:
    if "at_hash" in claims or "c_hash" in claims:
        return True
    # Some issuers copy the nonce into access tokens, but those have scopes.
    if any(name in claims for name in SCOPE_CLAIMS):
        return False
    # Entra's access tokens always name their client, and its ID tokens never do.
    from_entra = "tid" in claims and "uti" in claims
    return "nonce" in claims or (from_entra and "azp" not in claims and "appid" not in claims)


def _scopes_in(claims: Mapping[str, Any], name: str) -> list[str]:
    """In a list of roles or groups each entry is one name: "not admin" must not give the scope "admin"."""
    claim = claim_at(claims, name)
    if isinstance(claim, list) and name not in SCOPE_CLAIMS:
        return strings(claim)
    return " ".join(strings(claim)).split()


def claim_at(claims: Mapping[str, Any], name: str) -> object:
    """A claim by its name, or else by a path such as Keycloak's realm_access.roles. Names in it may have dots too."""
    if name in claims:
        return claims[name]
    for first, inner in claims.items():
        leads_there = isinstance(inner, dict) and name.startswith(f"{first}.")
        if leads_there and (found := claim_at(inner, name.removeprefix(f"{first}."))) is not None:
            return found
    return None


def strings(claim: object) -> list[str]:
    return [each for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str)]
