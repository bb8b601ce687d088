"""Which tools exist for a request. The config decides that, and a request can only narrow it."""

import fnmatch
import re
from collections.abc import Callable
from functools import cache

from ..._auth.verifier import scope_set
from ..._outbound.link import member
from ..._protocol.envelope import encode
from ..._protocol.errors import INVALID_REQUEST, ProtocolError, quoted
from ..._protocol.headers import MARK, find_mirrors
from ..._protocol.messages import RETRY_SAFE_KEY, Json, Request
from ..config import schema
from ..config.schema import words
from ..routed import UpstreamTool, warn

TOOLSETS = b"x-mcp-toolsets"
READ_ONLY = b"x-mcp-readonly"


def matches(patterns: schema.Words, name: str) -> bool:
    return _compiled(tuple(words(patterns))).match(name) is not None


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def restricted(policy: schema.Policy, spec: schema.UpstreamConfig) -> bool:
    """Whether anything but the tools that are named, or that only read, is ruled out."""
    return any(each.read_only or "*" not in words(each.allow) for each in (policy, spec))


def admit(
    policy: schema.Policy, upstream: str, spec: schema.UpstreamConfig, listed: dict[str, Json]
) -> dict[str, UpstreamTool]:
    """The tools that the config does not hide. A rule that fits none may be a typo, which only a list can show."""
    rules = {"allow": spec.allow, "deny": spec.deny, "toolScopes": list(spec.tool_scopes)}
    rules["once"] = [] if isinstance(spec.once, bool) else list(spec.once)
    for key, patterns in rules.items():
        for pattern in words(patterns):
            if listed and not any(matches(pattern, name) for name in listed):
                prefixed = any(matches(pattern, f"{spec.prefix}{name}") for name in listed)
                fix = f"Leave out the prefix {spec.prefix!r}." if prefixed else "Check its spelling."
                warn(f'In the "{key}" of {upstream}, {pattern!r} matches none of its tools. {fix}')
    tools = {name: tool for name, listing in listed.items() if (tool := _admitted(policy, spec, listing))}
    headers = {mirror.header.lower() for tool in tools.values() for mirror in tool.mirrors}
    if tools and spec.route and f"mcp-param-{spec.route.param.lower()}" not in headers:
        warn(f'No tool of {upstream} has the x-mcp-header {spec.route.param!r}, so its "route" is never taken.')
    return tools


def _admitted(policy: schema.Policy, spec: schema.UpstreamConfig, listing: Json) -> UpstreamTool | None:
    """A listed tool with its policy worked out, unless the config hides it."""
    name, hints = listing["name"], member(listing, "annotations")
    public, read_only = f"{spec.prefix}{name}", hints.get("readOnlyHint") is True
    for rules, known_as in ((spec, name), (policy, public)):
        if not matches(rules.allow, known_as) or matches(rules.deny, known_as) or (rules.read_only and not read_only):
            return None
    keyed, once = member(listing, "_meta").get(RETRY_SAFE_KEY) is True, _once(spec, name, read_only)
    # A task of 2025-11-25 is run to its end here, so no client need know of it.
    listing = {key: value for key, value in listing.items() if key != "execution"}
    if once is not None:
        listing["_meta"] = member(listing, "_meta") | {RETRY_SAFE_KEY: True}
    try:
        mirrors = find_mirrors(listing["inputSchema"]) if MARK.encode() in encode(listing) else ()
    except ValueError:  # only an old or stdio upstream gets this far, and it wants no headers
        mirrors = ()
    return UpstreamTool(
        name,
        public,
        listing,
        listing | {"name": public},
        mirrors,
        read_only,
        repeatable=read_only or keyed or hints.get("idempotentHint") is True,
        keyed=keyed,
        scopes=frozenset().union(*(scope_set(each) for key, each in spec.tool_scopes.items() if matches(key, name))),
        once=once,
        rates=[(index, rate) for index, rate in enumerate(policy.rate_limits) if matches(rate.tools, public)],
    )


def _once(spec: schema.UpstreamConfig, name: str, read_only: bool) -> tuple[str, ...] | None:
    if isinstance(spec.once, bool):
        return () if spec.once and not read_only else None
    rules = spec.once if isinstance(spec.once, dict) else dict.fromkeys(spec.once, True)
    rule = rules.get(name, next((rule for pattern, rule in rules.items() if matches(pattern, name)), False))
    return None if rule is False else () if rule is True else tuple(words(rule))


def narrows(request: Request) -> bool:
    return request._headers is not None and (TOOLSETS in request._headers or READ_ONLY in request._headers)


def view(policy: schema.Policy, request: Request) -> Callable[[UpstreamTool], bool]:
    """Which of the admitted tools a request asks to see."""
    switches = {each.strip().lower() for each in (request.header(READ_ONLY.decode()) or "").split(",")}
    read_only = bool(switches - {"", "false", "0", "no", "off"})
    chosen = [name for each in (request.header(TOOLSETS.decode()) or "").split(",") if (name := each.strip())]
    for name in chosen:
        if name not in policy.toolsets:
            known = ", ".join(policy.toolsets) or "this gateway has none"
            raise ProtocolError(INVALID_REQUEST, f"X-MCP-Toolsets names {quoted(name)}. Choose from: {known}.")
    sets = [policy.toolsets[name] for name in set(chosen)]
    return lambda tool: (tool.read_only or not read_only) and (not sets or any(matches(s, tool.public) for s in sets))
