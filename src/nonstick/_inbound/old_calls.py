"""Requests from clients of earlier revisions, turned into calls of the one core."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from .._limits import Limits, setting_name
from .._protocol import eras
from .._protocol.envelope import log_level, mapping, string
from .._protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    ProtocolError,
    error_result,
    for_the_model,
    quoted,
)
from .._protocol.messages import LOG_LEVEL_KEY, LOG_LEVELS, Caller, Json, Request
from .._protocol.rounds import TooManyRoundsError, run_rounds
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from . import old_sessions
from .old_resumption import RESUMING_REVISION
from .service import Peer, Service, check_followable

if TYPE_CHECKING:
    from .old_steps import FinishedSteps

_SUBSCRIPTIONS = 100
_URI_LENGTH = 8192

log = logging.getLogger("nonstick")


class _UnansweredError(Exception):
    """A call cannot go on after its question. `details` are for a tool error's `_meta`."""

    def __init__(self, cause: str, advice: str = "", **details: object) -> None:
        super().__init__(f"{cause} {advice}".rstrip())
        self.cause = cause
        self.details = details


def session(peer: Peer) -> eras.OldClientSession:
    return eras.read_session(peer.session)


def cancel_key(peer: Peer, id: object) -> tuple[object, ...]:
    return peer.session, peer.caller.issuer, peer.caller.subject, id


async def call(service: Service, peer: Peer, request: Request) -> Json:
    """Serve one request, with its result or error in the terms of the client's revision."""
    key = cancel_key(peer, request.id)
    if peer.session:
        service.cancellable[key] = peer.cancellation
    try:
        if request.method in _SESSION_METHODS:
            return await _SESSION_METHODS[request.method](service, peer, request)
        if request.revision == RESUMING_REVISION:
            # The peer and the request hold each other, and that cycle must not keep the arguments in memory.
            peer.resumable = replace(request, params={}, meta={})
        # The core sends every log message, and the level is looked up only if there is one.
        request.meta[LOG_LEVEL_KEY] = LOG_LEVELS[0]
        peer.admit = _LogFilter(service.runtime, peer.caller, peer.session)
        return eras.old_result(await _rounds(service, peer, request), request.revision)
    except _UnansweredError as error:
        if request.method == "tools/call":
            return error_result(str(error), None, **error.details)
        raise ProtocolError(INTERNAL_ERROR, str(error), status=200) from None
    except ProtocolError as error:
        if error.code == MISSING_CAPABILITY and request.method == "tools/call":
            return eras.old_result(for_the_model(error) or error_result(error.message), request.revision)
        raise eras.old_error(error) from None
    except StoreError as error:
        raise eras.old_error(service.runtime.outage(error)) from None
    finally:
        if service.cancellable.get(key) is peer.cancellation:
            del service.cancellable[key]


class _LogFilter:
    """Lets through all but the log messages below the level that the client has set."""

    def __init__(self, runtime: Runtime, caller: Caller, session: str) -> None:
        self._runtime = runtime
        self._caller = caller
        self._session = session
        self._level: str | None = None

    async def __call__(self, message: Json) -> bool:
        if message["method"] != "notifications/message":
            return True
        if self._level is None:
            self._level = await self._chosen_level()
        return log_level(message["params"]["level"]) >= log_level(self._level)

    async def _chosen_level(self) -> str:
        key = old_sessions.preferences_key(self._runtime, self._caller, self._session)
        try:
            return (await old_sessions.preferences(self._runtime, key)).level
        except StoreError:
            return old_sessions.Preferences().level


async def _rounds(service: Service, peer: Peer, request: Request) -> Json:
    """Play a new client's part: put each question to the old one, then call again with the answers."""
    steps: FinishedSteps | None = None

    async def send(continuation: Json) -> Json:
        nonlocal steps
        result = await service.call(replace(request, params=request.params | continuation) if continuation else request)
        if result.get("resultType") == "input_required" and "nonstick/finished" in result.get("_meta", ()):
            from .old_steps import FinishedSteps

            steps = FinishedSteps.before(result) or steps
        return result

    async def answer(questions: Json, _: int) -> Json:
        return {key: await _ask(service.runtime, peer, each, request.revision) for key, each in questions.items()}

    try:
        result = await _play_rounds(service.runtime, send, answer)
    except (_UnansweredError, ProtocolError) as error:
        if steps is None:
            raise
        if isinstance(error, _UnansweredError):
            raise _UnansweredError(error.cause, steps.note, **steps.details) from None
        if (reason := steps.misleading_reason(error)) is None:
            raise steps.with_error(error) from None
        cause = f"The server could not go on after the question ({reason})."
        raise _UnansweredError(cause, steps.note, **steps.details) from None
    return result if steps is None else steps.with_result(result)


async def _play_rounds(
    runtime: Runtime, send: Callable[[Json], Awaitable[Json]], answer: Callable[[Json, int], Awaitable[Json]]
) -> Json:
    try:
        return await run_rounds(send, answer)
    except TooManyRoundsError as error:
        hint = "" if error.idle else " Perhaps the answers were not valid."
        raise _UnansweredError(f"The call was given up, because the server {error}.{hint}") from None
    except StoreError as error:
        raise runtime.outage(error) from None


async def _ask(runtime: Runtime, peer: Peer, question: Json, revision: str) -> Json:
    if peer.cancellation.abandoned:
        raise _UnansweredError("The client left.")
    peer.can_stream = True
    withdrawal: Json = {}

    async def put(id: str) -> None:
        withdrawal["requestId"] = id
        await peer.send(eras.old_question(question, revision, id))

    # At shutdown, an answer over HTTP can still come by way of another replica. Half the time is kept for what follows.
    over_http = peer.headers is not None
    grace = runtime.limits.shutdown / 2 if over_http else 0
    if (response := await old_sessions.ask(runtime, peer.caller, put, grace=grace)) is None:
        await peer.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": withdrawal})
        why = "the server is restarting" if runtime.draining.is_set() else _time_ran_out(runtime.limits)
        raise _UnansweredError(f"A question was not answered, because {why}.", "Call again to be asked again.")
    if not isinstance(response.get("result"), dict):
        raise _UnansweredError(f"The client refused {question['method']}: {quoted(response.get('error'))}")
    return dict(response["result"])


def _time_ran_out(limits: Limits) -> str:
    return f"its time ran out ({limits.question_ttl:g} s, set by {setting_name(limits, 'question_ttl')})"


async def take_response(service: Service, peer: Peer, message: Json) -> None:
    """Accept a client's answer to a question, whichever replica asked it."""
    response: Json = {name: message[name] for name in ("result", "error") if name in message}
    if not await old_sessions.answer(service.runtime, peer.caller, message.get("id"), response):
        raise ProtocolError(INVALID_REQUEST, "No such question is open: it was answered, timed out, or is not yours.")


async def discover(service: Service, request: Request) -> Json:
    return await service.call(replace(request, method="server/discover", params={}))


async def _initialize(service: Service, peer: Peer, request: Request) -> Json:
    peer.can_stream = False  # a stream's headers would leave before the session id is known
    request.revision = eras.negotiate(request.params.get("protocolVersion"))
    id = eras.session_id(request.revision, mapping(request.params, "capabilities"))
    request.capabilities = eras.read_session(id).capabilities
    result = eras.initialize_result(await discover(service, request), request.revision)
    client = mapping(request.params, "clientInfo").get("name")
    log.info("Client %s uses the old revision %s.", quoted(client), request.revision)
    peer.session = id
    return result


async def _ping(service: Service, peer: Peer, request: Request) -> Json:
    return {}


async def _change_session(service: Service, peer: Peer, change: Callable[[old_sessions.Preferences], None]) -> Json:
    if not peer.session:
        raise ProtocolError(INVALID_REQUEST, "Call initialize first, and send the Mcp-Session-Id that it gives.")
    key = old_sessions.preferences_key(service.runtime, peer.caller, peer.session)
    await old_sessions.update_preferences(service.runtime, key, change)
    return {}


async def _set_level(service: Service, peer: Peer, request: Request) -> Json:
    level = LOG_LEVELS[log_level(request.params.get("level"))]
    return await _change_session(service, peer, lambda chosen: setattr(chosen, "level", level))


async def _subscribe(service: Service, peer: Peer, request: Request) -> Json:
    if len(uri := string(request.params, "uri")) > _URI_LENGTH:
        raise ProtocolError(INVALID_PARAMS, f"A subscription's URI may have {_URI_LENGTH} characters.")

    def add(chosen: old_sessions.Preferences) -> None:
        chosen.uris = sorted({*chosen.uris, uri})
        if len(chosen.uris) > _SUBSCRIPTIONS:
            raise ProtocolError(INVALID_PARAMS, f"A client may have {_SUBSCRIPTIONS} subscriptions. End one first.")

    await check_followable(service.call, request, uri)
    return await _change_session(service, peer, add)


async def _unsubscribe(service: Service, peer: Peer, request: Request) -> Json:
    uri = string(request.params, "uri")
    return await _change_session(service, peer, lambda chosen: setattr(chosen, "uris", sorted({*chosen.uris} - {uri})))


async def _not_in_this_revision(service: Service, peer: Peer, request: Request) -> Json:
    raise ProtocolError(METHOD_NOT_FOUND, f"{request.method} is not served in revision {request.revision}.")


_SESSION_METHODS = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
} | dict.fromkeys(["subscriptions/listen", "tasks/get", "tasks/update", "tasks/cancel"], _not_in_this_revision)
