"""What a reload makes of each key that has changed."""

from dataclasses import replace
from typing import Any

import msgspec

from . import schema
from .document import ConfigError
from .loading import Config

# The top-level keys that a reload applies. Any other needs a restart.
RELOADED = {
    *("instructions", "auth", "allow", "deny", "read_only", "toolsets", "rate_limits", "secrets"),
    *("ignore_arguments", "log_params", "expose", "search", "code", "watch"),
}
# A server's keys that can change while its children and sessions stay. Any other replaces them.
POLICY_KEYS = {
    *("prefix", "allow", "deny", "read_only", "scopes", "tool_scopes", "once", "retry_errors", "cache"),
    *("confirm", "approve", "pin", "timeout", "list_timeout", "idle_timeout", "max_sessions"),
    *("lists_per_caller", "report_loss", "hang_timeout"),
}


def differing(old: schema.Section, new: schema.Section) -> dict[str, str]:
    """The fields that differ, each with its name in the file."""
    fields = msgspec.structs.fields(old)
    return {each.name: each.encode_name for each in fields if getattr(old, each.name) != getattr(new, each.name, None)}


def same_connection(old: schema.UpstreamConfig, new: schema.UpstreamConfig) -> bool:
    """Whether the children and sessions that were made for one can serve the other."""
    return type(old) is type(new) and differing(old, new).keys() <= POLICY_KEYS


def applicable(running: Config, wanted: Config) -> tuple[Config, list[str]]:
    """As much of `wanted` as a running gateway can take, and the keys that stay as they are until a restart."""
    old, new = running.top_level, wanted.top_level
    if _kind_of_auth(old.auth) != _kind_of_auth(new.auth):  # all other keys were checked against the new one
        raise ConfigError("auth", 'adding or removing "auth" or its "signIn" needs a restart.')
    kept = {name: key for name, key in differing(old, new).items() if name not in RELOADED}
    if old.auth and old.auth.sign_in and old.auth != new.auth:
        kept["auth"] = "auth"
    top_level = msgspec.structs.replace(new, **_values(old, kept))
    upstreams, servers = _upstreams(running, wanted)
    auth = running.auth if top_level.auth == old.auth else wanted.auth  # it has the issuer's keys already
    config = replace(wanted, top_level=top_level, upstreams=upstreams, auth=auth, limits=running.limits)
    return config, [*kept.values(), *(f"{wanted.holder}.{key}".removeprefix(".") for key in servers)]


def _kind_of_auth(auth: schema.Authentication | None) -> tuple[bool, bool]:
    return auth is not None, auth is not None and auth.sign_in is not None


def _values(section: schema.Section, names: dict[str, str]) -> dict[str, Any]:
    return {name: getattr(section, name) for name in names}


def _upstreams(running: Config, wanted: Config) -> tuple[dict[str, schema.UpstreamConfig], list[str]]:
    """An app is imported once, and the pages on which users connect are made once. Their policies can change."""
    upstreams, kept = {}, []
    for name, new in wanted.upstreams.items():
        old = running.upstreams.get(name)
        is_app = isinstance(old, schema.AppConfig) or isinstance(new, schema.AppConfig)
        if not is_app and (not new.needs_connection or (old and _account(old) == _account(new))):
            upstreams[name] = new
        elif old is None:
            kept.append(name)
        elif type(old) is not type(new):
            upstreams[name] = old
            kept.append(name)
        else:
            fixed = {field: key for field, key in differing(old, new).items() if field not in POLICY_KEYS}
            upstreams[name] = msgspec.structs.replace(new, **_values(old, fixed))
            kept += [f"{name}.{key}" for key in fixed.values()]
    for name, old in running.upstreams.items():
        if name not in wanted.upstreams and isinstance(old, schema.AppConfig):
            upstreams[name] = old
            kept.append(name)
    if not upstreams:
        raise ConfigError(wanted.holder, "every server here needs a restart to be added.")
    return upstreams, kept


def _account(spec: schema.UpstreamConfig) -> object:
    """What users are asked to connect."""
    return spec.user_secrets, spec.has_user_grant and (spec.credentials, spec.url)
