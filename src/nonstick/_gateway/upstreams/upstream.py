"""One upstream with its policy. Every request for it comes through here, whichever endpoint it came to."""

import asyncio
import math
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from ..._auth.verifier import scope_set
from ..._client.tracing import span
from ..._operations.links import suggest_gateway_key
from ..._outbound.errors import ConnectionLost, RemoteError, TimedOut, TransportError
from ..._outbound.link import OnStream
from ..._protocol.errors import (
    ERROR_KEY,
    INTERNAL_ERROR,
    UNAUTHORIZED,
    ProtocolError,
    ToolError,
    error_result,
    quoted,
    unavailable,
)
from ..._protocol.messages import ANONYMOUS, REVISION, Json, Request
from ..._protocol.request_extensions import AuditNote, Cancellation, SpanTags
from ..._runtime.backoff import retry_store
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._store.rows import NewValue
from ..apps.forwarding import passed_back
from ..config import schema
from ..policies.access import ToolRules
from ..policies.cache import UpstreamCache
from ..policies.chain import chain, needs_decoding, needs_name, policies_for
from ..policies.metrics import count_request
from ..routed import LISTEN, Routed, UpstreamTool, identity
from ..shared import Shared
from .errors import CredentialsRefused, NotConnectedError, SessionLost, SessionLostNotice
from .last_known import LastKnown
from .offerings import Offerings
from .pool import ReplicaPool, Targets, only_reads, repeatable
from .results import repair
from .timeouts import SharedTimeout

if TYPE_CHECKING:
    from .accounts import Accounts
    from .pinning import Pins

STUCK_AFTER = 8  # seconds without an answer to a list; some hosts give up on a server after ten
_WAIT_WHEN_STUCK = 1

_OUTCOME_BY_STATUS = {403: "forbidden", 429: "rate_limited"}


class Upstream:
    """Takes a request through the policies to the pool, and turns a failure into what the client is told."""

    def __init__(
        self, name: str, spec: schema.UpstreamConfig, targets: Targets, shared: Shared, pool: ReplicaPool | None = None
    ) -> None:
        """`pool` is that of an earlier config, whose children and sessions are to be kept."""
        self.name = name
        self.spec = spec
        self.scopes = scope_set(spec.scopes)
        self.is_app = name in shared.apps
        self.may_be_reloaded = shared.reloads
        self.accounts = _accounts(name, spec, shared)
        self.pool = pool = pool or ReplicaPool(name, spec, targets, shared, self.accounts)
        self._pins = pins = _pins(name, spec, shared)
        last_known = LastKnown(name, spec, shared, self._admit, lambda: pool.personal, pins)
        self.offerings = Offerings(name, spec, self, self._admit, lambda: pool.personal, last_known, pins)
        self.cache = UpstreamCache(
            name, shared.runtime, shared.cached, self.offerings.capabilities, lambda: pool.personal
        )
        self._shared = shared
        self._timeout = SharedTimeout(spec.timeout)
        self._rules = ToolRules(shared.top_level, name, spec)
        self._policies = policies_for(name, spec, shared, self.cache, self.accounts, self.offerings)
        self._chain = chain(self._policies, self._send)
        self.needs_name = needs_name([self._rules, *self._policies, pool, *filter(None, [pins])])

    def takes_verbatim(self, tool: UpstreamTool) -> bool:
        """Whether a call of this tool may pass through as bytes."""
        return not tool.needs_decoding and self.pool.takes_verbatim

    def is_stuck(self, seconds: float) -> bool:
        """Whether it fails its health checks, or has kept somebody waiting for a list for so long."""
        return self.pool.fails_checks or self.offerings.silent_for() > seconds

    @property
    def patience(self) -> float:
        """For how many seconds it is waited for by a request that another upstream can answer."""
        usual = self.spec.list_timeout or STUCK_AFTER
        return min(usual, _WAIT_WHEN_STUCK) if self.is_stuck(usual) else usual

    async def warm_up(self) -> None:
        """Get ready for clients. A pinned upstream then follows its pins, until this is cancelled."""
        if self._pins is None:
            await self._fetch_tools()
        else:
            await asyncio.gather(self._fetch_tools(), self._pins.follow(self.offerings.pins_changed))

    async def _fetch_tools(self) -> None:
        """Start it and fetch its tools before a client waits for that, unless it needs to know the caller."""
        if self.is_app:
            return
        starts_for_everybody = bool(self.spec.command and self.spec.shared)
        if self._shared.top_level.auth is not None and not self._shared.alone and not starts_for_everybody:
            return
        caller = replace(ANONYMOUS, scopes=self.scopes)
        with suppress(ProtocolError):
            # It is fetched as fresh so that no client, whose capabilities may matter, shares the answer.
            request = Request("tools/list", {}, 0, {}, {}, REVISION, caller)
            await self.offerings.fetch_without_deadline(request.method, request, fresh=True)

    async def __call__(self, request: Routed) -> Json:
        """Raises `ProtocolError`, or for a tool the `ToolError` of an operation."""
        request.extensions[SpanTags]["nonstick.upstream"] = self.name
        if request.tool is not None and (note := request.extensions.get(AuditNote)) is not None:
            note.tool = f"{self.name}/{request.tool.name}"
        if request.tool is not None and request.verbatim is None:
            _stream_when_upstream_does(request)
        outcome, began = "error", time.perf_counter()
        try:
            result = await self._chain(request)
            outcome = "tool_error" if result.get("isError") else "ok"
            return result
        except SessionLostNotice as notice:
            outcome = "session_lost"
            return error_result(notice.message, "session_lost")
        except ToolError:
            outcome = "tool_error"
            raise
        except TransportError as error:
            outcome = "unreachable"
            return self._failed(request, error)
        except NotConnectedError:
            outcome = "not_connected"
            raise
        except ProtocolError as error:
            outcome = _OUTCOME_BY_STATUS.get(error.status, "error")
            if request.tool is not None and not self._shared.top_level.confirm_by_link:
                suggest_gateway_key(self._shared.runtime, request, error)
            if isinstance(error, RemoteError) and error.retryable:
                _mark_retryable(error)
            raise
        except StoreError as error:
            raise self._shared.runtime.outage(error) from None
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            count_request(self._shared.runtime.metrics, self.name, request, outcome, time.perf_counter() - began)

    def _admit(self, listed: dict[str, Json]) -> dict[str, UpstreamTool]:
        """The tools that exist for callers. The policies are asked about each here, so that no call has to ask."""
        return {
            name: replace(tool, needs_decoding=needs_decoding(self._policies, tool))
            for name, tool in self._rules.admit(listed).items()
        }

    async def _send(self, request: Routed) -> Json:
        """The end of the chain."""
        if request.method.startswith("tasks/") and len(self.pool.groups[request.group]) > 1:
            request.replica = await self._maker_of_task(request)
        tracing = nullcontext() if request.verbatim else span(request.method, request.params, request.meta)
        try:
            with tracing, self._timeout.start() if request.method != LISTEN else nullcontext():
                result = await self.pool(request)
        except TimeoutError:
            limit = f"{self.spec.timeout:g} s, set by its entry's timeout"
            raise TimedOut(self.name, f"it did not answer within {limit}.") from None
        except SessionLost:
            raise SessionLostNotice(self.name) from None
        except RemoteError as error:
            if error.code == UNAUTHORIZED:  # passed on, it would tell the host that its token for the gateway is bad
                error.code, error.status = INTERNAL_ERROR, 502
            if _hides_doubt(error) and not only_reads(request):
                raise ConnectionLost(self.name, f"it answered {error.message!r}.") from None
            raise
        if result.get("resultType") == "task" and type(result.get("taskId")) is str:
            await self._record_task(request, result)
        if request.verbatim is None or request.verbatim.reply is None:
            repair(self.name, request, result)
        return result

    async def _record_task(self, request: Routed, task: Json) -> None:
        """A task keeps its id. This row says where it is, to the caller who started it and to nobody else."""
        runtime = self._shared.runtime
        key, ttl = task_key(runtime, request, task["taskId"]), runtime.limits.task_ttl
        if type(task.get("ttlMs")) is int:
            ttl += task["ttlMs"] / 1000
        place = NewValue(msgspec.json.encode((self.name, request.group)), ttl)

        async def write() -> None:
            if request.replica and len(self.pool.groups[request.group]) > 1:
                maker = NewValue(msgspec.json.encode(request.replica), ttl)
                await runtime.store.update(_maker_key(runtime, request, task["taskId"]), lambda _: maker)
            await runtime.store.update(key, lambda _: place)

        try:
            await write()
        except StoreError:  # the task exists, so its caller must hear of it all the same
            runtime.spawn(retry_store(write, self.spec.timeout))

    async def _maker_of_task(self, request: Routed) -> str | None:
        runtime = self._shared.runtime
        row = await runtime.store.get(_maker_key(runtime, request, str(request.params.get("taskId"))))
        return msgspec.json.decode(row.value, type=str) if row else None

    def _failed(self, request: Routed, error: TransportError) -> Json:
        """Tell the client that there was no usable reply, and whether it may send the request again."""
        said = f"The upstream {self.name} failed: {error.cause}"
        if isinstance(error, CredentialsRefused) and self.is_app:
            raise passed_back(error)
        if isinstance(error, CredentialsRefused):
            raise ProtocolError(INTERNAL_ERROR, f"{said} The gateway's config must give it others.", status=502)
        worth_retrying = not error.sent or (only_reads(request) and error.transient) or request.method == LISTEN
        if worth_retrying:
            raise unavailable("upstream_unavailable", said)
        if only_reads(request):
            raise ProtocolError(INTERNAL_ERROR, said, status=504 if isinstance(error, TimedOut) else 502)
        what = quoted(request.tool.name if request.tool else request.method)
        if repeatable(request) and error.transient:
            message = f"{said} The outcome of {what} is unknown. It is safe to send the same call again."
            raise ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: "outcome_unknown", "retryable": True}, status=503)
        message = f"{said} The outcome of {what} is unknown. It was not sent again; find out whether it took effect."
        id_is_unknown = request.verbatim is not None and request.verbatim.spent  # a streamed body is never read
        if request.tool is None or id_is_unknown:
            raise ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: "outcome_unknown"}, status=502)
        return error_result(message, "outcome_unknown")


def _accounts(name: str, spec: schema.UpstreamConfig, shared: Shared) -> "Accounts | None":
    if shared.connections is None or not spec.needs_connection:
        return None
    from .accounts import Accounts

    return Accounts(name, spec, shared.runtime, shared.connections)


def _pins(name: str, spec: schema.UpstreamConfig, shared: Shared) -> "Pins | None":
    if not spec.pin:
        return None
    from .pinning import Pins

    pins = shared.runtime.local((Pins, name), lambda: Pins(name, shared.runtime))  # a reload forgets nothing
    pins.adopt(spec)
    return pins


def _stream_when_upstream_does(request: Routed) -> None:
    """Have the response's headers sent once the upstream has sent its own. Some hosts die of a cut before them."""
    cancellation = request.extensions[Cancellation]

    def opened() -> None:
        cancellation.acting = True

    request.extensions.add(OnStream(opened))


def task_key(runtime: Runtime, request: Request, id: str) -> str:
    return runtime.key("upstream task", identity(request.caller), id)


def _maker_key(runtime: Runtime, request: Request, id: str) -> str:
    """A row of its own, since release 0.1.0 reads exactly two fields from the task's row."""
    return runtime.key("upstream task maker", identity(request.caller), id)


def _mark_retryable(error: RemoteError) -> None:
    """A throttled call goes on as a 503, so its data must say that nothing was done."""
    data = error.data if type(error.data) is dict else {}
    error.data = {ERROR_KEY: "upstream_unavailable"} | data | {"retryable": True}
    if error.retry_after:
        error.data["retryAfter"] = math.ceil(error.retry_after)


def _hides_doubt(error: RemoteError) -> bool:
    """Whether only the HTTP response showed doubt. Passed on, the error would read as the upstream's verdict."""
    states_its_reason = type(error.data) is dict and ERROR_KEY in error.data
    return error._in_doubt and not states_its_reason
