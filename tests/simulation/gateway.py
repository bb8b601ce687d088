"""The gateway's `once`, `confirm` and `approve`, with its worker and its tasks, before an upstream in memory.

The policies are the real ones. What stands in is the routing before them, and the connection behind them.
"""

import json
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

from nonstick import ToolError
from nonstick._gateway.config.schema import UpstreamConfig
from nonstick._gateway.policies.once import Once
from nonstick._gateway.routed import UpstreamTool, routed
from nonstick._gateway.unattended import OwnTasks
from nonstick._operations.worker import Worker
from nonstick._outbound.errors import TransportError
from nonstick._protocol.errors import INVALID_PARAMS, ProtocolError
from nonstick._protocol.messages import IDEMPOTENCY_KEY, text_result
from nonstick._runtime.runtime import Runtime
from nonstick._server.settings import state_settings
from nonstick._server.tools import failure
from nonstick._store.base import StoreError

from .programs import FORWARDED, SCOPE
from .surroundings import Run

_UPSTREAM, _TOOL = FORWARDED.split("/")
_SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "cents": {"type": "integer"}}}


class PolicyHost:
    """It is run as a `Server` is."""

    def __init__(self, name, limits, program, store, keys):
        self._settings = state_settings(name, limits, store, keys, history_values=True)
        self._confirm, self._approve = "gateway confirm" in program.kinds, "gateway approve" in program.kinds
        self._spec = UpstreamConfig(confirm=[_TOOL] * self._confirm, approve={_TOOL: SCOPE} if self._approve else {})
        once = ("order",) if program.once == "order" else ()
        if program.once == "arguments" and self._spec.asks_consent:
            once = None
        listing = {"name": _TOOL, "inputSchema": _SCHEMA}
        self._tool = UpstreamTool(
            name=_TOOL,
            public=_TOOL,
            listing=listing,
            prefixed=listing,
            mirrors=(),
            read_only=False,
            repeatable=False,
            keyed=program.meanings["send"].keyed,
            scopes=frozenset(),
            once=once,
            rates=[],
            confirm=self._confirm,
            approve=(SCOPE,) * self._approve,
        )

    @asynccontextmanager
    async def _runtime(self):
        runtime = Runtime(self._settings)
        try:
            yield runtime
        finally:
            await runtime.close()

    @asynccontextmanager
    async def _serving(self):
        async with self._runtime() as runtime:
            once, tasks = Once(_UPSTREAM, self._spec, runtime), OwnTasks(runtime)

            async def route(request):
                if request.method != "tools/call":
                    raise ProtocolError(INVALID_PARAMS, "Unknown task.")
                return await once(routed(request, request.params, self._tool), self._upstream)

            async def call(request):
                try:
                    return {"resultType": "complete"} | await tasks(request, route)
                except ToolError as error:
                    return {"resultType": "complete"} | failure(request, error)
                except StoreError as error:
                    raise runtime.outage(error) from None

            def go_on(request):
                return call(replace(request, params=request.params | {"name": _TOOL}))

            Worker(runtime, go_on, [FORWARDED] * self._spec.asks_consent)
            yield SimpleNamespace(call=call, runtime=runtime)

    async def _upstream(self, request):
        arguments = request.params["arguments"]
        run = Run(None, request, **arguments)
        entry = run.entry("send", amount=run.cents, key=request.meta.get(IDEMPOTENCY_KEY) if self._tool.keyed else None)
        exact = json.dumps(arguments, indent=2, sort_keys=True)
        shown = f'Run "{_TOOL}" of the server "{_UPSTREAM}", with exactly these arguments:\n{exact}'
        entry["questions"] = [shown] * self._confirm
        entry["approvals"] = [f"{shown}\n\nIf you approve, it runs once, by itself."] * self._approve
        try:
            run["send"] = await run.send(entry, None)
        except ToolError:
            run.note("raised", refusal=True)
            raise ProtocolError(-32000, "Too many requests.", status=429) from None
        except TimeoutError:
            raise TransportError(_UPSTREAM, "it timed out") from None
        return text_result(run.report("Done"))
