"""Stateless MCP: any request may land on any replica, and a side effect is never silently repeated."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._auth.introspection import IntrospectionAuth
    from ._auth.jwt import JWTAuth
    from ._auth.verifier import Auth, StaticTokens
    from ._gateway.app import Gateway
    from ._handles.handle import Handle
    from ._limits import Limits, RateLimit
    from ._operations.declarations import step
    from ._operations.operators import OperationError, Operations
    from ._protocol.errors import ProtocolError, ToolError
    from ._protocol.messages import Caller, Request
    from ._server.context import Context
    from ._server.dependencies import Depends
    from ._server.media import Audio, File, Image
    from ._server.schemas import Header
    from ._server.server import Server
    from ._signin.sign_in import SignIn
    from .client import BlockingClient, Client, OutcomeUnknown

__all__ = [
    "Audio",
    "Auth",
    "BlockingClient",
    "Caller",
    "Client",
    "Context",
    "Depends",
    "File",
    "Gateway",
    "Handle",
    "Header",
    "Image",
    "IntrospectionAuth",
    "JWTAuth",
    "Limits",
    "OperationError",
    "Operations",
    "OutcomeUnknown",
    "ProtocolError",
    "RateLimit",
    "Request",
    "Server",
    "SignIn",
    "StaticTokens",
    "ToolError",
    "step",
]

# A name is imported when first used: a server never loads the client, nor a client the server.
_MODULES = {
    "._auth.introspection": ["IntrospectionAuth"],
    "._auth.jwt": ["JWTAuth"],
    "._auth.verifier": ["Auth", "StaticTokens"],
    "._gateway.app": ["Gateway"],
    "._limits": ["Limits", "RateLimit"],
    "._operations.declarations": ["step"],
    "._operations.operators": ["OperationError", "Operations"],
    "._protocol.errors": ["ProtocolError", "ToolError"],
    "._protocol.messages": ["Caller", "Request"],
    "._server.context": ["Context"],
    "._server.dependencies": ["Depends"],
    "._server.media": ["Audio", "File", "Image"],
    "._server.schemas": ["Header"],
    "._server.server": ["Server"],
    "._signin.sign_in": ["SignIn"],
    "._handles.handles": ["Handle"],
    ".client": ["BlockingClient", "Client", "OutcomeUnknown"],
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(module, __name__), name))
        raise AttributeError(f"module 'nonstick' has no attribute {name!r}")

    def __dir__():
        return __all__
