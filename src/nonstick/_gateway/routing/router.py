"""One endpoint of a running gateway: each method of the protocol, and which upstream it goes to."""

from collections.abc import Sequence
from dataclasses import replace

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
    unknown_method,
    unknown_name,
)
from ..._protocol.headers import check_mirrors
from ..._protocol.messages import REVISION, TASKS, Handler, Json, Middleware, Request, declares
from ..._protocol.request_extensions import Extensions, SpanTags
from ..._server.pipeline import pipeline
from ..policies import access
from ..routed import LISTEN, Routed, UpstreamTool, Verbatim, routed
from ..upstreams import verbatim
from ..upstreams.offerings import DISCOVER, LISTS
from ..upstreams.upstream import Shared, Upstream
from .listening import listen
from .merging import Merger
from .table import Table, each, first

_STREAMED = 256 * 1024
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
    def __init__(
        self, table: Table, shared: Shared, info: Json, middleware: Sequence[Middleware], old_clients: bool
    ) -> None:
        self._table = table
        self._policy = policy = shared.policy
        runtime = shared.runtime
        merger = Merger(table, policy, runtime.limits.page_size, old_clients)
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
        call = pipeline(runtime, info, middleware, lambda request: methods.get(request.method, self._other)(request))
        self.service = Service(call, lambda name, caller: (), runtime, old_clients)
        if not middleware and "" in table.prefixes.values():
            self.service.shortcut = self._shortcut
        self._body_bytes = runtime.limits.body_bytes
        # Where the tool's name decides something, no upstream is relied on to compare it with the body.
        self._guarded = {
            upstream: access.restricted(policy, spec)
            or any((policy.deny, policy.rate_limits, spec.deny, spec.tool_scopes, spec.once, spec.credentials))
            for upstream in table.upstreams
            for spec in [upstream.spec]
        }

    async def _find_tool(self, request: Request, name: str) -> tuple[Upstream, UpstreamTool]:
        upstream, tool = await self._table.tool(request, name)
        if access.narrows(request) and not access.view(self._policy, request)(tool):
            raise unknown_name("tool", name)
        return upstream, tool

    async def _call_tool(self, request: Request) -> Json:
        name = string(request.params, "name")
        upstream, tool = await self._find_tool(request, name)
        if isinstance(request, Routed):
            request.tool = tool
            return await upstream(request)
        if tool.mirrors and request._headers is not None:
            # A call that a tool such as `call_tool` dispatches came with that tool's headers.
            required = request.revision == REVISION and request.header("mcp-name") == name
            check_mirrors(request._headers, tool.mirrors, request.params.get("arguments"), required=required)
        return await upstream(routed(request, request.params | {"name": tool.name}, tool))

    async def _shortcut(self, exchange: HttpExchange) -> Reply | None:
        """Serve a call by its headers. None leaves the request, still unread, to the ordinary path."""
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
        large = length.isdigit() and _STREAMED < float(length) <= self._body_bytes
        # A small body is read first, so that the time an upstream takes to start is not held against the client.
        body = None if large else await exchange.read()
        try:
            upstream, tool = await self._find_tool(request, name)
            direct = tool.name == name and upstream.takes_verbatim(tool, request)
        except ProtocolError:
            direct = False
        if direct and body is None and not (self._guarded[upstream] or access.narrows(request)):
            call = request.verbatim = Verbatim(exchange, b"")
            call.body = verbatim.upload(call)
            return await self._pass_on(request, call)
        body = await exchange.read() if body is None else body
        if not direct or (found := verbatim.envelope(body, name)) is None:
            return await answer(self.service, exchange, decode(body))
        request.id, request.meta = found
        request.verbatim = Verbatim(exchange, body)
        return await self._pass_on(request, request.verbatim)

    async def _pass_on(self, request: Routed, call: Verbatim) -> Reply:
        try:
            result = await self.service.call(request)
        except ProtocolError as error:
            if isinstance(call.body, bytes):
                return encode_error(request.id, error), error
            if call.spent:
                return encode_error(request.id or None, error), error
            found = verbatim.envelope(await call.exchange.read(), request.params["name"])
            return encode_error(found and found[0], error), error
        if call.reply is None:
            return encode_result(request.id, result), None
        return call.reply.replace(b"\n", b" ").replace(b"\r", b" ") if call.exchange.streaming else call.reply, None

    async def _get_prompt(self, request: Request) -> Json:
        name = string(request.params, "name")
        upstream, own = await self._table.prompt(request, name)
        request.extensions[SpanTags]["gen_ai.prompt.name"] = name
        return await upstream(routed(request, request.params | {"name": own}))

    async def _read(self, request: Request) -> Json:
        uri = string(request.params, "uri")
        _, result = await first(
            await self._table.holders(request, uri), routed(request, request.params), NotFoundError(uri)
        )
        # The upstream cannot know that the gateway asks for a token.
        return result | {"cacheScope": "private"} if self._policy.auth and "cacheScope" in result else result

    async def _complete(self, request: Request) -> Json:
        reference = mapping(request.params, "ref")
        if reference.get("type") == "ref/prompt":
            upstream, own = await self._table.prompt(request, string(reference, "name"))
            return await upstream(routed(request, request.params | {"ref": reference | {"name": own}}))
        if reference.get("type") != "ref/resource":
            raise ProtocolError(INVALID_PARAMS, 'The "ref" needs the type "ref/prompt" or "ref/resource".')
        holders = await self._table.holders(request, uri := string(reference, "uri"))
        return (await first(holders, routed(request, request.params), NotFoundError(uri)))[1]

    async def _task(self, request: Request) -> Json:
        if not declares(request.capabilities, "extensions", TASKS):
            raise missing_capability("extensions", TASKS)
        upstream, group = await self._table.task(request, string(request.params, "taskId"))
        return await upstream(replace(routed(request, request.params), group=group))

    async def _other(self, request: Request) -> Json:
        """A method of some extension. One that might write goes to no upstream whose tools are restricted."""
        missing = unknown_method(request.method)
        if request.method.lower() in map(str.lower, (*_REMOVED, "tools/call")):
            raise missing
        reads = request.method.endswith(("/list", "/get", "/read"))
        if reads and type(request.params.get("uri")) is str:
            return await self._read(request)
        upstreams = [
            upstream
            for upstream in self._table.open_to(request)
            if reads or not (access.restricted(self._policy, upstream.spec) or access.narrows(request))
        ]
        if len(self._table.upstreams) > 1:
            offers, _ = await each(upstreams, lambda upstream: upstream.catalogue.offers(request))
            upstreams = [u for u, offered in offers.items() if offered.get("extensions") or offered.get("experimental")]
        for upstream in upstreams:
            try:
                return await upstream(routed(request, request.params))
            except ProtocolError as error:
                if error.code != METHOD_NOT_FOUND:
                    raise
        raise missing
