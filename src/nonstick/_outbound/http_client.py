"""The HTTP client: credentials, redirects, bounded bodies, and errors that quote no secret."""

import re
import time
import weakref
from collections.abc import AsyncGenerator
from email.utils import parsedate_to_datetime
from urllib.parse import quote, urlsplit

from multidict import CIMultiDict, MultiMapping
from yarl import URL

from .._oauth.credentials import Credentials
from .._protocol.errors import quoted
from .._protocol.headers import HEADER_NAME
from .._protocol.messages import Json
from .._protocol.proxies import proxy_for
from .._protocol.sse import EventTooLarge, Parser, SseEvent
from .._protocol.urls import without_secrets
from .cookies import SessionCookies
from .errors import ConnectError, RemoteError, StatusError, Unauthorized
from .http_connection import Body
from .http_pool import HttpPool, connection_lost, proxy_refused
from .http_response import HttpResponse
from .link import Extra, Link, member, parse, parse_all
from .redaction import Redactor

JSON_OR_EVENTS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
EVENTS = {"Accept": "text/event-stream"}

_CHALLENGES = 3
_REDIRECTS = 3
# A shorter value in a header or a query is no secret, and would match ordinary words.
_SHORTEST_SECRET = 8
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
_KEY_IN_PATH = re.compile("[^/]{24,}")  # some hosted servers take their key as a segment of the path
_URL_PUNCTUATION = "%/:?[]@!$&'()*+,;="


class Address:
    """A URL, and what to send with every request to it."""

    def __init__(
        self,
        url: str,
        *,
        auth: str | Credentials | None = None,
        headers: Extra | None = None,
        name: str | None = None,
        redactor: Redactor | None = None,
    ) -> None:
        self.redactor = redactor
        self.url = _server_url(url)
        self.text = url
        self.name = name or f"{self.url.origin()}{_KEY_IN_PATH.sub('...', urlsplit(url).path)}"
        self.credentials = None if isinstance(auth, str) else auth
        self.headers = CIMultiDict(headers or {})
        if isinstance(auth, str):
            self.headers["Authorization"] = f"Bearer {auth.strip()}"
        for header, value in self.headers.items():
            if not HEADER_NAME.fullmatch(header):
                raise ValueError("A header's name is not valid. Use letters, digits and hyphens.")
            if not value.replace("\t", " ").isprintable():
                raise ValueError(f"The value of the {header} header has a line break or control character in it.")


def _server_url(text: str) -> URL:
    try:
        url = _as_written(text)
        usable = url.scheme in ("http", "https") and (url.raw_host or "").encode("idna")
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("That is not a server's URL. Write it like https://example.com/mcp.")
    if url.user or url.password:
        raise ValueError("The URL has a user name or password in it. Send them in an Authorization header.")
    return url


def _as_written(text: str) -> URL:
    """A URL whose escapes are kept. yarl would decode some, which breaks a signed query or an ARN in the path."""
    url, parts = URL(text), urlsplit(text)
    path, query = quote(parts.path, _URL_PUNCTUATION), quote(parts.query, _URL_PUNCTUATION)
    authority = urlsplit(str(url)).netloc
    return URL.build(scheme=url.scheme, authority=authority, path=path, query_string=query, encoded=True)


class HttpClient:
    """Sends one link's HTTP requests. It answers auth challenges, and follows redirects within the origin."""

    def __init__(self, address: Address, link: Link) -> None:
        self._address = address
        self._link = link
        self._name = address.name
        self._moved: dict[URL, URL] = {}
        self._sent_headers = weakref.WeakKeyDictionary[HttpResponse, CIMultiDict[str]]()  # of failed requests
        self._cookies = SessionCookies()
        self._prepare_sockets()

    def _prepare_sockets(self) -> None:
        try:
            self._pool = HttpPool(self._name, self._address.url, proxy_for(str(self._address.url)))
        except ValueError as error:
            raise ConnectError(self._name, f"cannot connect: {error}.") from None

    async def close(self) -> None:
        await self._pool.close()

    async def open_session(self, method: str, headers: Extra, body: Body = None) -> HttpResponse:
        """Send the request that opens an old server's session. The cookies that it gets go back with later ones."""
        self._cookies.begin()
        try:
            return await self.open(method, self._address.url, headers, body)
        finally:
            self._cookies.opening = False

    async def open(self, method: str, url: URL, headers: Extra, body: Body = None) -> HttpResponse:
        """A response, which the caller must release. `url` is always of the address's own origin."""
        address = self._address
        challenges = redirects = 0
        while True:
            auth_headers = await address.credentials.headers(address.text) if address.credentials else {}
            merged = address.headers.copy()
            merged.update(auth_headers)
            merged.update(headers)
            self._cookies.add_to(merged)
            response = await self._send(method, self._moved.get(url, url) if self._moved else url, merged, body)
            self._cookies.learn(response.headers)
            status = response.status
            if status < 300:
                return response
            self._sent_headers[response] = merged
            if status == 407:
                response.release()
                raise proxy_refused(self._name, url, status)
            challenge = challenges_in(response.headers)
            if status == 401 or (status == 403 and challenge):
                said = self._explanation(response, await self.read(response))
                challenges += 1
                # Nobody should be asked to sign in only so that a session can be ended.
                credentials = address.credentials if challenges <= _CHALLENGES and method != "DELETE" else None
                if not (credentials and await credentials.challenged(address.text, status, challenge, auth_headers)):
                    problem = "the credentials were refused" if "Authorization" in merged else "it needs credentials"
                    raise Unauthorized(self._name, status, challenge, f"{problem} (HTTP {status}).{said}")
            elif status < 400:
                response.release()
                redirects += 1
                self._moved[url] = self._redirect(response, redirects)
            else:
                return response

    async def read(self, response: HttpResponse) -> bytes:
        """The whole body. The response is released."""
        try:
            length = response.headers.get("Content-Length", "")
            if length.isdecimal() and float(length) > self._link.limit:
                raise self._link.too_large()
            chunks, size = [], 0
            while chunk := await response.read_some():
                chunks.append(chunk)
                if (size := size + len(chunk)) > self._link.limit:
                    raise self._link.too_large()
            return b"".join(chunks)
        except OSError as error:
            raise connection_lost(self._name, error) from None
        finally:
            response.release()

    async def events(self, response: HttpResponse, parser: Parser) -> AsyncGenerator[SseEvent, None]:
        """Events until the stream ends, whether cleanly or not."""
        try:
            while chunk := await response.read_some():
                for event in parser.feed(chunk):
                    yield event
            # Some servers end the stream without the blank line after their last event. A cut-off event is not JSON.
            last_id = parser.last_id
            unfinished = [event for event in parser.feed(b"\n\n") if parse_all(event.data)]
            if unfinished:
                yield unfinished[0]
            else:
                parser.last_id = last_id
        except EventTooLarge:
            raise self._link.too_large() from None
        except OSError:
            return

    def refusal(self, response: HttpResponse, body: bytes, kind: type[StatusError] = StatusError) -> StatusError:
        advice = " Check the path; MCP is often served at /mcp." if response.status in (404, 405) else ""
        cause = f"it answered HTTP {response.status}.{self._explanation(response, body) or advice}"
        return kind(self._name, cause, response.status, _retry_after(response))

    def remote_error(self, response: HttpResponse, reply: Json) -> RemoteError:
        status = response.status
        said = self._link.redacted_error(reply)
        said["message"] = self._redacted(response, str(said.get("message", "")))
        error = RemoteError(self._name, said, throttled=status == 429, retry_after=_retry_after(response))
        # A proxy's timeout, and a server error that names no request, do not say what the request did.
        inconclusive = status == 504 or (status >= 500 and reply.get("id") is None)
        if inconclusive and not error.retryable:
            error._in_doubt = True
        return error

    async def _send(self, method: str, url: URL, headers: CIMultiDict[str], body: Body) -> HttpResponse:
        return await self._pool.send(method, url, headers, body)

    def _explanation(self, response: HttpResponse, body: bytes) -> str:
        """What an error's body says, if it is brief enough to quote."""
        text = str(member(parse(body) or {}, "error").get("message") or "")
        if not text and len(body) < 200 and not body.lstrip().startswith(b"<"):
            text = body.decode(errors="replace").strip()
        return f" It said: {without_secrets(self._redacted(response, text))[:300]!r}" if text else ""

    def _redacted(self, response: HttpResponse, text: str) -> str:
        """An error's text without the credentials of its request, which servers like to repeat."""
        text = self._link.redactor.text(text)
        url, sent = self._address.url, self._sent_headers.get(response, self._address.headers)
        in_headers = [value.rpartition(" ")[2] for name, value in sent.items() if _SECRET_HEADER.search(name)]
        for secret in (url.raw_query_string, *url.query.values(), *_KEY_IN_PATH.findall(url.raw_path), *in_headers):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "...")
        return text

    def _redirect(self, response: HttpResponse, count: int) -> URL:
        location = response.headers.get("Location", "")
        moved = same_origin(response.url, location)
        if moved and response.status in (301, 307, 308) and count <= _REDIRECTS:
            return moved
        shown = without_secrets(self._link.redactor.text(location)).partition("?")[0]
        cause = f"it redirects to {quoted(shown)}, which is not followed. Use it if you trust it."
        raise StatusError(self._name, cause, response.status)


def same_origin(base: URL, reference: str) -> URL | None:
    """Resolve `reference` against `base`. None if it is malformed, has a user name, or leaves the origin."""
    try:
        url = base.join(_as_written(reference))
        return url if (url.scheme, url.host, url.port, url.user) == (base.scheme, base.host, base.port, None) else None
    except ValueError:
        return None


def challenges_in(headers: MultiMapping[str]) -> str:
    return ", ".join(headers.getall("WWW-Authenticate", ()))


def _retry_after(response: HttpResponse) -> float | None:
    value = response.headers.get("Retry-After", "")
    try:
        return float(value) if value.isdigit() else max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
