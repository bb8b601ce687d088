"""The options of a client: their types, for `BlockingClient`, and the check of their values."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from .._oauth.credentials import Credentials
from .._protocol.messages import Json
from .callbacks import OnLog, OnQuestion, OnSample


class ClientOptions(TypedDict, total=False):
    """The keyword parameters of `Client`."""

    auth: str | Credentials | None
    headers: Mapping[str, str] | None
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    on_question: OnQuestion | None
    on_sample: OnSample | None
    roots: Sequence[str | os.PathLike[str]] | None
    on_log: OnLog | None
    log_level: str
    timeout: float | None
    retries: int
    max_bytes: int
    revision: str | None
    capabilities: Json | None
    info: Json | None


def check_options(auth: object, timeout: object, retries: object, max_bytes: object) -> None:
    if auth == "" or not isinstance(auth, str | Credentials | None):
        raise ValueError("auth must be a token, or credentials such as OAuth(), or None.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout is {timeout!r}: give a number of seconds above zero, or None for no limit.")
    for name, value, least in (("retries", retries, 0), ("max_bytes", max_bytes, 1)):
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} is {value!r}: give a whole number, {least} or more.")
