"""Finding credentials in what crosses the gateway. Scanning is offline, and no text can switch it off."""

import re
from dataclasses import replace
from typing import Any

from ..._outbound.errors import TransportError
from ..._protocol.errors import ERROR_KEY, INVALID_PARAMS, ProtocolError, error_result
from ..._protocol.headers import header_text
from ..._protocol.messages import Json
from ..._protocol.mirroring import mirrored
from ..config import schema
from ..config.document import ConfigError
from ..routed import Forward, Routed

_REDACTED = "[REDACTED]"
_SHORTEST = 12
# Each begins at the start of a word and never backtracks far, so a scan is linear.
_KNOWN = re.compile(
    r"""
    -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY(?s:.*?)(?:-----END[ A-Z]{1,40}-----|\Z)
    | (?<=://)[^\s/:@]{0,64}+:[^\s/@$<{*][^\s/@]{2,200}+(?=@)
    | (?<![\w-])(?:
        (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | gh[pousr]_[A-Za-z0-9]{36,}+ | github_pat_\w{40,}+ | glpat-[\w-]{20,}+
      | xox[abeprs]-[0-9][A-Za-z0-9-]{16,}+ | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}+ | whsec_[A-Za-z0-9]{24,}+
      | sk-(?:ant|proj|svcacct|admin)-[\w-]{32,}+ | sk-[A-Za-z0-9]{32,}+
      | AIza[\w-]{35}(?![\w-]) | ya29\.[\w-]{30,}+ | npm_[A-Za-z0-9]{36} | pypi-AgE[\w-]{50,}+
      | hf_[A-Za-z0-9]{34,}+ | eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}+
    )
    """,
    re.VERBOSE | re.ASCII,
)
_OPAQUE = ("requestState", "taskId", "nextCursor")


class Scanner:
    def __init__(self, settings: schema.Secrets) -> None:
        self.settings = settings
        self.reads_bodies = settings.arguments != "allow" or settings.results != "allow"
        self._kingfisher = _kingfisher() if settings.kingfisher else None

    def check_headers(self, request: Routed) -> None:
        """Proxies log headers: both those that the client sent, and those that the gateway would send."""
        sent = [
            (name.decode(), value) for name, value in (request._headers or {}).items() if name[:10] == b"mcp-param-"
        ]
        if not request.verbatim and (request.method == "resources/read" or (request.tool and request.tool.mirrors)):
            made = mirrored(request.method, request.params, request.tool.mirrors if request.tool else ())
            sent += [(name, value.encode()) for name, value in made.items()]
        for name, value in sent:
            if self._clean_text(text := header_text(name, value)) != text:
                message = f"Nothing was done: the {name} header, which proxies log, seems to hold a secret."
                raise ProtocolError(INVALID_PARAMS, message, {ERROR_KEY: "secret_detected"})

    async def arguments(self, request: Routed, call_next: Forward) -> Json:
        given = {
            name: value
            for name, value in request.params.items()
            if name in ("arguments", "argument", "context", "inputResponses")
        }
        if (cleaned := self._clean(given)) == given:
            return await call_next(request)
        if self.settings.arguments == "block":
            return _blocked(request, "The request holds what looks like a secret, so it was not sent. Leave that out.")
        return await call_next(replace(request, params=request.params | cleaned))

    async def results(self, request: Routed, call_next: Forward) -> Json:
        async def send(message: Json) -> None:
            if (cleaned := self._clean(message)) == message or self.settings.results == "redact":
                await request.send(cleaned)

        try:
            result = await call_next(replace(request, send=send, extensions=request.extensions.inherited()))
        except ProtocolError as error:
            error.message, error.data = self._clean([error.message, error.data])
            raise
        except TransportError as error:  # its cause may quote the body of an HTTP error
            error.cause = self._clean_text(error.cause)
            raise
        cleaned = self._clean(result) | {name: result[name] for name in _OPAQUE if name in result}
        # One tool's description must not cost a caller the whole list.
        if (
            cleaned != result
            and self.settings.results == "block"
            and not request.method.endswith(("/list", "/discover"))
        ):
            return _blocked(request, "The request was carried out, but its result is withheld: it holds a secret.")
        return dict(cleaned)

    def _clean(self, value: Any) -> Any:
        if type(value) is str:
            return self._clean_text(value)
        if type(value) is list:
            return [self._clean(item) for item in value]
        if type(value) is dict:
            return {self._clean_text(name): self._clean(item) for name, item in value.items()}
        return value

    def _clean_text(self, text: str) -> str:
        if len(text) < _SHORTEST:
            return text
        text = _KNOWN.sub(_REDACTED, text)
        found = {each.secret for each in self._kingfisher.scan(text) if each.visible} if self._kingfisher else set()
        return (
            re.sub("|".join(map(re.escape, sorted(found, key=len, reverse=True))), _REDACTED, text) if found else text
        )


def _blocked(request: Routed, message: str) -> Json:
    if request.method != "tools/call":
        raise ProtocolError(INVALID_PARAMS, message, {ERROR_KEY: "secret_detected"})
    return error_result(message, "secret_detected")


def _kingfisher() -> Any:
    try:
        from kingfisher_sdk import DetectionPolicy, Scanner
    except ImportError:
        raise ConfigError("secrets.kingfisher", "this needs an extra: pip install 'nonstick[secrets]'.") from None
    return Scanner(base64=False, policy=DetectionPolicy(inline_ignores=False, markup_context=False))
