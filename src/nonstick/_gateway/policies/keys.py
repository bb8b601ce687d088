"""Keeping callers' idempotency keys apart.

To an upstream all callers are the gateway, so one caller's key would fetch another's result.
"""

from dataclasses import replace

from ..._operations.identity import client_key
from ..._protocol.messages import ANONYMOUS, IDEMPOTENCY_KEY, Json, Needs
from ..._values.digest import digest
from ..config import schema
from ..routed import Forward, Routed, UpstreamTool, identity


class KeySeparation:
    """Sends the client's key on in `_meta`, as a digest of the key and the caller."""

    needs = Needs.PARAMS

    def __init__(self, top_level: schema.GatewayConfig, spec: schema.UpstreamConfig) -> None:
        self._gateway_knows_callers = top_level.auth is not None
        self._upstream_knows_callers = spec.exchanges_tokens

    def needs_for(self, tool: UpstreamTool) -> Needs:
        keys_could_collide = tool.keyed and self._gateway_knows_callers and not self._upstream_knows_callers
        return self.needs if keys_could_collide else Needs.NOTHING

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if request.tool is None or not request.tool.keyed or request.verbatim:
            return await call_next(request)
        if (key := client_key(request)) is None:
            return await call_next(request)
        if request.caller is not ANONYMOUS and not self._upstream_knows_callers:
            key = digest(identity(request.caller), key)
        return await call_next(replace(request, meta=request.meta | {IDEMPOTENCY_KEY: key}))
