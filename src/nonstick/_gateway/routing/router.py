"""One endpoint of a running gateway: each method of the protocol, and which upstream it goes to."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from ..._inbound import refusals
from ..._inbound.endpoint import Reply, answer
from ..._inbound.exchange import HttpExchange
from ..._inbound.service import Service
from ..._protocol.envelope import decode, encode_error, encode_result, mapping, string
from ..._protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NotFoundError,
    ProtocolError,
    missing_capability,
    quoted,
    unavailable,
    unknown_method,
    unknown_name,
)
from ..._protocol.headers import check_mirrors
from ..._protocol.messages import REVISION, TASKS, Handler, Json, Middleware, Request, RequestId, declares
from ..._protocol.request_extensions import AuditNote, Extensions, SpanTags
from ..._server.pipeline import pipeline
from ..policies import access
from ..policies.chain import needs_decoding, needs_name
from ..routed import DISCOVER, LISTEN, Routed, UpstreamTool, Verbatim, routed, subrequest
from ..shared import Shared
from ..upstreams import verbatim
from ..upstreams.errors import NotConnectedError, WithheldError
from ..upstreams.listing import LISTS
from ..upstreams.offerings import NotAnsweredError
from ..upstreams.upstream import Upstream
from .connecting import await_connection, call_stand_in
from .listening import listen
from .merging import Merger
from .table import Table, ask_all, ask_in_turn

_STREAMED_ABOVE = 256 * 1024
_VERSION = REVISION.encode()
# An old upstream would act on these, and they belong to the gateway's own session with it.
_REMOVED = (
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/list",
    "tasks/result",
)


class Router:
    """Its `service` takes a request through `middleware`, and then to an upstream of the table."""

    def __init__(
        self, table: Table, shared: Shared, info: Json, middleware: Sequence[Middleware], old_clients: bool
    ) -> None:
        self._table = table
        self._limiter = shared.rate_limits.limiter
        self._top_level = top_level = shared.top_level
        runtime = shared.runtime
        merger = Merger(table, top_level, runtime, old_clients)
        methods: dict[str, Handler] = {
            **dict.fromkeys(LISTS, merger.list),
            **dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], self._task),
            DISCOVER: merger.discover,
            LISTEN: lambda request: listen(runtime, table, request),
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read,
            "completion/complete": self._complete,
        }
        call = pipeline(
            runtime,
            info,
            middleware,
            lambda request: methods.get(request.method, self._extension_method)(request),
            redact=shared.scanner.redact,
        )
        self.service = Service(call, lambda name, caller: (), runtime, old_clients)
        has_unprefixed_tools = "" in table.prefixes.values()  # a prefix would have to be cut out of the body
        if has_unprefixed_tools and not needs_decoding(middleware) and not runtime.settings.audit_values:
            self.service.shortcut = self._pass_through
        self._middleware_needs_name = needs_name(middleware) or runtime.settings.audit
        self._body_bytes = runtime.limits.body_bytes

    async def _find_tool(self, request: Request, name: str) -> tuple[Upstream, UpstreamTool]:
        upstream, tool = await self._table.tool(request, name)
        if access.narrows(request) and not access.view(self._top_level, request)(tool):
            raise unknown_name("tool", name)
        return upstream, tool

    async def _call_tool(self, request: Request) -> Json:
        name = string(request.params, "name")
        try:
            if name in self._table.stand_ins:
                return await call_stand_in(self._table.stand_ins[name], request)
            return await self._call_upstream(request, name)
        except NotConnectedError as error:
            return error.result
        except WithheldError:
            refusals.note("not_allowed", request.caller, name)
            request.extensions[AuditNote].outcome = "denied"
            raise

    async def _call_upstream(self, request: Request, name: str) -> Json:
        try:
            upstream, tool = await self._find_tool(request, name)
        except NotConnectedError as error:  # a host may remember the tool from an earlier connection
            await await_connection(self._table.named(error.upstream), request)
            upstream, tool = await self._find_tool(request, name)
        if isinstance(request, Routed):  # it is passing through
            if tool.needs_decoding:  # a new list has come since that was decided
                raise unavailable("upstream_unavailable", "The tool has just changed, and nothing was done. Try again.")
            request.tool = tool
            return await upstream(request)
        if tool.mirrors and request._headers is not None:
            # A call that a tool such as `call_tool` dispatches came with that tool's headers.
            required = request.revision == REVISION and request.header("mcp-name") == name
            check_mirrors(request._headers, tool.mirrors, request.params.get("arguments"), required=required)
        return await upstream(routed(request, request.params | {"name": tool.name}, tool))

    async def _pass_through(self, exchange: HttpExchange) -> Reply | None:
        """Serve a call by its headers, as bytes if possible. None leaves it, still unread, to the ordinary path."""
        headers = exchange.headers
        if headers.get(b"mcp-method") != b"tools/call" or headers.get(b"mcp-protocol-version") != _VERSION:
            return None
        name = headers.get(b"mcp-name", b"").decode("latin-1")
        request = Routed(
            "tools/call",
            {"name": name},
            0,
            {},
            {},
            REVISION,
            exchange.caller,
            headers,
            send=exchange.send,
            extensions=Extensions(exchange.cancellation),
        )
        length = headers.get(b"content-length", b"")
        large = length.isdigit() and _STREAMED_ABOVE < float(length) <= self._body_bytes
        # A small body is read first, so that the time an upstream takes to start is not held against the client.
        body = None if large else await exchange.read()
        try:
            upstream, tool = await self._find_tool(request, name)
            direct = tool.name == name and upstream.takes_verbatim(tool)
        except ProtocolError:
            direct = False
        if direct and body is None and not self._must_check_name(upstream, request):
            call = request.verbatim = Verbatim(exchange, b"")
            call.body = verbatim.upload(call)
            return await self._call_verbatim(request, call)
        body = await exchange.read() if body is None else body
        if not direct or (found := verbatim.envelope(body, name)) is None:
            return await answer(self.service, exchange, decode(body))
        request.id, request.meta = found
        request.verbatim = Verbatim(exchange, body)
        return await self._call_verbatim(request, request.verbatim)

    def _must_check_name(self, upstream: Upstream, request: Request) -> bool:
        """Where the tool's name decides something, no upstream is relied on to compare it with the body."""
        return upstream.needs_name or self._middleware_needs_name or access.narrows(request)

    async def _call_verbatim(self, request: Routed, call: Verbatim) -> Reply:
        try:
            result = await self.service.call(request)
        except ProtocolError as error:
            return encode_error(await _request_id(request, call), error), error
        if call.reply is None:
            return encode_result(request.id, result), None
        if call.exchange.streaming:  # an event is one line
            return call.reply.replace(b"\n", b" ").replace(b"\r", b" "), None
        return call.reply, None

    async def _get_prompt(self, request: Request) -> Json:
        name = string(request.params, "name")
        upstream, own = await self._table.prompt(request, name)
        request.extensions[SpanTags]["gen_ai.prompt.name"] = name
        return await upstream(routed(request, request.params | {"name": own}))

    async def _read(self, request: Request) -> Json:
        uri = string(request.params, "uri")
        holders = await self._table.holders(request, uri)
        holder, result = await ask_in_turn(holders.likely, routed(request, request.params), NotFoundError(uri))
        if holders.rivals and "contents" in result:
            await _check_rivals_agree(request, holder, result, holders.rivals)
        # The upstream cannot know that the gateway asks for a token.
        if self._top_level.auth and "cacheScope" in result:
            return result | {"cacheScope": "private"}
        return result

    async def _complete(self, request: Request) -> Json:
        # Not among an upstream's policies, since several upstreams may be asked in turn.
        await self._limiter.charge_completion(self._top_level.rate_limits, request.caller)
        reference = mapping(request.params, "ref")
        if reference.get("type") == "ref/prompt":
            upstream, own = await self._table.prompt(request, string(reference, "name"))
            return await upstream(routed(request, request.params | {"ref": reference | {"name": own}}))
        if reference.get("type") != "ref/resource":
            raise ProtocolError(INVALID_PARAMS, 'The "ref" needs the type "ref/prompt" or "ref/resource".')
        holders = await self._table.holders(request, uri := string(reference, "uri"))
        return (await ask_in_turn(holders.likely, routed(request, request.params), NotFoundError(uri)))[1]

    async def _task(self, request: Request) -> Json:
        if not declares(request.capabilities, "extensions", TASKS):
            raise missing_capability("extensions", TASKS)
        upstream, group = await self._table.task(request, string(request.params, "taskId"))
        return await upstream(replace(routed(request, request.params), group=group))

    async def _extension_method(self, request: Request) -> Json:
        """A method that the gateway does not know goes to the first upstream that does."""
        missing = unknown_method(request.method)
        if request.method.lower() in map(str.lower, (*_REMOVED, "tools/call")):
            raise missing
        reads = request.method.endswith(("/list", "/get", "/read"))
        if reads and type(request.params.get("uri")) is str:
            return await self._read(request)
        for upstream in await self._upstreams_for_extension(request, reads):
            try:
                return await upstream(routed(request, request.params))
            except ProtocolError as error:
                if error.code != METHOD_NOT_FOUND:
                    raise
        raise missing

    async def _upstreams_for_extension(self, request: Request, reads: bool) -> list[Upstream]:
        """A method that might write goes to no upstream whose tools are restricted."""
        upstreams = self._table.open_to(request)
        if not reads:
            if access.narrows(request):
                return []
            upstreams = [upstream for upstream in upstreams if not access.restricted(self._top_level, upstream.spec)]
        if len(self._table.upstreams) == 1:
            return upstreams
        offers, _ = await ask_all(upstreams, lambda upstream: upstream.offerings.capabilities(request))
        return [up for up, offered in offers.items() if offered.get("extensions") or offered.get("experimental")]


async def _check_rivals_agree(request: Request, holder: Upstream, result: Json, rivals: Sequence[Upstream]) -> None:
    """A tool's result may have linked to any upstream's resource of this URI, and nothing says which is meant."""
    uri = request.params["uri"]

    async def read(rival: Upstream) -> Json:
        try:
            async with asyncio.timeout(rival.patience):
                return await rival(subrequest(request, "resources/read", {"uri": uri}))
        except TimeoutError:
            raise NotAnsweredError(rival.name, "resources/read") from None

    results, _ = await ask_all(rivals, read)
    for rival, theirs in results.items():
        if theirs.get("contents") != result["contents"]:
            problem = f"Both {holder.name} and {rival.name} have {quoted(uri)}, with different contents."
            raise ProtocolError(INVALID_PARAMS, f"{problem} Read it at /mcp/{holder.name} or /mcp/{rival.name}.")


async def _request_id(request: Routed, call: Verbatim) -> RequestId | None:
    """The id for an error's reply. That of a streamed body is known only if the upstream replied with it."""
    if isinstance(call.body, bytes):
        return request.id
    if call.spent:
        return request.id or None
    found = verbatim.envelope(await call.exchange.read(), request.params["name"])
    return None if found is None else found[0]
