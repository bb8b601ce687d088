"""One request for an author's route, from its checks to the end of its response."""

import asyncio
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Router

from .._auth.resource import bearer_token
from .._protocol.errors import INVALID_REQUEST, ProtocolError, ScopeError
from .._runtime.shares import current_holder, work_for
from .addresses import client_address
from .exchange import Event, HttpExchange, RequestLimiter, Scope
from .guard import Guard, preflight
from .paths import PROBES, mount_point
from .routes import AuthorRoute, RouteMatch
from .service import Service, answering

_FIELD_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")

log = logging.getLogger("nonstick")


class RouteExchange(HttpExchange):
    """Its body need not be JSON, and its response is the handler's own. A client that leaves cancels no handler."""

    takes_json = False
    can_stream = False

    def tick(self, now: float) -> bool:
        return not self.reading or super().tick(now)


class RouteCall:
    """`serve` raises `ProtocolError` for a request that is refused before its handler runs."""

    def __init__(self, service: Service, scope: Scope, exchange: RouteExchange, routes: Sequence[AuthorRoute]) -> None:
        self._service = service
        self._exchange = exchange
        self._body: bytes | None = None  # until the handler has taken it
        self._started = self._finished = False  # the response
        self._scope = {"app": None, **scope, "router": Router(routes), "app_root_path": mount_point(scope)}

    async def serve(self, matches: Sequence[RouteMatch], guard: Guard, limiter: RequestLimiter) -> None:
        exchange, method = self._exchange, self._scope["method"]
        match = next((each for each in matches if method in each.route.methods), None)
        if match is None:
            return await self._other_method(matches, guard)
        if b"origin" in exchange.headers:
            with suppress(ProtocolError):  # a provider's page may post its form here, though it cannot read the reply
                exchange.extra += guard.check_origin(exchange.headers[b"origin"])
        if match.route.path in PROBES and method in ("GET", "HEAD") and not match.route.guarded:
            self._body = b""  # it takes no place among the calls, or a replica would be restarted for being busy
        else:
            current_holder.set(address := client_address(self._scope, exchange.headers))
            limiter.enter(exchange, address)
            self._body = await exchange.cancellation.serve(self._admit(match.route, limiter))
        if self._body is None:
            raise exchange.upload_error()
        self._scope |= {"endpoint": match.route.endpoint, "path_params": match.parameters}
        token = answering.set(self._service.runtime.settings)
        try:
            return await self._respond(match.route)
        finally:
            answering.reset(token)

    async def _other_method(self, matches: Sequence[RouteMatch], guard: Guard) -> None:
        exchange = self._exchange
        allowed = ", ".join(sorted({method for each in matches for method in each.route.methods}))
        if self._scope["method"] != "OPTIONS":
            exchange.extra.append((b"allow", allowed.encode()))
            raise ProtocolError(INVALID_REQUEST, f"This path takes only {allowed}.", status=405)
        if b"origin" in exchange.headers:
            exchange.extra += guard.check_origin(exchange.headers[b"origin"])
        exchange.extra += [(b"allow", allowed.encode()), *preflight(exchange.headers, allowed.encode())]
        await exchange.finish(204, b"")

    async def _admit(self, route: AuthorRoute, limiter: RequestLimiter) -> bytes:
        """Check the token, and only then read the body."""
        exchange = self._exchange
        if route.guarded:
            assert self._service.verifier is not None
            token = bearer_token(exchange.headers.get(b"authorization"))
            self._scope["user"] = exchange.caller = await self._service.verifier._authenticate(token)
            if not route.scopes <= exchange.caller.scopes:
                raise ScopeError(route.scopes)
            limiter.enter(exchange, work_for(exchange.caller))
        return await exchange.read()

    async def _respond(self, route: AuthorRoute) -> None:
        request = Request(self._scope, self._receive)
        try:
            await self._send_response(await self._handle(route, request))
        except _ClientLeftError:
            pass
        except Exception:
            log.exception("The route %s failed.", route.path)
            if not self._started:  # or else it is left unfinished, which cuts the connection
                await self._send_response(PlainTextResponse("Internal Server Error", 500))
        finally:
            await request.close()

    async def _handle(self, route: AuthorRoute, request: Request) -> Response:
        try:
            response = await self._service.runtime.invoke(route.endpoint, request)
        except HTTPException as error:
            if isinstance(error.detail, str):
                return PlainTextResponse(error.detail, error.status_code, error.headers)
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)  # FastAPI's may hold data
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            raise RuntimeError("The handler awaited a task that was cancelled.") from error
        if not isinstance(response, Response):
            raise TypeError(f"It returned a {type(response).__name__}. Return a Response, such as JSONResponse(...).")
        return response

    async def _send_response(self, response: Response) -> None:
        """An event stream has no end of its own, so it is ended when the server drains. Its client reconnects."""
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            return await response(self._scope, self._receive, self._send)
        sending = asyncio.create_task(response(self._scope, self._receive, self._send))
        draining = asyncio.create_task(self._service.runtime.draining.wait())
        try:
            await asyncio.wait([sending, draining], return_when=asyncio.FIRST_COMPLETED)
            if self._finished:  # only its background task is left
                await asyncio.wait([sending])
        finally:
            sending.cancel()
            draining.cancel()
            await asyncio.wait([sending])
        if not sending.cancelled():
            return sending.result()
        if not self._started:
            await self._send({"type": "http.response.start", "status": 200, "headers": response.raw_headers})
        return await self._send({"type": "http.response.body", "body": b""})

    async def _receive(self) -> Event:
        if self._body is None:
            return await self._exchange.receive()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def _send(self, event: Event) -> None:
        if event["type"] == "http.response.start":
            headers = _checked_head(event["status"], event["headers"])
            if b"access-control-allow-origin" not in dict(headers):
                headers += self._exchange.extra
            event = {**event, "headers": headers}
        try:
            await self._exchange.emit(event)
        except OSError as error:
            raise _ClientLeftError from error
        self._started = True
        self._finished = event["type"] == "http.response.body" and not event.get("more_body")
        if event.get("more_body"):
            await asyncio.sleep(0)  # or a stream that never waits would not notice that its client has left


def _checked_head(status: int, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """The headers to send (RFC 9110). A handler may have taken them from a user, or from another server's response."""
    if not 200 <= status <= 599:  # after a 1xx, the client would take the body for the next response
        raise ValueError(f"A response's status is from 200 to 599, not {status}.")
    checked = []
    for name, value in headers:
        if not _FIELD_NAME.fullmatch(name) or _CONTROL.search(value):
            raise ValueError("A response header has a character that HTTP does not allow, such as a line break.")
        if name == b"connection":
            checked.append((name, value.lower()))
        elif name != b"date" and (name, status) != (b"content-length", 204):  # the server adds its own date
            checked.append((name, value))
    return checked


class _ClientLeftError(Exception):
    pass
