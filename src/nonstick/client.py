"""Talk to any MCP server."""

from ._client.blocking import BlockingClient
from ._client.client import Client
from ._client.listening import Subscription
from ._client.results import (
    Change,
    OutcomeUnknown,
    Progress,
    PromptResult,
    Question,
    ResourceResult,
    Task,
    ToolFailed,
    ToolResult,
)
from ._oauth.code import OAuth
from ._oauth.credentials import AuthError, Credentials
from ._oauth.enterprise import EnterpriseAuth
from ._oauth.machine import ClientCredentials
from ._outbound.errors import (
    ConnectError,
    ConnectionLost,
    InvalidReply,
    RemoteError,
    StatusError,
    TimedOut,
    TransportError,
)

__all__ = [
    "AuthError",
    "BlockingClient",
    "Change",
    "Client",
    "ClientCredentials",
    "ConnectError",
    "ConnectionLost",
    "Credentials",
    "EnterpriseAuth",
    "InvalidReply",
    "OAuth",
    "OutcomeUnknown",
    "Progress",
    "PromptResult",
    "Question",
    "RemoteError",
    "ResourceResult",
    "StatusError",
    "Subscription",
    "Task",
    "TimedOut",
    "ToolFailed",
    "ToolResult",
    "TransportError",
]
