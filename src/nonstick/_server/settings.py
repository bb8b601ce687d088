"""Settings that are an argument, or else a `NONSTICK_*` environment variable."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .._limits import Limits
from .._runtime.runtime import Settings
from .._store.location import check_url

_SHORT_KEY = 32

log = logging.getLogger("nonstick")


class SettingError(ValueError):
    """A mistake of whoever runs a server, which is reported to them without a traceback."""


@contextmanager
def reading_settings() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingError(str(error)) from None


def serves_old_clients(given: bool | None) -> bool:
    chosen = (setting("OLD_CLIENTS", None) or "true").lower()
    if chosen not in ("true", "false", "1", "0", "on", "off"):
        raise ValueError(f"NONSTICK_OLD_CLIENTS is {chosen!r}. Set it to true or false.")
    return chosen in ("true", "1", "on") if given is None else given


def setting(name: str, given: str | None) -> str | None:
    return (given or os.environ.get(f"NONSTICK_{name}", "")).strip() or None


def listed(name: str, given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Several values, or one text with commas between them."""
    if given is None or isinstance(given, str):
        given = (setting(name, given) or "").split(",")
    return tuple(value.strip() for value in given if value.strip())


def state_settings(
    name: str, limits: Limits | None, store: str | None, keys: str | Iterable[str] | None, *, history_values: bool
) -> Settings:
    url, secrets = setting("STORE", store), listed("KEYS", keys)
    if any(len(secret) < _SHORT_KEY for secret in secrets):
        log.warning("A key in NONSTICK_KEYS is short enough to guess. Make one with: openssl rand -hex 32")
    return Settings(name, limits or Limits(), url and check_url(url), secrets, history_values)
