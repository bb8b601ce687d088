"""A server of 2025-11-25 or earlier, made to look like one of 2026-07-28."""

import asyncio
import logging
from contextlib import suppress

from .._protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    OLD_NOT_FOUND,
    ProtocolError,
    error_object,
    quoted,
)
from .._protocol.messages import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    OLD_REVISIONS,
    REVISION,
    SERVER_INFO_KEY,
    VERSION_KEY,
    Json,
    Request,
    RequestId,
    declares,
)
from .._protocol.methods import CHANGES, ROUND_PARAMS
from .errors import InvalidReply, RemoteError, StatusError
from .link import ASKING, FAILURES, Extra, Link, log, member
from .old_errors import required_visits, update_code
from .old_listen import Listeners
from .session import Owner, ServerSession

_QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_NEW_META = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY, LOG_LEVEL_KEY)
_MODES = "2025-11-25"  # the revision that gave `elicitation` and `sampling` members
_VISITS = 3
_OPEN_QUESTIONS = 100


class OldSession(ServerSession):
    """A session that begins with `initialize`, and translates between the server's revision and 2026-07-28."""

    def __init__(self, link: Link, owner: Owner, revision: str) -> None:
        super().__init__(link, owner)
        self.revision = revision
        self._server_capabilities: Json = {}
        self._log_level = len(LOG_LEVELS)
        self._listeners = Listeners(self)
        self._calls: dict[Request, Extra] = {}
        self._questions: dict[RequestId, tuple[asyncio.Task[None], Request | None]] = {}
        self._headers: Extra = {}

    async def start(self, headers: Extra) -> None:
        self._headers = headers
        capabilities = {name: value for name, value in self.owner.capabilities.items() if name != "extensions"}
        result = await self._initialize(capabilities if self.revision >= _MODES else _without_modes(capabilities))
        revision = result.get("protocolVersion")
        if revision not in OLD_REVISIONS:
            raise InvalidReply(self.link.name, f"it speaks revision {quoted(revision)}, which this client does not.")
        self.revision = self.link.old_revision = str(revision)
        self._server_capabilities = member(result, "capabilities")
        self.discovery = {
            "resultType": "complete",
            "supportedVersions": [revision],
            "capabilities": {name: value for name, value in self._server_capabilities.items() if name != "tasks"},
            "_meta": {SERVER_INFO_KEY: member(result, "serverInfo")},
            "ttlMs": 0,
            "cacheScope": "private",
        }
        if "instructions" in result:
            self.discovery["instructions"] = result["instructions"]
        await self._send_initialized()
        # Many servers put their questions on the standing stream, not on the call's own.
        if capabilities.keys() & _QUESTIONS.values():
            await self.link.watch(headers, self._listeners.interrupt)

    async def _initialize(self, capabilities: Json, *, first: bool = True) -> Json:
        """Send `initialize`. Older Java servers refuse a capability that they do not know, and are offered less."""
        params = {"protocolVersion": self.revision, "capabilities": capabilities, "clientInfo": self.owner.info}
        try:
            return await self.ask("initialize", params, self._headers)
        except (RemoteError, StatusError) as error:
            fewer = _fewer_capabilities(capabilities, error)
            if fewer == capabilities:
                raise
            # One crash could be any server's bad luck, which should not cost the session a capability.
            if first and isinstance(error, StatusError) and error.transient:
                fewer = capabilities
        log.info("%s refused `initialize`, which is tried again", self.link.name)
        return await self._initialize(fewer, first=False)

    async def _send_initialized(self) -> None:
        """Some servers answer every notification with an error, and work all the same."""
        try:
            await self.link.send({"jsonrpc": "2.0", "method": "notifications/initialized"}, self._headers)
        except (RemoteError, StatusError) as error:
            if not _is_refusal(error):
                raise
            log.info("%s refused `notifications/initialized`", self.link.name)

    def _relays_to_new_client(self, request: Request) -> bool:
        return self.owner.relays and request.revision == REVISION

    def _meta(self, request: Request | None) -> Json:
        return {name: value for name, value in request.meta.items() if name not in _NEW_META} if request else {}

    async def _call(self, request: Request, headers: Extra) -> Json:
        self._headers = headers
        if request.method == "server/discover":
            return dict(self.discovery)
        if request.method == "subscriptions/listen":
            return await self._listeners.serve(request, headers)
        await self._lower_log_level(request, headers)
        if request.method in ASKING:
            self._calls[request] = headers
        try:
            return await self._forward_after_visits(request, headers)
        except BaseException as error:
            for task, cause in self._questions.values():
                if cause is request:
                    task.cancel()
            if isinstance(error, RemoteError) and self._relays_to_new_client(request):
                update_code(error, request)
            elif isinstance(error, RemoteError) and error.code == OLD_NOT_FOUND and "uri" in request.params:
                error.code = INVALID_PARAMS
            raise
        finally:
            self._calls.pop(request, None)

    async def _forward_after_visits(self, request: Request, headers: Extra) -> Json:
        """Forward a request. A 2025-11-25 server may first need the user to visit some URLs."""
        askers = (self.owner.capabilities, request.capabilities)
        can_open_urls = request.method in ASKING and all(declares(each, "elicitation", "url") for each in askers)
        for _ in range(_VISITS if can_open_urls else 0):
            try:
                return await self._forward(request, headers)
            except RemoteError as error:
                if not (visits := required_visits(error)):
                    raise
                for visit in visits:
                    if (await self._answer("elicitation/create", visit, request)).get("action") != "accept":
                        raise
        return await self._forward(request, headers)

    async def _forward(self, request: Request, headers: Extra) -> Json:
        params = {name: value for name, value in request.params.items() if name not in ROUND_PARAMS}
        if request.method != "tools/call" or not declares(
            self._server_capabilities, "tasks", "requests", "tools", "call"
        ):
            return await self.ask(request.method, params, headers, request)
        if not self.known_tools.listed:
            await self._list_tools(headers)
        if str(params.get("name")) not in self.known_tools.task_only:
            return await self.ask(request.method, params, headers, request)
        return await self._run_task(request, params, headers)

    async def _run_task(self, request: Request, params: Json, headers: Extra) -> Json:
        created = await self.ask(request.method, params | {"task": {}}, headers, request)
        if "task" not in created:
            return created
        task = {"taskId": member(created, "task").get("taskId")}
        try:
            return await self.ask("tasks/result", task, headers, request)
        except asyncio.CancelledError:
            self.link.run_in_background(lambda: self.ask("tasks/cancel", task, headers))
            raise
        except FAILURES as error:
            if isinstance(error, RemoteError) and not error.retryable:
                raise
            # Not the error itself, which may say that nothing was sent.
            raise InvalidReply(self.link.name, "it started a task, whose result could not be fetched.") from error

    async def _lower_log_level(self, request: Request, headers: Extra) -> None:
        """The session's level is the lowest that any request asked for; each request gets only its own."""
        level = _rank(request.meta.get(LOG_LEVEL_KEY))
        if level < self._log_level and "logging" in self._server_capabilities:
            with suppress(ProtocolError):
                await self.ask("logging/setLevel", {"level": LOG_LEVELS[level]}, headers)
            self._log_level = level
            await self.link.watch(headers, self._listeners.interrupt)

    async def _handle(self, request: Request | None, message: Json) -> None:
        method, params = message["method"], message["params"]
        if isinstance(id := message.get("id"), int | str):
            if request is None and len(self._calls) == 1:  # only one call can have caused the question
                request = next(iter(self._calls))
            self._start_reply(id, method, params, request)
        elif method == "notifications/cancelled":
            if isinstance(id := params.get("requestId"), int | str) and id in self._questions:
                self._questions[id][0].cancel()
        elif method in CHANGES:
            self._listeners.publish(method, params)
            await self._tell_owner(method, params)
        elif method == "notifications/progress":
            await super()._handle(request, message)
        elif method == "notifications/message" and request is not None:
            if _wants_log(request, params.get("level")):
                await super()._handle(request, message)
        else:
            await super()._handle(None, message)

    def _start_reply(self, id: RequestId, method: str, params: Json, request: Request | None) -> None:
        if id in self._questions or len(self._questions) >= _OPEN_QUESTIONS:
            self.link.remark(logging.WARNING, "has too many questions open, or reused an id; one was ignored")
            return
        task = self.link.spawn(self._reply(id, method, params, request))
        self._questions[id] = task, request
        task.add_done_callback(lambda _: self._questions.pop(id))

    async def _reply(self, id: RequestId, method: str, params: Json, request: Request | None) -> None:
        headers = self._calls.get(request, self._headers) if request else self._headers
        try:
            outcome = {"result": await self._answer(method, params, request)}
        except ProtocolError as error:
            outcome = {"error": error_object(error)}
        except Exception:
            log.exception("The callback for a question from %s failed", self.link.name)
            outcome = {"error": {"code": INTERNAL_ERROR, "message": "The client could not answer."}}
        try:
            await self.link.send({"jsonrpc": "2.0", "id": id} | outcome, headers)
        except FAILURES as error:
            log.warning("An answer was not delivered: %s", error)

    async def _answer(self, method: str, params: Json, request: Request | None) -> Json:
        if method == "ping":
            return {}
        if self.owner.answer is None or _QUESTIONS.get(method) not in self.owner.capabilities:
            raise ProtocolError(METHOD_NOT_FOUND, f"This client does not answer {quoted(method)}.")
        if request and self._relays_to_new_client(request):
            params = {name: value for name, value in params.items() if name != "elicitationId"}
        return await self.owner.answer(method, params, request)


def _is_refusal(error: RemoteError | StatusError) -> bool:
    """Whether the server itself turned a message down, and was not merely busy or out of reach."""
    if isinstance(error, RemoteError):
        return not error.retryable
    return error.status == 500 or not error.transient


def _without_modes(capabilities: Json) -> Json:
    """The capabilities as they were written before 2025-11-25, when `elicitation: {}` meant forms."""
    older: Json = capabilities | {name: {} for name in ("elicitation", "sampling") if name in capabilities}
    if not declares(capabilities, "elicitation", "form"):
        older.pop("elicitation", None)
    return older


def _fewer_capabilities(capabilities: Json, error: RemoteError | StatusError) -> Json:
    """What to offer after `initialize` failed. The same capabilities, if they cannot be the cause."""
    if not _is_refusal(error) or getattr(error, "status", None) in (404, 405):
        return capabilities
    if (older := _without_modes(capabilities)) != capabilities:
        return older
    said = error.message if isinstance(error, RemoteError) else error.cause
    return {name: value for name, value in capabilities.items() if name != "elicitation" or name not in said}


def _wants_log(request: Request, level: object) -> bool:
    return level in LOG_LEVELS and _rank(level) >= _rank(request.meta.get(LOG_LEVEL_KEY))


def _rank(level: object) -> int:
    """A log level's place in order of severity. A missing or unknown level ranks above all."""
    return LOG_LEVELS.index(level) if level in LOG_LEVELS else len(LOG_LEVELS)
