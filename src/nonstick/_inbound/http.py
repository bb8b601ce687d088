"""Streamable HTTP as an ASGI app: routes, guards and authentication around the endpoint."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .._auth import resource
from .._auth.verifier import Auth
from .._pages.sections import IssuingAuth, PageSection
from .._protocol.envelope import decode, encode, encode_error, is_notification, is_response
from .._protocol.errors import INVALID_REQUEST, ProtocolError, unavailable
from .._protocol.messages import ANONYMOUS
from .._runtime.runtime import store_lost
from .._runtime.shares import current_holder, work_for
from . import mounting, old_resumption, old_stream, refusals
from .addresses import client_address
from .endpoint import Reply, answer, public_error, refuse_unreadable
from .exchange import Emit, Event, HttpExchange, Receive, RequestLimiter, Scope
from .guard import Guard, preflight
from .lifecycle import Lifecycle, on_shutdown_signal
from .paths import ENDPOINT, PROBES, mount_point, relative_path
from .protected_resource import ProtectedResource
from .service import Service

if TYPE_CHECKING:
    from .routes import AuthorRoute

_FORM_BYTES = 64 * 1024
_NO_SSE = (
    "The HTTP+SSE transport of 2024-11-05 is not served. Use Streamable HTTP: POST to the endpoint, which ends in /mcp."
)

log = logging.getLogger("nonstick")


class HTTPApp:
    """The ASGI app. `start` opens the service that it serves, once for each event loop."""

    def __init__(
        self,
        start: Callable[[], AbstractAsyncContextManager[Service]],
        auth: Auth | None,
        public_url: str | None,
        hosts: Iterable[str],
        origins: Iterable[str],
    ) -> None:
        self._guard = Guard(public_url, hosts, origins)
        self._start = start
        self._auth = auth
        self._public_url = public_url
        if public_url and not urlsplit(public_url).path.strip("/"):
            self._public_url = public_url.rstrip("/") + ENDPOINT
        self._resource = ProtectedResource(auth, self._public_url) if auth else None
        self.sections: list[PageSection] = []  # the pages that it serves
        self.routes: list[AuthorRoute] = []
        if isinstance(auth, IssuingAuth):
            self.sections.append(auth._section)
            if public_url:
                auth._check_public_url(public_url)
        self.lifecycle = Lifecycle(self._run)

    def check_for_other_machines(self, *, has_store: bool) -> None:
        """Raise ValueError if signing in could work only on this machine."""
        if isinstance(self._auth, IssuingAuth):
            self._auth._check_public_url(self._public_url)
            if not has_store:
                raise ValueError(
                    "SignIn keeps state, and the default store is a file that other machines cannot see. Set "
                    "NONSTICK_STORE=postgresql://... or, for one machine, sqlite:////path/to/state.db."
                )

    def verifier(self, service: Service) -> Auth | None:
        """What checks tokens at the main endpoint of a running server."""
        if service.verifier is None:
            service.runtime.settings.public_url = self._public_url
            service.verifier = self._auth
            if isinstance(self._auth, IssuingAuth):
                service.verifier = self._auth._verifier(service.runtime)
        return service.verifier

    async def renew(self, service: Service, auth: Auth | None) -> None:
        """Check tokens with `auth` from now on, also at endpoints that are new, and end what it would not let in."""
        changed = auth is not None and auth is not self._auth
        if auth is not None and changed:
            self._auth = service.verifier = auth
            self._resource = ProtectedResource(auth, self._public_url)
            for further in service.beside.values():
                further.verifier = None
        self._give_verifiers(service)
        if changed and (running := self.lifecycle.current()):
            _, limiter = running
            await asyncio.gather(*map(_check_again, limiter.calls | limiter.streams))

    def _give_verifiers(self, service: Service) -> None:
        if verifier := self.verifier(service):
            for path, further in service.beside.items():  # each also takes the tokens that are for it alone
                further.verifier = further.verifier or verifier._below(path.removeprefix(ENDPOINT))

    @asynccontextmanager
    async def _run(self) -> AsyncIterator[tuple[Service, RequestLimiter]]:
        async with self._start() as service:
            self._give_verifiers(service)
            with on_shutdown_signal(service.runtime.drain):
                yield service, RequestLimiter(service.runtime.limits)

    async def __call__(self, scope: Scope, receive: Receive, emit: Emit) -> None:
        if scope["type"] != "http":
            return await self._other_protocol(scope, receive, emit)
        if scope["path"] != ENDPOINT and await self._beside_endpoint(scope, receive, emit):
            return None
        service, limiter = self.lifecycle.current() or await self.lifecycle.pin()
        headers = dict(pairs := scope["headers"])
        exchange = HttpExchange(limiter, headers if len(headers) == len(pairs) else _joined(pairs), receive, emit)
        try:
            try:
                reply = await exchange.cancellation.serve(self._route(service, limiter, scope, exchange), limiter.loop)
            except Exception as failure:
                reply = _error_reply(public_error(service, failure))
            if reply is None and exchange.reading:  # it was abandoned while its body was still arriving
                reply = _error_reply(exchange.upload_error())
            body, error = reply or (b"", None)
            if error is not None:
                await exchange.finish(self._add_error_headers(scope, exchange, error), body)
            elif body or reply is None or exchange.streaming:
                await exchange.finish(200, body)
            else:
                await exchange.finish(202 if scope["method"] == "POST" else 204, body)
        except BaseException:
            exchange.close()
            raise

    async def _beside_endpoint(self, scope: Scope, receive: Receive, emit: Emit) -> bool:
        """Serve a page, a route or the app around this one. False if the request is for none of them."""
        path = relative_path(scope)
        if self._serves(scope):
            return bool(self.routes) and path in PROBES and await self._author_route(scope, receive, emit)
        if any(path.startswith(section.prefixes) for section in self.sections):
            await self._page(scope, receive, emit)
            return True
        if self.routes and await self._author_route(scope, receive, emit):
            return True
        return await mounting.give_back(scope, receive, emit)

    async def _author_route(self, scope: Scope, receive: Receive, emit: Emit) -> bool:
        """False if no route has the request's path."""
        from .routes import matching
        from .serving_routes import RouteCall, RouteExchange

        path = relative_path(scope)
        routes = [route for route in self.routes if route.path == path] if path in PROBES else self.routes
        if not (matches := matching(routes, scope["path"].removeprefix(mount_point(scope)))):
            return False
        service, limiter = self.lifecycle.current() or await self.lifecycle.pin()
        service.runtime.settings.root_path = mount_point(scope)
        exchange = RouteExchange(limiter, _joined(scope["headers"]), receive, emit)
        try:
            if path in PROBES:
                _check_ready(service, path)
            else:
                self._guard.check_host(exchange.headers.get(b"host"))
            call = RouteCall(service, self._as_sent(scope, exchange), exchange, self.routes)
            await call.serve(matches, self._guard, limiter)
        except Exception as failure:
            error = public_error(service, failure)
            # A token for a route is one for the endpoint, so that is the resource which a challenge names.
            status = self._add_error_headers({**scope, "path": mount_point(scope) + ENDPOINT}, exchange, error)
            await exchange.finish(status, encode_error(None, error))
        finally:
            exchange.close()
        return True

    def _as_sent(self, scope: Scope, exchange: HttpExchange) -> Scope:
        """Behind a proxy that ends TLS, a URL that a route signs or hands out must still have the public scheme."""
        public = urlsplit(self._public_url or "")
        if public.scheme == "https" and exchange.headers.get(b"host", b"").lower() == public.netloc.lower().encode():
            return {**scope, "scheme": "https"}
        return scope

    def _serves(self, scope: Scope) -> bool:
        path = relative_path(scope)
        if self._auth is not None and path.startswith(resource.WELL_KNOWN):
            return True
        return path in PROBES or path == ENDPOINT or path.startswith(ENDPOINT + "/")

    async def _page(self, scope: Scope, receive: Receive, emit: Emit) -> None:
        """Serve a page, under the endpoint's bounds on uploads and on requests in progress."""
        from .._pages.site import Site

        service, limiter = self.lifecycle.current() or await self.lifecycle.pin()
        service.runtime.settings.root_path = mount_point(scope)
        site = service.runtime.local(
            (Site, service.verifier),
            lambda: Site(service.runtime, service.verifier, service.call, self.sections, service.beside),
        )
        exchange = HttpExchange(limiter, _joined(scope["headers"]), receive, emit)
        exchange.can_stream = False
        try:
            self._guard.check_host(exchange.headers.get(b"host"))
            current_holder.set(address := client_address(scope, exchange.headers))
            limiter.enter(exchange, address)
            if (body := await exchange.cancellation.serve(exchange.read(_FORM_BYTES))) is None:
                raise exchange.upload_error()

            async def read() -> Event:
                return {"type": "http.request", "body": body}

            await site({**scope, "path": relative_path(scope), "root_path": ""}, read, emit)
        except ProtocolError as error:
            status = self._add_error_headers(scope, exchange, error)
            if b"text/html" not in exchange.headers.get(b"accept", b""):
                return await exchange.finish(status, encode_error(None, error))
            response = site.refusal(error)
            response.raw_headers += exchange.extra
            await response(scope, receive, emit)
        finally:
            exchange.close()

    async def _other_protocol(self, scope: Scope, receive: Receive, emit: Emit) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, emit)
        else:
            await emit({"type": "websocket.close"})

    async def _route(self, service: Service, limiter: RequestLimiter, scope: Scope, exchange: HttpExchange) -> Reply:
        headers = exchange.headers
        method, path = scope["method"], scope["path"]
        if path != ENDPOINT:
            path = relative_path(scope)
            service.runtime.settings.root_path = mount_point(scope)
            if path in PROBES:  # a probe's Host is an address that nobody can know in advance
                _check_ready(service, path)
                return b'{"status":"ok"}', None
        if (host := headers.get(b"host")) not in self._guard.known_hosts:
            self._guard.check_host(host)
        if b"origin" in headers:
            exchange.extra += self._guard.check_origin(headers[b"origin"])
        if method == "OPTIONS":
            exchange.extra += preflight(headers)
            return b"", None
        if path != ENDPOINT:
            if path not in service.beside:
                return self._other_path(service, scope, exchange, path)
            service = service.beside[path]

        current_holder.set(address := client_address(scope, headers))
        limiter.enter(exchange, address, may_answer=True)
        if self._auth is not None:
            assert service.verifier is not None
            exchange.checked_by = service
            exchange.caller = await service.verifier._authenticate(resource.bearer_token(headers.get(b"authorization")))
        if service.admit is not None and (refusal := await service.admit(scope, exchange)) is not None:
            return refusal
        if exchange.caller is not ANONYMOUS:
            limiter.enter(exchange, work_for(exchange.caller), may_answer=True)
        exchange.can_stream = b"text/event-stream" in headers.get(b"accept", b"")
        session = exchange.session = headers.get(b"mcp-session-id", b"").decode("latin-1")
        if exchange.only_answers:
            return await _only_an_answer(service, limiter, exchange)
        if method != "POST":
            return await _other_method(service, exchange, method)
        if service.shortcut is not None and (early := await service.shortcut(exchange)) is not None:
            return early
        body = exchange.read_if_short() or await exchange.read()
        try:
            message = decode(body)
        except ProtocolError as error:
            return refuse_unreadable(exchange, body, error)
        del body  # a call may take long, and only the decoded message is counted as held
        reply = await answer(service, exchange, message)
        if exchange.session is not session:  # `initialize` has begun a session
            exchange.extra.append((b"mcp-session-id", exchange.session.encode()))
        return reply

    def _other_path(self, service: Service, scope: Scope, exchange: HttpExchange, path: str) -> Reply:
        """Answer a path that is no endpoint: with the OAuth resource metadata, or with 404."""
        if self._resource and (metadata := self._resource.metadata(service, scope, exchange)):
            return encode(metadata), None
        message = _NO_SSE if path in ("/sse", "/messages") else "Not found. The MCP endpoint ends in /mcp."
        raise ProtocolError(INVALID_REQUEST, message, status=404)

    def _add_error_headers(self, scope: Scope, exchange: HttpExchange, error: ProtocolError) -> int:
        """Add the headers that go with an error, log it if it is a refusal, and give its status."""
        _note_refusal(scope, exchange, error)
        if self._resource and (challenge := self._resource.challenge(scope, exchange, error)):
            exchange.extra.append((b"www-authenticate", challenge.encode()))
        elif error.status in (429, 503):
            wait = error.data.get("retryAfter") if type(error.data) is dict else None
            exchange.extra.append((b"retry-after", b"%d" % (wait if type(wait) is int and wait > 0 else 1)))
        elif error.status == 405 and b"allow" not in dict(exchange.extra):
            exchange.extra.append((b"allow", b"POST"))
        elif error.status in (408, 413):
            exchange.extra.append((b"connection", b"close"))
        return error.status

    async def _lifespan(self, receive: Receive, emit: Emit) -> None:
        for phase, act in (("startup", self.lifecycle.acquire), ("shutdown", self.lifecycle.release)):
            await receive()
            try:
                await act()
            except Exception as error:
                log.exception("The server's %s failed.", phase)
                return await emit({"type": f"lifespan.{phase}.failed", "message": str(error)})
            await emit({"type": f"lifespan.{phase}.complete"})
        return None


def _note_refusal(scope: Scope, exchange: HttpExchange, error: ProtocolError) -> None:
    """The body of a request that is not let in is never read, so only its headers can name the tool."""
    tool = None
    if exchange.headers.get(b"mcp-method") == b"tools/call":
        tool = exchange.headers.get(b"mcp-name", b"").decode("latin-1")
    address, *_ = scope.get("client") or [None]
    refusals.note_error(error, exchange.caller, tool, address)


async def _check_again(exchange: HttpExchange) -> None:
    """End a stream or an upload whose token no longer gives the same caller. A call that has begun may finish."""
    if exchange.checked_by is None or (verifier := exchange.checked_by.verifier) is None:
        return
    try:
        caller = await verifier._authenticate(resource.bearer_token(exchange.headers.get(b"authorization")))
    except ProtocolError as error:
        exchange.revoked = error.status < 500
        ends = exchange.subscribed or (exchange.reading and exchange.revoked)
    else:
        was = exchange.caller
        ends = exchange.subscribed and (was.issuer, was.subject, was.scopes) != (
            caller.issuer,
            caller.subject,
            caller.scopes,
        )
    if ends:
        exchange.cancellation.abandon()


def _check_ready(service: Service, probe: str) -> None:
    if probe == "/readyz" and service.runtime.draining.is_set():
        raise unavailable("draining", "This replica is shutting down.")
    if probe == "/readyz" and service.runtime.store_is_lost:
        raise store_lost()


async def _only_an_answer(service: Service, limiter: RequestLimiter, exchange: HttpExchange) -> Reply:
    """Of an old client that is at its limit, serve only what ends its calls: an answer, or a cancellation."""
    body = await exchange.read()
    try:
        message = decode(body)
    except ProtocolError:
        message = None
    if type(message) is not dict or not (is_response(message) or is_notification(message)):
        raise limiter.refusal()
    return await answer(service, exchange, message)


async def _other_method(service: Service, exchange: HttpExchange, method: str) -> Reply:
    """Serve an old client's GET, and refuse every other method but POST."""
    resumed = exchange.headers.get(b"last-event-id") if method == "GET" and service.old_clients else None
    if resumed and (event := old_resumption.last_event(resumed)):
        exchange.reading = False
        await exchange.write_event(event)
        return b"", None
    opens_old_stream = method == "GET" and service.old_clients and exchange.session
    if not opens_old_stream:
        sse = method == "GET" and exchange.can_stream
        raise ProtocolError(INVALID_REQUEST, _NO_SSE if sse else "Send JSON-RPC messages by POST.", status=405)
    exchange.reading = False
    await old_stream.serve(service, exchange)
    return b"", None


def _joined(pairs: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Join the values of a repeated header with commas, so that no check sees another value than a proxy did."""
    grouped: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: b", ".join(values) for name, values in grouped.items()}


def _error_reply(error: ProtocolError) -> Reply:
    return encode_error(None, error), error
