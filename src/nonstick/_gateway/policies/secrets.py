"""Finding credentials in what crosses the gateway. Scanning is offline, and no text can switch it off."""

import re
from dataclasses import replace
from typing import Any

from ..._outbound.errors import TransportError
from ..._protocol.errors import ERROR_KEY, INVALID_PARAMS, ProtocolError, error_result
from ..._protocol.headers import header_text
from ..._protocol.messages import Json, Needs
from ..._protocol.mirroring import mirrored
from ..._values.masks import map_strings
from ..config import schema
from ..config.document import ConfigError
from ..routed import Forward, Routed

_REDACTED = "[REDACTED]"
_SHORTEST = 12
# Each begins at the start of a word, or after an escape, and never backtracks far, so a scan is linear.
_KNOWN = re.compile(
    r"""
    -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY(?s:.*?)(?:-----END[ A-Z]{1,40}-----|\Z)
    | (?<=://)[^\s/:@"\\]{0,64}+:[^\s/@$<{*"\\][^\s/@"]{2,200}+(?=@)
    | (?: (?<![\w-]) | (?<=\\[nrt]) | (?<=%[0-9A-Fa-f]{2}) | (?<=\\u[0-9A-Fa-f]{4}) ) (?:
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
_SCANNED_PARAMS = ("arguments", "argument", "context", "inputResponses")
_OPAQUE = ("requestState", "taskId", "nextCursor")


class Scanner:
    """Redacts what looks like a secret. A value held one if it comes back changed."""

    def __init__(self, settings: schema.Secrets) -> None:
        self.settings = settings
        self._kingfisher = _kingfisher() if settings.kingfisher else None

    def redact(self, value: Any) -> Any:
        return map_strings(self.redact_text, value)

    def redact_text(self, text: str) -> str:
        if len(text) < _SHORTEST:
            return text
        text = _KNOWN.sub(_REDACTED, text)
        if self._kingfisher and (found := {each.secret for each in self._kingfisher.scan(text) if each.visible}):
            longest_first = sorted(found, key=len, reverse=True)
            return re.sub("|".join(map(re.escape, longest_first)), _REDACTED, text)
        return text


class ScanHeaders:
    """Refuses a secret in a header, which proxies log: one that the client sent, or that the gateway would send."""

    needs = Needs.NOTHING

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        headers = [
            (name.decode(), value) for name, value in (request._headers or {}).items() if name[:10] == b"mcp-param-"
        ]
        if not request.verbatim:
            headers += [(name, value.encode()) for name, value in _headers_to_send(request).items()]
        for name, value in headers:
            text = header_text(name, value)
            if self._scanner.redact_text(text) != text:
                message = f"Nothing was done: the {name} header, which proxies log, seems to hold a secret."
                raise ProtocolError(INVALID_PARAMS, message, {ERROR_KEY: "secret_detected"})
        return await call_next(request)


class ScanArguments:
    """Blocks or redacts a secret in what the client sends."""

    needs = Needs.PARAMS

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        given = {name: value for name, value in request.params.items() if name in _SCANNED_PARAMS}
        if (redacted := self._scanner.redact(given)) == given:
            return await call_next(request)
        if self._scanner.settings.arguments == "block":
            return _blocked(request, "The request holds what looks like a secret, so it was not sent. Leave that out.")
        return await call_next(replace(request, params=request.params | redacted))


class ScanResults:
    """Blocks or redacts a secret in what the upstream sends: its result, its error and its notifications."""

    needs = Needs.PARAMS | Needs.RESULT

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._blocks = scanner.settings.results == "block"

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        async def send(message: Json) -> None:
            redacted = self._scanner.redact(message)
            if redacted == message or not self._blocks:
                await request.send(redacted)

        try:
            result = await call_next(replace(request, send=send, extensions=request.extensions.inherited()))
        except ProtocolError as error:
            error.message, error.data = self._scanner.redact([error.message, error.data])
            raise
        except TransportError as error:  # its cause may quote the body of an HTTP error
            error.cause = self._scanner.redact_text(error.cause)
            raise
        redacted = self._scanner.redact(result) | {name: result[name] for name in _OPAQUE if name in result}
        # A list is only ever redacted: one tool's description must not cost a caller all the others.
        is_list = request.method.endswith(("/list", "/discover"))
        if redacted != result and self._blocks and not is_list:
            return _blocked(request, "The request was carried out, but its result is withheld: it holds a secret.")
        return dict(redacted)


def _headers_to_send(request: Routed) -> dict[str, str]:
    """The headers in which the gateway would mirror a URI or arguments."""
    mirrors = request.tool.mirrors if request.tool else ()
    if mirrors or request.method == "resources/read":
        return mirrored(request.method, request.params, mirrors)
    return {}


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
