"""Every key of a config. A key's name in the file is its name here, in camel case."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ..._limits import RateLimit
from . import user_secrets

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(gt=0)]
Words = str | list[str]
Action = Literal["allow", "block", "redact"]
Question = Literal["elicitation", "sampling", "roots"]


def words(given: Words) -> list[str]:
    return [given] if isinstance(given, str) else given


class Section(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class IdentityConfig(Section):
    subject: str
    scopes: Words = []


class SignInConfig(Section):
    """The options of `SignIn`, which has their defaults."""

    issuer: str
    client_id: str
    client_secret: str | None = None
    preset: Literal["github", "google", "entra"] | None = None
    allow: Words | None = None
    grants: dict[str, Words] | None = None
    provider_scopes: Words | None = None
    groups_claim: str | None = None
    roles_claim: str | None = None
    claims: Words | None = None
    token_ttl: float | None = None
    refresh_ttl: float | None = None
    reuse_window: float | None = None
    metadata_documents: bool | None = None


class Authentication(Section):
    sign_in: SignInConfig | None = None
    tokens: dict[str, str | IdentityConfig] = {}
    issuer: Words = []
    audience: Words = []
    jwks_url: str | None = None
    client_id: str = ""
    client_secret: str = ""
    introspection_url: str | None = None
    subject: str = "sub"
    audience_claim: str = "aud"
    scope_claims: Words = field(default_factory=lambda: ["scope", "scp"])
    grants: dict[str, Words] = {}
    groups_claim: str = "groups"
    roles_claim: str = "roles"
    accept_id_tokens: bool = False
    scopes: Words = []
    scope_prefix: str = ""
    implies: dict[str, Words] = {}


class CredentialsConfig(Section):
    grant: Literal["client_credentials", "token_exchange", "user"]
    issuer: str = ""
    client_id: str = ""
    client_secret: str | None = None
    scopes: Words = []
    audience: str = ""
    send_resource: bool = True


class Route(Section):
    param: str
    urls: dict[str, Words]


class Secrets(Section):
    arguments: Action = "allow"
    results: Action = "allow"
    kingfisher: bool = False


class Search(Section):
    semantic: bool = False
    model: str | None = None
    pinned: list[str] = []
    apps: bool | None = None


class Code(Section):
    """The limits of `CodeMode`, which has their defaults."""

    memory_bytes: Count | None = None
    run_time: Seconds | None = None
    wall_time: Seconds | None = None
    calls: Count | None = None
    output_bytes: Count | None = None
    scripts: Count | None = None


class PassedVariable(Section):
    """Codex's longer way to name one of `env_vars`."""

    name: str
    source: Literal["local", "remote"] = "local"


class UpstreamConfig(Section):
    command: Words = ""
    args: list[str] = []
    env: dict[str, str] = {}
    env_file: str | None = None
    env_vars: list[str | PassedVariable] = field(default=[], name="env_vars")
    cwd: str | None = None
    url: Words = []
    headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = field(default={}, name="env_http_headers")
    bearer_token_env_var: str | None = field(default=None, name="bearer_token_env_var")
    prefix: str | None = None
    shared: bool | None = None
    route: Route | None = None
    credentials: CredentialsConfig | None = None
    questions: tuple[Question, ...] = ("elicitation", "sampling", "roots")
    allow: Words = "*"
    deny: Words = []
    read_only: bool = False
    scopes: Words = []
    tool_scopes: dict[str, Words] = {}
    once: bool | list[str] | dict[str, bool | Words] = False
    retry_errors: bool = False
    confirm: Words = []
    approve: dict[str, str] = {}
    pin: bool = False
    home: Literal["private", "shared"] | None = None
    lists_per_caller: bool | None = None
    report_loss: bool | None = None
    cache: bool = True
    timeout: Seconds = 300
    list_timeout: Seconds | None = None
    max_result_bytes: Count = 64 * 1024 * 1024
    idle_timeout: Seconds = 600
    hang_timeout: Seconds = 30
    max_sessions: Count = 100

    @property
    def exchanges_tokens(self) -> bool:
        """Whether the upstream gets a token of each caller's own."""
        return self.credentials is not None and self.credentials.grant == "token_exchange"

    @property
    def asks_consent(self) -> bool:
        return bool(self.confirm or self.approve)

    @property
    def needs_callers_request(self) -> bool:
        """Whether it is reached with the caller's token or headers, which are never stored."""
        return self.exchanges_tokens or isinstance(self, AppConfig)

    @property
    def has_user_grant(self) -> bool:
        """Whether each user signs in to the upstream by OAuth."""
        return self.credentials is not None and self.credentials.grant == "user"

    @property
    def user_secrets(self) -> list[str]:
        """The NAME of each `${user:NAME}`."""
        return user_secrets.names_in([*self.env.values(), *self.headers.values()])

    @property
    def needs_connection(self) -> bool:
        """Whether it is reached with credentials that each user must first give."""
        return self.has_user_grant or bool(self.user_secrets)

    @property
    def always_per_caller(self) -> bool:
        """Whether each caller has a session whatever the revision. A child was written for one user."""
        if self.shared is None:
            return bool(self.command)
        return not self.shared

    @property
    def has_catalogue(self) -> bool:
        """Whether the lists of one caller's new child can be shown to the others."""
        if not (self.command and self.always_per_caller and self.cache):
            return False
        if self.lists_per_caller is None:
            return not self.needs_connection
        return not self.lists_per_caller

    @property
    def reports_loss(self) -> bool:
        """Whether a caller is told when their child or session has been lost. An app's seldom holds anything."""
        if self.report_loss is None:
            return not isinstance(self, AppConfig)
        return self.report_loss


class AppConfig(UpstreamConfig):
    """A server that runs in the gateway's own process."""

    app: Any = None  # FILE[:NAME] or a module's name; in a dict, also the object itself
    path: str | None = None
    caller: str | None = None
    revision: Literal["2026-07-28", "2025-11-25"] | None = None
    cache: bool = False
    max_sessions: Count = 10_000


class GatewayConfig(Section):
    """The top level of the file, without its servers."""

    name: Annotated[str, Meta(min_length=1)] = "gateway"
    instructions: str = ""
    auth: Authentication | None = None
    allow: Words = "*"
    deny: Words = []
    read_only: bool = False
    toolsets: dict[str, Words] = {}
    rate_limits: list[RateLimit] = []
    secrets: Secrets | None = None
    ignore_arguments: list[str] = []
    log_params: list[str] = []
    metrics: bool | None = None
    webhook: str | None = None
    webhook_secret: str | None = None
    watch: bool = True
    history_values: bool = True
    audit: bool = False
    audit_values: bool = False
    confirm_by_link: bool = False
    console: str | None = None
    limits: dict[str, Any] = {}
    expose: Literal["all", "search", "code"] = "all"
    search: Search | None = None
    code: Code | None = None


# What an error suggests, for the keys whose type does not say enough.
EXAMPLES = {
    "command": '"npx"',
    "args": '["-y", "some-server"]',
    "env": '{"API_KEY": "${API_KEY}"}',
    "env_vars": '["API_KEY"]',
    "env_http_headers": '{"X-Api-Key": "API_KEY"}',
    "url": '"https://example.com/mcp"',
    "headers": '{"Authorization": "Bearer ${TOKEN}"}',
    "prefix": '"files_"',
    "console": '"ops"',
    "route": '{"param": "Region", "urls": {"eu": "https://eu.example.com/mcp"}}',
    "credentials": (
        '{"grant": "user"} or '
        '{"grant": "client_credentials", "issuer": "https://...", "clientId": "...", "clientSecret": "..."}'
    ),
    "questions": '["elicitation", "sampling", "roots"]',
    "allow": '["read_*"]',
    "deny": '["delete_*"]',
    "scopes": '["files"]',
    "toolScopes": '{"delete_*": ["admin"]}',
    "home": '"private" or "shared"',
    "listsPerCaller": "true",
    "reportLoss": "false",
    "confirm": '["send_*"]',
    "approve": '{"drop_*": "db.admin"}',
    "listTimeout": "20",
    "once": '{"charge": ["order_id"], "send_*": true}',
    "auth": (
        '{"issuer": "https://login.example.com", "audience": "https://mcp.example.com/mcp"} or '
        '{"signIn": {"issuer": "https://login.example.com", "clientId": "...", "clientSecret": "${CLIENT_SECRET}"}}'
    ),
    "toolsets": '{"reading": ["files_read_*"]}',
    "rateLimits": '[{"tools": "*", "calls": 60, "seconds": 60, "per": ["caller", "tool"]}]',
    "secrets": '{"arguments": "block", "results": "redact"}',
    "ignoreArguments": '["toolCallId"]',
    "metrics": "false",
    "webhook": '"${WEBHOOK_URL}"',
    "webhookSecret": '"${WEBHOOK_SECRET}"',
    "logParams": '["Region"]',
    "limits": '{"bodyBytes": 1048576}',
    "expose": '"all", "search" or "code"',
    "search": '{"semantic": true, "pinned": ["files_read_file"]}',
    "code": '{"wallTime": 120, "calls": 200}',
}
