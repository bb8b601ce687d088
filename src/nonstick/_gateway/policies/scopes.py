"""Refusing a caller who lacks a scope that the config asks for."""

from ..._auth.verifier import scope_set
from ..._protocol.errors import ScopeError
from ..._protocol.messages import Json, Needs
from ..config import schema
from ..routed import Forward, Routed


class ScopeCheck:
    def __init__(self, spec: schema.UpstreamConfig) -> None:
        self.needs = Needs.NAME if spec.tool_scopes else Needs.NOTHING
        self._upstream_scopes = scope_set(spec.scopes)

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        required = self._upstream_scopes
        if request.tool is not None:
            required |= request.tool.scopes
        if not required <= request.caller.scopes:
            raise ScopeError(required)
        return await call_next(request)
