"""Talk to any MCP server."""

from ._client.blocking import BlockingClient
from ._client.client import Client
from ._client.definitions import ListedPrompt, ListedResource, ListedResourceTemplate, ListedTool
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
from ._client.subscription import Subscription
from ._oauth.authorization_code import OAuth
from ._oauth.credentials import AuthError, Credentials
from ._oauth.enterprise import EnterpriseAuth
from ._oauth.unattended import ClientCredentials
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
    "ListedPrompt",
    "ListedResource",
    "ListedResourceTemplate",
    "ListedTool",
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
