"""Makes the audit log's record of each tool call. It reads no more of a call than its name, unless values are kept."""

import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from .._audit.buffer import AuditBuffer
from .._audit.records import NAME_BYTES, EndedCall, storable
from .._inbound.refusals import tool_of
from .._operations.errors import Refusal
from .._operations.round import Round
from .._operations.run_options import WorkerRun
from .._protocol.errors import ERROR_KEY, ProtocolError
from .._protocol.messages import Handler, Json, Middleware, Request, needs_of
from .._protocol.request_extensions import AuditNote, SpanTags
from .._runtime.providers import providers
from .._runtime.runtime import Runtime
from .._values.digest import preview

_BY_REASON = {
    "pending": "pending",
    "idempotency_key_in_progress": "pending",
    "outcome_unknown": "in_doubt",
    "secret_detected": "denied",
    "rate_limited": "denied",
}
_BY_RESULT_TYPE = {"input_required": "asked", "task": "pending", "paused": "pending", "cancelled": "cancelled"}
_TRACEPARENT = re.compile("[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-")


class Auditor:
    def __init__(self, runtime: Runtime, redact: Callable[[Any], Any] | None) -> None:
        self._keeps_values = runtime.settings.audit_values
        self._redact = redact
        self._buffer = runtime.local(AuditBuffer, partial(AuditBuffer, runtime))
        self._current_span: Callable[[], Any] | None = None
        if "traces" in providers():
            from opentelemetry.trace import get_current_span

            self._current_span = get_current_span

    def observe(self, request: Request, call: Handler) -> Awaitable[Json]:
        """The middleware that stands outside all others."""
        if request.method != "tools/call":
            return call(request)
        return self._record(request, call, "worker" if request.extensions.get(WorkerRun) else None)

    def following(self, layer: Middleware) -> Middleware:
        """A middleware that also records the other tools which `layer` calls, as search and code mode do."""

        def followed(request: Request, call_next: Handler) -> Awaitable[Json]:
            called = tool_of(request)

            def onward(passed: Request) -> Awaitable[Json]:
                if passed.method != "tools/call" or tool_of(passed) == called:
                    return call_next(passed)
                return self._record(passed, call_next, called or request.method)

            return layer(request, onward)

        followed.needs = needs_of(layer)  # type: ignore[attr-defined]
        return followed

    async def _record(self, request: Request, call: Handler, via: str | None) -> Json:
        """The buffer is given nothing of the request that could be large."""
        note, began, extensions = AuditNote(), time.time(), request.extensions
        extensions.add(note)
        details: Json = {"via": storable(via)} if via else {}
        name = request.params.get("name")  # before a middleware changes the params in place
        if self._keeps_values:
            details["arguments"] = self._arguments(request)
        outcome, reason = "cancelled", None
        try:
            result = await call(request)
            if result.get("isError"):
                outcome, reason = _outcome_of_failure(result.get("_meta"))
            else:
                outcome = _BY_RESULT_TYPE.get(str(result.get("resultType")), "ok")
            return result
        except Exception as error:
            outcome, reason = _outcome_of_error(error)
            raise
        finally:
            if note.round is None:
                operation = extensions[SpanTags].get("nonstick.operation.id")  # it may have run on another replica
            else:
                operation = _note_operation(note.round, note, details, failed=outcome == "error")
            if reason is not None:
                details["reason"] = storable(reason)
            tool = (note.tool or (name if type(name) is str else ""))[: NAME_BYTES + 1]
            outcome, trace = note.outcome or outcome, self._trace(request)
            self._buffer.add(
                EndedCall(began, time.time(), request.caller, tool, outcome, note.approver, operation, trace, details)
            )

    def _arguments(self, request: Request) -> str:
        """As text, so that nothing in them can make a database refuse the batch."""
        arguments = request.params.get("arguments") or {}
        try:
            text = preview(self._redact(arguments) if self._redact else arguments)
        except (ValueError, RecursionError):
            return "(They have no JSON form.)"
        if text.startswith(b'"'):  # they were cut short
            return msgspec.json.decode(text, type=str)
        return text.decode()

    def _trace(self, request: Request) -> str | None:
        if self._current_span is not None and (id := self._current_span().get_span_context().trace_id):
            return f"{id:032x}"
        parent = request.meta.get("traceparent")
        if not parent and request._headers and b"traceparent" in request._headers:
            parent = request.header("traceparent")
        found = _TRACEPARENT.match(parent) if type(parent) is str else None
        return found[1] if found else None


def _outcome_of_error(error: Exception) -> tuple[str, str | None]:
    if isinstance(error, Refusal):
        return _outcome_of_failure({ERROR_KEY: error.reason})
    if not isinstance(error, ProtocolError):
        return "error", None
    outcome, reason = _outcome_of_failure(error.data)
    return "denied" if error.status in (401, 403) else outcome, reason


def _outcome_of_failure(data: object) -> tuple[str, str | None]:
    reason = data.get(ERROR_KEY) if type(data) is dict else None
    if type(reason) is not str:
        return "error", None
    return _BY_REASON.get(reason, "error"), reason


def _note_operation(round: Round, note: AuditNote, details: Json, *, failed: bool) -> str | None:
    """Add what the call's operation knows, and give its id. None if it was never stored."""
    if "operation" not in vars(round) or (record := round.operation.record) is None:
        return None
    if "nonstick.operation.repeat" in round.tags:
        details["repeat"] = True
    decision = record.decision
    if decision is not None and not any(wait.kind == "approval" for wait in record.open_waits.values()):
        if decision.verdict == "yes":
            note.approver = note.approver or decision.by
        else:
            details["rejected_by"] = storable(decision.by)
            if failed:
                note.outcome = note.outcome or "denied"
    return round.operation.id
