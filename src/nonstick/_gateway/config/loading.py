"""From a config file to checked settings. Other programs' keys are passed over, and near misses of ours are not."""

import dataclasses
import difflib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..._auth.verifier import Auth, scope_set
from ..._limits import ConfiguredLimits, Limits
from ..._protocol.messages import Json
from ..._protocol.tags import TAG_PREFIX
from . import schema, user_secrets
from .authentication import auth_from
from .command import argv
from .dialects import dialect_of, is_app, is_programs_setting, is_server, server_entry
from .document import ConfigError, read_document
from .env_file import read_env_file
from .schema import words
from .variables import Variables

S = TypeVar("S", bound=schema.Section)

_HOLDERS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp", "mcp.servers")
_ALIASES = {
    **dict.fromkeys(["serverUrl", "httpUrl"], "url"),
    **dict.fromkeys(["includeTools", "enabled_tools", "tools"], "allow"),
    **dict.fromkeys(["excludeTools", "disabledTools", "disabled_tools"], "deny"),
    "environment": "env",
    "http_headers": "headers",
    "tool_timeout_sec": "timeout",
}
# Hosts disagree about what the first of these mean, so they apply only where no other key says the same.
_ALLOWED_TOOLS = ("allowedTools", "allowed_tools", "enabledTools")
_BLOCKED_TOOLS = ("blockedTools", "blocked_tools")
_FOREIGN = {
    *("$schema", "inputs", "type", "transport", "transportType", "disabled", "enabled", "description", "version"),
    *("autoApprove", "alwaysAllow", "trust", "gallery", "dev", "globalShortcut", "preferences", "source", "author"),
}
_NOT_FOR_APPS = {
    *("env", "env_file", "env_vars", "cwd"),
    *("headers", "env_http_headers", "bearer_token_env_var", "route", "credentials"),
}

log = logging.getLogger("nonstick")


@dataclasses.dataclass(slots=True)
class Config:
    top_level: schema.GatewayConfig
    upstreams: dict[str, schema.UpstreamConfig]
    auth: Auth | None
    limits: Limits
    holder: str  # the key that the servers are under; empty if they are at the top level


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Report a `ValueError` as a mistake in this key of the config."""
    try:
        yield
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(key, str(error)) from None


def load(source: Path | Mapping[str, Any]) -> Config:
    if isinstance(source, Path):
        path, document = source, read_document(source)
    else:  # it is read like a file in the working folder
        path, document = Path("config"), dict(source)
    holder, servers = _servers(document)
    dialect = dialect_of(path, document, holder, servers)
    variables = Variables(path, dialect)
    listing = _HOLDERS if holder else servers
    settings = {k: v for k, v in document.items() if k not in listing and not is_programs_setting(dialect, k, v)}
    top_level = _section(schema.GatewayConfig, settings, "", variables)
    upstreams = {}
    for name, given in servers.items():
        key = f"{holder}.{name}"
        if not isinstance(given, dict):
            raise ConfigError(key, 'write a server as {"command": "..."} or {"url": "..."}.')
        disabled = given.get("disabled") in (True, "true") or given.get("enabled") in (False, "false")
        if not disabled and (entry := server_entry(dialect, given, key, has_auth="auth" in settings)) is not None:
            kind = schema.AppConfig if is_app(entry) else schema.UpstreamConfig
            spec = _section(kind, _with_tool_rules(entry), key, variables)
            upstreams[name] = _upstream(name, spec, key, path, top_level)
    if not upstreams:
        raise ConfigError(holder, 'there is no enabled server. Add one, as in "notes": {"url": "https://..."}.')
    _check_top_level(top_level, [_prefix_of(name, given, upstreams) for name, given in servers.items()])
    with blaming("auth"):
        auth = None if top_level.auth is None else auth_from(top_level.auth)
    return Config(top_level, upstreams, auth, _limits(top_level.limits), holder)


def _servers(document: Json) -> tuple[str, Json]:
    at_top_level = {name: value for name, value in document.items() if is_server(value)}
    # A Claude plugin's file has nothing but servers, and one of them may be called "mcp".
    holders = {key for key in _HOLDERS if key in document} - ({"mcp"} & at_top_level.keys())
    if at_top_level and not holders:
        return "", at_top_level
    found = {key: document[key] for key in _HOLDERS if document.get(key)}
    if isinstance(found.get("mcp"), dict) and "servers" in found["mcp"]:  # VS Code's settings.json
        found["mcp.servers"] = found.pop("mcp")["servers"]
    elif len(found) > 1 and found.pop("mcp", None):  # other programs' settings about their servers
        log.warning("The config key 'mcp' is not one of the gateway's, and is ignored.")
    if len(found) > 1:
        raise ConfigError(" and ".join(found), "both list servers. Move them all under one.")
    holder, servers = next(iter(found.items()), ("mcpServers", None))
    if not isinstance(servers, dict):
        raise ConfigError(holder, 'list the servers here by name, as in {"notes": {"url": "https://..."}}.')
    return holder, servers


def _prefix_of(name: str, given: Json, upstreams: dict[str, schema.UpstreamConfig]) -> str:
    """Rules for a disabled server may stay in the file."""
    if name in upstreams:
        return str(upstreams[name].prefix)
    return str(given.get("prefix", _usual_prefix(name)))


def _usual_prefix(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_") + "_"


def _check_top_level(top_level: schema.GatewayConfig, prefixes: list[str]) -> None:
    """Refuse what could never apply."""
    if top_level.search and top_level.expose == "all":
        raise ConfigError("search", 'this has no effect alone. Add "expose": "search" or "expose": "code".')
    if top_level.code and top_level.expose != "code":
        raise ConfigError("code", 'this has no effect alone. Add "expose": "code".')
    rules = {
        "allow": top_level.allow,
        "deny": top_level.deny,
        "search.pinned": top_level.search.pinned if top_level.search else [],
    }
    rules |= {f"toolsets.{name}": patterns for name, patterns in top_level.toolsets.items()}
    rules |= {f"rateLimits[{index}].tools": rate.tools for index, rate in enumerate(top_level.rate_limits)}
    for key, patterns in rules.items():
        for pattern in words(patterns):
            if not any(_could_match(pattern, prefix) for prefix in prefixes):
                fix = f"Here names have their server's prefix, as in {prefixes[0] + pattern!r} or {'*_' + pattern!r}."
                raise ConfigError(key, f"{pattern!r} can match no tool. {fix}")


def _could_match(pattern: str, prefix: str) -> bool:
    """Whether some name with this prefix could match the pattern."""
    if pattern.startswith(TAG_PREFIX):
        return True
    literal, *wildcards = re.split(r"[*?[]", pattern)
    return literal.startswith(prefix) or (bool(wildcards) and prefix.startswith(literal))


def _section(kind: type[S], given: Json, where: str, variables: Variables) -> S:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    values: Json = {}
    for name, value in given.items():
        key = f"{where}.{name}".lstrip(".")
        known = _our_name(name, given) if where else name
        if value is None or name in _FOREIGN:
            continue
        if (field := fields.get(known)) is None:
            _report_unknown_key(key, name, list(fields), kind)
            continue
        if field.name in values:
            raise ConfigError(key, f"this means the same as {known!r}, which is also given. Keep one.")
        if known == "app" and not isinstance(value, str):
            values["app"] = value
            continue
        if known in ("env", "headers"):
            value = variables.expand_for_users(_texts(value), key)
        else:
            value = variables.expand(_texts(value) if known == "args" else value, key)
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`$", f"`{name}")
            raise ConfigError(key, f"{cause}.{_example(known, field.default)}", within=_place(error)) from None
    return kind(**values)


def _place(error: msgspec.ValidationError) -> str:
    """Where in a value the mistake is, such as "[0].calls"."""
    path, unknown = re.search(r"at `\$([^`]*)`", str(error)), re.search(r"unknown field `([^`]*)`", str(error))
    return (path[1] if path else "") + (f".{unknown[1]}" if unknown else "")


def _example(key: str, default: object) -> str:
    if key in schema.EXAMPLES:
        return f" Write it like {schema.EXAMPLES[key]}."
    return f" Write it like {json.dumps(default)}." if isinstance(default, str | int | float) else ""


def _our_name(name: str, entry: Json) -> str:
    """What the gateway calls a key of a server's entry that other programs spell otherwise."""
    if name == "tools" and not isinstance(entry[name], list):  # only a list of them means "allow"
        return name
    return _ALIASES.get(name, name)


def _with_tool_rules(given: Json) -> Json:
    """A server's entry, with hosts' lists of tools as `allow` and `deny`. Hosts write an empty list for no rule."""
    entry = {name: value for name, value in given.items() if value is not None}
    for name in _ALLOWED_TOOLS:
        has_allow = any(_our_name(other, entry) == "allow" for other in entry)
        if isinstance(entry.get(name), list) and entry[name] and not has_allow:
            entry["allow"] = entry.pop(name)
    deny = next((name for name in entry if _our_name(name, entry) == "deny"), "deny")
    for name in _BLOCKED_TOOLS:
        if isinstance(entry.get(name), list) and isinstance(denied := entry.get(deny, []), str | list):
            entry[deny] = [*words(denied), *entry.pop(name)]
    return entry


def _report_unknown_key(key: str, name: str, known: list[str], kind: type) -> None:
    """Warn of an unknown key. One that looks misspelt or misplaced is refused: it would silently not apply."""
    # Keys in snake case are Codex's. A near miss of one, such as `envVars`, is another program's key.
    ours = {each.lower(): each for each in known if "_" not in each}
    if close := difflib.get_close_matches(name.lower().replace("_", ""), ours, 1, 0.8):
        raise ConfigError(key, f"there is no such key. Did you mean {ours[close[0]]!r}?")
    if name == "auth":  # in a server, where other programs keep their own sign-in
        raise ConfigError(key, 'reach a server with "headers" or "credentials". "auth" for callers is a top-level key.')
    other: type[schema.Section]
    if kind is schema.GatewayConfig:
        other, place = schema.UpstreamConfig, "into a server"
    else:
        other, place = schema.GatewayConfig, "to the top level"
    if name in other.__struct_encode_fields__ and name not in ("name", "instructions", "env"):
        raise ConfigError(key, f"this key does not apply here. Move it {place}.")
    log.warning("The config key %r is not one of the gateway's, and is ignored.", key)


def _texts(value: Any) -> Any:
    """A port or a switch is often written without quotes."""

    def text(item: Any) -> Any:
        return json.dumps(item) if isinstance(item, int | float) else item

    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items() if item is not None}
    return [text(item) for item in value] if isinstance(value, list) else value


def _upstream(
    name: str, spec: schema.UpstreamConfig, key: str, path: Path, top_level: schema.GatewayConfig
) -> schema.UpstreamConfig:
    _check_entry(name, spec, key)
    if spec.prefix is None:
        spec.prefix = _usual_prefix(name)
    if not re.fullmatch(r"[A-Za-z0-9_.-]{0,63}", spec.prefix):
        raise ConfigError(f"{key}.prefix", "use at most 63 letters, digits, '_', '-' or '.'.")
    with blaming(f"{key}.scopes"):
        scoped = frozenset().union(*map(scope_set, (spec.scopes, *spec.tool_scopes.values())))
    with blaming(f"{key}.approve"):
        if any(scope_set(scope) != {scope} for scope in spec.approve.values()):
            raise ValueError('give each pattern the one scope that its approver needs, as in {"drop_*": "db.admin"}.')
    if top_level.auth is None and (scoped or spec.exchanges_tokens):
        raise ConfigError(key, 'scopes and token exchange need to know the caller. Add "auth" at the top level.')
    if spec.exchanges_tokens and top_level.auth and top_level.auth.sign_in:
        problem = "with \"signIn\", a caller's token is the gateway's own, which no issuer would exchange."
        raise ConfigError(f"{key}.credentials", f'{problem} Use {{"grant": "user"}}.')
    if isinstance(spec, schema.AppConfig):
        _complete_app(spec, key, path, top_level)
    elif spec.command:
        _complete_child(spec, key, path)
    else:
        spec.headers = _headers(spec, key)
    if spec.credentials:
        _check_credentials(spec.credentials, f"{key}.credentials")
    if spec.needs_connection:
        _check_connection(spec, key, top_level)
    return spec


def _check_entry(name: str, spec: schema.UpstreamConfig, key: str) -> None:
    if not name.strip() or [bool(spec.command), bool(spec.url), isinstance(spec, schema.AppConfig)].count(True) != 1:
        ways = 'either a "command" to start or a "url" to reach, or else an "app" to import'
        raise ConfigError(key, f"a server needs a name, and {ways}.")
    if spec.home and not spec.command:
        raise ConfigError(f"{key}.home", 'this is for a "command", since only a child has a home folder. Remove it.')
    if spec.home == "private" and spec.shared:
        raise ConfigError(f"{key}.home", 'with "shared": true, all callers use one child and its home. Remove one.')
    if spec.home == "private":
        from ..._outbound.home import replaced_variables

        if both := replaced_variables() & spec.env.keys():
            problem = 'with "home": "private", each child gets a folder of its own for this.'
            raise ConfigError(f"{key}.env.{min(both)}", f"{problem} Remove one.")
    if not isinstance(spec.once, bool) and any(pattern.startswith(TAG_PREFIX) for pattern in spec.once):
        problem = '"once" cannot name a tag, since a changed tag would silently end its protection.'
        raise ConfigError(f"{key}.once", f'{problem} Name the tools, or use a pattern such as "send_*".')


def _complete_app(spec: schema.AppConfig, key: str, path: Path, top_level: schema.GatewayConfig) -> None:
    for field in msgspec.structs.fields(spec):
        if field.name in _NOT_FOR_APPS and getattr(spec, field.name):
            problem = "an app has this process's environment and its caller's own headers, so this does not apply."
            raise ConfigError(f"{key}.{field.encode_name}", f"{problem} Remove it.")
    if spec.caller and top_level.auth:
        raise ConfigError(f"{key}.caller", 'the top-level "auth" already says who is calling. Keep one of the two.')
    if isinstance(spec.app, os.PathLike):
        spec.app = os.fspath(spec.app)
    if isinstance(spec.app, str) and re.search(r"\.py(:\w+)?$", spec.app):
        spec.app = str(path.parent / os.path.expanduser(spec.app))


def _check_credentials(given: schema.CredentialsConfig, key: str) -> None:
    if given.grant == "user":
        if given.client_secret and not given.client_id:
            raise ConfigError(key, 'a "clientSecret" needs its "clientId".')
        if given.audience:
            raise ConfigError(key, "\"audience\" is for a token exchange. A user's token is for the server's URL.")
    elif not given.issuer or not given.client_id or given.client_secret is None:
        raise ConfigError(key, f'the grant {given.grant} needs an "issuer", a "clientId" and a "clientSecret".')
    if given.grant == "token_exchange" and not (given.send_resource or given.audience):
        raise ConfigError(key, 'an exchange that sends no resource needs an "audience".')


def _check_connection(spec: schema.UpstreamConfig, key: str, top_level: schema.GatewayConfig) -> None:
    """Refuse whatever would give one user's credentials to another, or to nobody."""
    if top_level.auth is None:
        problem = "a user's own credentials need to know the user, and without auth all clients are one caller."
        raise ConfigError(key, f'{problem} Add "auth" at the top level.')
    if spec.shared:
        raise ConfigError(f"{key}.shared", "a server that has a user's own credentials cannot be shared. Remove this.")
    if spec.command and user_secrets.names_in(spec.headers.values()):
        raise ConfigError(f"{key}.headers", 'a child gets no headers. Put ${user:NAME} in its "env".')
    if spec.url and user_secrets.names_in(spec.env.values()):
        raise ConfigError(f"{key}.env", 'a URL gets no environment. Put ${user:NAME} in its "headers".')
    if spec.credentials and user_secrets.names_in(v for k, v in spec.headers.items() if k.lower() == "authorization"):
        raise ConfigError(f"{key}.headers", '"credentials" also gives the Authorization header. Keep one of the two.')


def _complete_child(spec: schema.UpstreamConfig, key: str, path: Path) -> None:
    if spec.route or spec.credentials:
        raise ConfigError(key, '"route" and "credentials" are for a "url". Give a child its secrets in "env".')
    with blaming(f"{key}.command"):
        spec.command = argv(spec.command, spec.args)
    spec.cwd = spec.cwd and os.path.expanduser(spec.cwd)
    if spec.env_file:
        spec.env = read_env_file(path.parent / os.path.expanduser(spec.env_file), f"{key}.envFile") | spec.env
    spec.env = _passed_variables(spec) | spec.env


def _passed_variables(spec: schema.UpstreamConfig) -> dict[str, str]:
    given = [schema.PassedVariable(each) if isinstance(each, str) else each for each in spec.env_vars]
    return {each.name: os.environ[each.name] for each in given if each.source == "local" and each.name in os.environ}


def _headers(spec: schema.UpstreamConfig, key: str) -> dict[str, str]:
    """All of a server's headers. One that is written out wins over one that names a variable."""
    written = {header.lower() for header in spec.headers}
    named = {header: os.environ.get(name, "").strip() for header, name in spec.env_http_headers.items()}
    if spec.bearer_token_env_var and "authorization" not in written:
        # The name is not shown: people put the token itself here by mistake.
        if not (token := os.environ.get(spec.bearer_token_env_var, "").strip()):
            raise ConfigError(
                f"{key}.bearer_token_env_var", "the environment variable of this name is empty or not set."
            )
        named["Authorization"] = f"Bearer {token}"
    return {header: value for header, value in named.items() if value and header.lower() not in written} | spec.headers


def _limits(given: Json) -> Limits:
    names = {re.sub("_(.)", lambda found: found[1].upper(), each.name): each for each in dataclasses.fields(Limits)}
    values = {}
    for name, value in given.items():
        if name not in names:
            raise ConfigError(f"limits.{name}", f"there is no such limit. Use one of: {', '.join(names)}.")
        with blaming(f"limits.{name}"):
            values[names[name].name] = msgspec.convert(value, names[name].type, strict=False)
    with blaming("limits"):
        return ConfiguredLimits(**values)
