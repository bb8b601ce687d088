"""`Server.include`: which servers may be put together. The registry then looks for clashes among their entries."""

import re
from dataclasses import fields
from typing import TYPE_CHECKING

from .._limits import Limits
from .registry import Registry
from .served import wholes

if TYPE_CHECKING:
    from .server import Server

_PREFIX = re.compile(r"[A-Za-z0-9_.-]*")
# Past one of these, a repeat runs again or a signal is missed.
_MEMORIES = ("retention", "receipt_ttl", "signal_ttl")


def include(outer: "Server", inner: "Server", prefix: str) -> None:
    try:
        if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
            raise ValueError("a prefix is made of letters, digits, '_', '-' and '.', as in prefix='crm_'")
        _check_tree(outer._registry, inner._registry)
        if any(each._lifecycle.running for each in wholes(outer)):
            raise ValueError("that is already running, so lifespans and middleware would not start; include it earlier")
        _check_settings(outer._registry, inner._registry)
        if inner._registry.rate_limits:
            raise ValueError("it has rate_limits=..., which only the outer server can set; move them to that one")
        if inner._console is not None and outer._console is None:
            raise ValueError("it has console=..., which only the outer server can set; give that one console=... too")
        _check_limits(outer._settings.limits, inner._settings.limits)
        outer._registry.include(inner._registry, prefix)
    except ValueError as error:
        raise ValueError(f"Cannot include {inner.name!r} in {outer.name!r}: {str(error).rstrip('.')}.") from None
    inner._outers.append(outer)


def _check_tree(outer: Registry, inner: Registry) -> None:
    if outer in inner.parts():
        raise ValueError("a server cannot be a part of itself")
    for whole in outer.wholes():
        for part in inner.parts():
            if part in whole.parts():
                raise ValueError(
                    f"{part.settings.name!r} is already a part of {whole.settings.name!r}, and under two names one "
                    "operation could run twice; for a second copy, make a second Server"
                )


def _check_settings(outer: Registry, inner: Registry) -> None:
    """The outer server's settings hold. Refuse to drop one that the included server relies on."""
    if inner.auth is not None and inner.auth is not outer.auth:
        raise ValueError("it has auth of its own, which would not be checked; give both servers the same auth= object")
    dropped = {
        "store=...": inner.settings.store and not outer.settings.store,
        "keys=...": inner.settings.keys and not outer.settings.keys,
        "history_values=False": outer.settings.history_values and not inner.settings.history_values,
        "audit=True": inner.settings.audit and not outer.settings.audit,
        "audit_values=True": inner.settings.audit_values and not outer.settings.audit_values,
        "metrics=True": inner.settings.metrics and not outer.settings.metrics,
        "webhook=...": inner.settings.webhook and not outer.settings.webhook,
        "confirm_by_link=True": inner.confirm_by_link and not outer.confirm_by_link,
    }
    for option, is_dropped in dropped.items():
        if is_dropped:
            raise ValueError(f"it has {option}, which only the outer server can set; give that one {option} too")


def _check_limits(outer: Limits, inner: Limits) -> None:
    for field in fields(Limits):
        wanted, held = getattr(inner, field.name), getattr(outer, field.name)
        if wanted == field.default:
            continue
        if held == field.default or (field.name in _MEMORIES and held < wanted):
            option = f"Limits({field.name}={wanted!r})"
            raise ValueError(f"it has {option}, but the outer server's limits hold; give that one {option} too")
