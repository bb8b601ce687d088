"""An old server's questions as `input_required`.

The server waits for its answer in the middle of a call. So that call is parked on the replica that made it, and
the `requestState` says which replica that is.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from ..._cluster.relay import MovedError, OutcomeLostError, Procedure, Relay
from ..._oauth.credentials import AuthError
from ..._outbound.connection import Check, ServerConnection
from ..._outbound.errors import ConnectError, ConnectionLost, RemoteError
from ..._outbound.link import FAILURES, Extra, Target
from ..._outbound.session import ServerSession
from ..._protocol.envelope import mapping
from ..._protocol.errors import (
    ERROR_KEY,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_STATE,
    METHOD_NOT_FOUND,
    ProtocolError,
    foreign_state,
    quoted,
)
from ..._protocol.headers import NAMED_BY
from ..._protocol.messages import REVISION, Json, Request, declares
from ..._protocol.methods import ASKING
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._values.digest import canonical, random_id
from ..config import schema
from ..routed import DISCOVER, LISTEN, identity
from .errors import CredentialsRefused, HandshakeRefused, UpstreamErrorCodec
from .watchdog import Watchdog

_STATE_PREFIX = "parked."
_UNWATCHED = (LISTEN, DISCOVER)  # one never ends, and the other may be answered without the child
_RESULT_KEPT_FOR = 60  # how long a result waits for a client that lost it
_CLIENT_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
_GONE = (
    "The call that asked this is no longer waiting, so the answer was not delivered. Whatever it did before it "
    "asked still stands. To start it anew, call again without the requestState."
)


def required_capability(method: str, params: Json) -> tuple[str, ...]:
    """The capability that a client must have to answer a question."""
    if method == "elicitation/create":
        return "elicitation", str(params.get("mode", "form"))
    if method == "roots/list":
        return ("roots",)
    if "tools" in params:
        return "sampling", "tools"
    return ("sampling",)


class _BridgedCall:
    """One call to an old server. To the client it is a request for each round, and `round` is the latest."""

    task: asyncio.Task[None]

    def __init__(self, request: Request, headers: Extra) -> None:
        self.id = random_id()
        self.headers = dict(headers)  # an answer is sent with these
        self.began = time.monotonic()
        self.round = request
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self.outcome: Json | Exception = ProtocolError(
            INTERNAL_ERROR, "The call was cancelled. It may have had effects."
        )
        self.changed = asyncio.Event()
        self.waiters = 0
        self.expiry: asyncio.TimerHandle | None = None

    async def forward(self, message: Json) -> None:
        """Pass a notification on. Each round has a stream and a progress token of its own."""
        if message["method"] == "notifications/progress":
            if (token := self.round.meta.get("progressToken")) is None:
                return
            message = message | {"params": message["params"] | {"progressToken": token}}
        if self.waiters:
            await self.round.send(message)

    async def ask(self, method: str, params: Json) -> Json:
        key, answer = random_id(), asyncio.get_running_loop().create_future()
        params = {name: value for name, value in params.items() if name != "task"}
        self.questions[key] = {"method": method, "params": params}, answer
        self.changed.set()
        try:
            return dict(await answer)
        finally:
            self.questions.pop(key, None)

    def ended(self, _: object) -> None:
        self.changed.set()
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(ProtocolError(INVALID_PARAMS, "The call ended before its client answered."))


class ParkedCalls:
    """The calls to one upstream that wait for an answer on this replica."""

    def __init__(self, name: str, runtime: Runtime, relay: Relay) -> None:
        self.runtime = runtime
        self._name = name
        self._relay = relay
        self._calls: dict[str, _BridgedCall] = {}
        self._procedure = Procedure(f"parked calls of {name}", self._answer_relayed, UpstreamErrorCodec(name))
        relay.register(self._procedure)

    async def resume(self, request: Request, headers: Extra) -> Json | None:
        """Continue a parked call, on whichever replica. None if the state is not ours: it may be the upstream's.

        `headers` replace those that the call began with, whose token may have expired since.
        """
        token = request.params["requestState"]
        if type(token) is not str or not token.startswith(_STATE_PREFIX) or request.method not in ASKING:
            return None
        sealer = await self.runtime.sealer()
        if (found := sealer.open(token.removeprefix(_STATE_PREFIX), self._binding(request), tuple[str, str])) is None:
            return None
        replica, call = found
        if replica == self._relay.id:
            return await self._answer(call, request, headers)
        try:
            return await self._relay.call(replica, self._procedure, {"call": call, "headers": dict(headers)}, request)
        except MovedError:
            raise ProtocolError(INVALID_PARAMS, _GONE, {ERROR_KEY: INVALID_STATE}) from None
        except OutcomeLostError as error:
            raise ConnectionLost(self._name, str(error)) from error

    async def _answer_relayed(self, argument: Json, request: Request) -> Json:
        return await self._answer(argument["call"], request, argument.get("headers", {}))

    async def _answer(self, id: str, request: Request, headers: Extra) -> Json:
        if (call := self._calls.get(id)) is None:
            raise ProtocolError(INVALID_PARAMS, _GONE, {ERROR_KEY: INVALID_STATE})
        call.headers |= headers
        for key, response in mapping(request.params, "inputResponses").items():
            if type(response) is dict and key in call.questions:
                _, answer = call.questions.pop(key)
                if not answer.done():
                    answer.set_result(response)
        return await self.follow(call, request)

    async def follow(self, call: _BridgedCall, request: Request) -> Json:
        """The call's result, or else its next questions."""
        call.round = request
        call.waiters += 1
        try:
            while not call.task.done() and not call.questions:
                call.changed.clear()
                await call.changed.wait()
            if not call.task.done():
                return await self._park(call, request)
        except BaseException:
            if call.waiters == 1:
                call.task.cancel()
            raise
        finally:
            call.waiters -= 1
        if call.expiry is not None:
            self._keep(call, _RESULT_KEPT_FOR)
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    async def _park(self, call: _BridgedCall, request: Request) -> Json:
        questions = {key: question for key, (question, _) in call.questions.items()}
        ttl = self.runtime.limits.question_ttl
        try:
            await self._relay.join()
            token = (await self.runtime.sealer()).seal((self._relay.id, call.id), self._binding(request), ttl)
        except StoreError as error:  # the call has begun, so this is no refusal
            raise ConnectionLost(self._name, "the store failed while it was asking a question.") from error
        self._keep(call, ttl)
        return {"resultType": "input_required", "inputRequests": questions, "requestState": _STATE_PREFIX + token}

    def _keep(self, call: _BridgedCall, seconds: float) -> None:
        if call.expiry is not None:
            call.expiry.cancel()
        self._calls[call.id] = call
        call.expiry = asyncio.get_running_loop().call_later(seconds, self._expire, call)

    def _expire(self, call: _BridgedCall) -> None:
        if call.waiters:
            self._keep(call, _RESULT_KEPT_FOR)
        else:
            del self._calls[call.id]
            call.task.cancel()

    def _binding(self, request: Request) -> str:
        """What a state is sealed for, so that it continues only the same call by the same caller."""
        named = request.params.get(NAMED_BY[request.method])
        arguments = canonical(mapping(request.params, "arguments"))
        return self.runtime.key("parked", self._name, identity(request.caller), request.method, named, arguments)


class Bridge:
    """A connection on which no server asks anything: it answers `input_required` instead."""

    def __init__(
        self, target: Target, spec: schema.UpstreamConfig, parked: ParkedCalls, revision: str | None = None
    ) -> None:
        self.connection = ServerConnection(
            target,
            capabilities={name: _CLIENT_CAPABILITIES[name] for name in spec.questions},
            answer=self._asked,
            revision=revision,
            max_bytes=spec.max_result_bytes,
            max_bytes_setting="maxResultBytes",
            connect_timeout=spec.timeout,
        )
        self.watchdog = Watchdog(target.name, spec) if spec.command else None
        self._parked = parked
        self._calls: dict[Request, _BridgedCall] = {}
        self._ready: ServerSession | None = None
        self._handshakes: set[asyncio.Timeout] = set()
        self._requests = 0
        self._listeners = 0  # of those requests
        self._used = time.monotonic()

    @property
    def idle(self) -> float:
        """For how many seconds no request or parked call has used it."""
        if self._requests or self._calls:
            return 0
        return time.monotonic() - self._used

    @property
    def busy(self) -> bool:
        """Whether to close it would cut a call short. A listener simply listens again."""
        return self._requests > self._listeners or bool(self._calls)

    async def aclose(self) -> None:
        while self._handshakes:  # closing would wait for them, and the server may be stuck
            self._handshakes.pop().reschedule(0)
        await self.connection.close()

    async def open(self, headers: Extra) -> ServerSession:
        session = self._ready
        if session is None or session.link.ended.is_set():
            session = await self._connect(headers)
            # Either sends a ping first. What a server asks as it starts belongs to no call, and some would take a
            # caller's roots as their sandbox.
            if self.watchdog is not None:
                await self.watchdog.watch(session)
            elif session.revision != REVISION:
                with suppress(*FAILURES, TimeoutError):
                    await asyncio.wait_for(session.ask("ping", {}, headers), 5)
            self._ready = session
        return session

    async def _connect(self, headers: Extra) -> ServerSession:
        name, handshake = self.connection.name, asyncio.timeout(None)
        try:
            async with handshake:
                self._handshakes.add(handshake)
                return await self.connection.open(headers)
        except TimeoutError:
            raise ConnectError(name, "it was closed before it had connected.") from None
        except AuthError as error:
            raise CredentialsRefused.of(name, error) from None
        except RemoteError as error:
            if error.retryable:
                raise
            # It is no answer to the request in hand, which was never sent.
            cause = f"it answered the handshake with error {error.code}, {quoted(error.message)}."
            raise HandshakeRefused(name, cause) from None
        finally:
            self._handshakes.discard(handshake)

    async def __call__(self, request: Request, headers: Extra, check: Check | None = None) -> Json:
        self._requests += 1
        self._listeners += request.method == LISTEN
        try:
            session = await self.open(headers)
            if self.watchdog is not None and request.method not in _UNWATCHED:
                await self.watchdog.wait_for_turn(identity(request.caller))
                session = await self.open(headers)  # the child may have ended meanwhile
            if session.revision == REVISION or request.method not in ASKING:
                return await self._send(request, headers, check)
            if request.params.get("requestState"):  # an old server would ignore it, and start the call again
                raise foreign_state()
            call = _BridgedCall(request, headers)
            inner = replace(request, send=call.forward, extensions=request.extensions.inherited())
            self._calls[inner] = call
            call.task = self._parked.runtime.spawn(self._run(call, inner, check), daemon=True)
            call.task.add_done_callback(call.ended)
            call.task.add_done_callback(lambda _: self._calls.pop(inner))
            return await self._parked.follow(call, request)
        except AuthError as error:
            raise CredentialsRefused.of(self.connection.name, error) from None
        finally:
            self._requests -= 1
            self._listeners -= request.method == LISTEN
            self._used = time.monotonic()

    async def _send(self, request: Request, headers: Extra, check: Check | None) -> Json:
        if self.watchdog is None or request.method in _UNWATCHED:
            return await self.connection(request, headers, check)
        with self.watchdog.working():
            result = await self.connection(request, headers, check)
        if result.get("resultType") == "task":
            self.watchdog.note_task()
        return result

    async def _run(self, call: _BridgedCall, request: Request, check: Check | None) -> None:
        try:
            call.outcome = await self._send(request, call.headers, check)
        except Exception as error:
            call.outcome = error
        finally:
            self._used = time.monotonic()

    async def _asked(self, method: str, params: Json, request: Request | None) -> Json:
        call = self._calls.get(request) if request else self._guess_asking_call()
        if call is None:
            raise ProtocolError(METHOD_NOT_FOUND, "There is no one call whose client could be asked this.")
        needed = required_capability(method, params)
        if not declares(call.round.capabilities, *needed):
            raise ProtocolError(METHOD_NOT_FOUND, f"The client does not have the capability {'.'.join(needed)!r}.")
        answer = await call.ask(method, params)
        if self.watchdog is not None:
            self.watchdog.note_work()
        return answer

    def _guess_asking_call(self) -> _BridgedCall | None:
        """On stdio, nothing says which call asks. A wrong guess is harmless only among one caller's calls."""
        calls = list(self._calls.values())
        if len({identity(call.round.caller) for call in calls}) != 1:
            return None
        calls = [call for call in calls if not call.questions and call.waiters] or calls
        return next(call for call in calls if call.began > calls[-1].began - 1)
