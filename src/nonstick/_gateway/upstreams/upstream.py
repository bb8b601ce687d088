"""One upstream with its policy. Every request for it comes through here, whichever endpoint it came to."""

import asyncio
import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from ..._auth.verifier import scope_set
from ..._client.tracing import span
from ..._operations.identity import client_key
from ..._outbound.errors import ConnectionLost, RemoteError, TimedOut, TransportError
from ..._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, ScopeError, error_result, quoted, unavailable
from ..._protocol.headers import header_text
from ..._protocol.messages import ANONYMOUS, IDEMPOTENCY_KEY, Json, Request
from ..._protocol.mirroring import mirrored
from ..._protocol.request_extensions import SpanTags
from ..._runtime.backoff import retry_store
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._store.rows import ABSENT, Write
from ..._values.digest import digest
from ..config import schema
from ..policies import access
from ..policies.cache import Memory, UpstreamCache
from ..policies.metrics import Metrics
from ..policies.once import Once
from ..policies.rates import Rates
from ..policies.secrets import Scanner
from ..routed import LISTEN, Forward, Layer, Routed, UpstreamTool, identity
from .offerings import Offerings
from .pool import ReplicaPool, Targets, harmless, only_reads
from .relay import Refused, Relay


@dataclass(slots=True)
class Shared:
    """What the upstreams of one running gateway have in common."""

    policy: schema.Policy
    runtime: Runtime
    relay: Relay
    scanner: Scanner
    rates: Rates
    memory: Memory
    metrics: Metrics
    alone: bool


class Upstream:
    def __init__(self, name: str, spec: schema.UpstreamConfig, targets: Targets, shared: Shared) -> None:
        self.name = name
        self.spec = spec
        self.scopes = scope_set(spec.scopes)
        self.pool = pool = ReplicaPool(name, spec, targets, shared.runtime, shared.relay, shared.alone)
        self._shared = shared
        self._exchanges = targets.exchange is not None
        admit = partial(access.admit, shared.policy, name, spec)
        self.catalogue = Offerings(name, self, admit, lambda: pool.personal, spec.list_timeout)
        self.cache = UpstreamCache(name, shared.runtime, shared.memory, self.catalogue.offers, lambda: pool.personal)
        scanning = shared.scanner.settings
        layers: list[tuple[object, Layer]] = [
            (scanning.arguments != "allow", shared.scanner.arguments),
            (spec.once, Once(name, shared.runtime, spec.retry_errors)),
            (spec.cache, self.cache),
            (scanning.results != "allow", shared.scanner.results),
        ]
        self._chain: Forward = self._send
        for layer in reversed([layer for wanted, layer in layers if wanted]):
            self._chain = partial(layer, call_next=self._chain)  # type: ignore[call-arg]

    def takes_verbatim(self, tool: UpstreamTool, request: Request) -> bool:
        plain = tool.once is None and not self._shared.scanner.reads_bodies
        return plain and self.pool.takes_verbatim and not self._mingles_keys(tool, request)

    async def __call__(self, request: Routed) -> Json:
        """Raises `ProtocolError`, or for a tool the `ToolError` of an operation."""
        tool, tags, outcome, began = request.tool, request.extensions[SpanTags], "error", time.perf_counter()
        tags["nonstick.upstream"] = self.name
        try:
            if (self.scopes or (tool and tool.scopes)) and not (needed := self._needed(tool)) <= request.caller.scopes:
                raise ScopeError(needed)
            self._shared.scanner.check_headers(request)
            if tool is not None:
                tags["gen_ai.tool.name"] = tool.public
                if tool.mirrors:
                    self._use_parameters(request, tool)
                if tool.rates:
                    await self._shared.rates.charge(tool, request.caller)
            result = await (self._send(request) if request.verbatim else self._chain(request))
            outcome = "tool_error" if result.get("isError") else "ok"
            return result
        except TransportError as error:
            outcome = "unreachable"
            return self._failed(request, error)
        except ProtocolError as error:
            outcome = {403: "forbidden", 429: "rate_limited"}.get(error.status, "error")
            if isinstance(error, RemoteError) and error.retryable:
                # A throttled call goes on as a 503, so its data must say that nothing was done.
                data = error.data if type(error.data) is dict else {}
                error.data = {ERROR_KEY: "upstream_unavailable"} | data | {"retryable": True}
                if error.retry_after:
                    error.data["retryAfter"] = math.ceil(error.retry_after)
            raise
        except StoreError as error:
            raise self._shared.runtime.outage(error) from None
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            self._shared.metrics.count(self.name, request, outcome, time.perf_counter() - began)

    def _needed(self, tool: UpstreamTool | None) -> frozenset[str]:
        return self.scopes | tool.scopes if tool else self.scopes

    def _use_parameters(self, request: Routed, tool: UpstreamTool) -> None:
        """Only a header that the tool declares counts, since nothing ties any other to the body."""
        made = {} if request.verbatim else mirrored(request.method, request.params, tool.mirrors)
        route, logged = self.spec.route, [name.lower() for name in self._shared.policy.log_params]
        for header, _ in tool.mirrors:
            if (sent := request.header(header) if request.verbatim else made.get(header)) is not None:
                name, value = header.lower().removeprefix("mcp-param-"), header_text(header, sent.encode("latin-1"))
                if name in logged:
                    request.extensions[SpanTags][f"mcp.param.{name}"] = value[:100]
                if route and name == route.param.lower() and value in route.urls:
                    request.group = value

    def _mingles_keys(self, tool: UpstreamTool, request: Request) -> bool:
        """To the upstream all callers are the gateway, so one caller's key would fetch another's receipt."""
        return tool.keyed and request.caller is not ANONYMOUS and not self._exchanges

    async def _send(self, request: Routed) -> Json:
        if request.tool and not request.verbatim:
            key = client_key(request) if request.tool.keyed else None
            own = digest(identity(request.caller), key) if self._mingles_keys(request.tool, request) else key
            request = replace(request, meta=request.meta | {IDEMPOTENCY_KEY: own}) if key else request
        tracing = nullcontext() if request.verbatim else span(request.method, request.params, request.meta)
        try:
            with tracing:
                async with asyncio.timeout(None if request.method == LISTEN else self.spec.timeout):
                    result = await self.pool(request)
        except TimeoutError:
            raise TimedOut(self.name, f"it did not answer within {self.spec.timeout:g} s.") from None
        except RemoteError as error:
            # Doubt that only the HTTP response showed would reach the client as the upstream's verdict.
            if (
                error._in_doubt
                and not only_reads(request)
                and not (type(error.data) is dict and ERROR_KEY in error.data)
            ):
                raise ConnectionLost(self.name, f"it answered {error.message!r}.") from None
            raise
        if result.get("resultType") == "task" and type(result.get("taskId")) is str:
            await self._remember(request, result)
        for name in ("_meta", "isError"):  # other members, such as a task's ttlMs, may rightly be null
            if result.get(name) is None:
                result.pop(name, None)
        return result

    async def _remember(self, request: Routed, task: Json) -> None:
        """A task keeps its id. This row says where it is, to the caller who started it and to nobody else."""
        runtime = self._shared.runtime
        ttl = runtime.limits.task_ttl + (task["ttlMs"] / 1000 if type(task.get("ttlMs")) is int else 0)
        key, place = task_key(runtime, request, task["taskId"]), msgspec.json.encode((self.name, request.group))

        async def write() -> None:
            row = await runtime.store.get(key)
            await runtime.store.write(Write(key, row.version if row else ABSENT, place, ttl))

        try:
            await write()
        except StoreError:  # the task exists, so its caller must hear of it all the same
            runtime.spawn(retry_store(write, self.spec.timeout))

    def _failed(self, request: Routed, error: TransportError) -> Json:
        said = f"The upstream {self.name} failed: {error.cause}"
        if isinstance(error, Refused):
            raise ProtocolError(INTERNAL_ERROR, f"{said} The gateway's config must give it others.", status=502)
        if not error.sent or (only_reads(request) and error.transient) or request.method == LISTEN:
            raise unavailable("upstream_unavailable", said)
        if only_reads(request):
            raise ProtocolError(INTERNAL_ERROR, said, status=504 if isinstance(error, TimedOut) else 502)
        what = quoted(request.tool.name if request.tool else request.method)
        if harmless(request) and error.transient:
            message = f"{said} The outcome of {what} is unknown. It is safe to send the same call again."
            raise ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: "outcome_unknown", "retryable": True}, status=503)
        message = f"{said} The outcome of {what} is unknown. It was not sent again; find out whether it took effect."
        if request.tool is None or (request.verbatim and request.verbatim.spent):  # whose id was never read
            raise ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: "outcome_unknown"}, status=502)
        return error_result(message, "outcome_unknown")


def task_key(runtime: Runtime, request: Request, id: str) -> str:
    return runtime.key("upstream task", identity(request.caller), id)
