"""Whom a handle, an operation or a task belongs to."""

from collections.abc import Iterable

from .._protocol.errors import ToolError
from .._protocol.messages import Caller


def check_rule(rule: str) -> str:
    if rule not in ("caller", "server") and not (rule.startswith("claim:") and rule.removeprefix("claim:")):
        raise ValueError(f'owner={rule!r} is unknown. Use "caller", "server" or a token claim, as in "claim:tenant".')
    return rule


def owner_of(rule: str, caller: Caller) -> tuple[object, ...]:
    if rule == "caller":
        return rule, caller.issuer, caller.subject
    if rule == "server":
        return (rule,)
    claim = rule.removeprefix("claim:")
    value = caller.claims.get(claim)
    if value == "" or type(value) not in (str, int):
        raise ToolError(f"Your token has no {claim!r} claim, which this server needs. Sign in with one that has it.")
    return rule, caller.issuer, value


def narrowest(rules: Iterable[str]) -> str:
    return min(rules, key=lambda rule: ({"caller": 0, "server": 2}.get(rule, 1), rule))
