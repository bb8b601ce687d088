"""Keeping the tokens that a handler was given out of what is stored, logged or sent on its behalf."""

import base64
import json
import logging
import math
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import msgspec

T = TypeVar("T")

_SHORT = 8  # a secret with fewer characters counts only as a whole word, since it may be part of any other
_BASIC = re.compile(r"(?<=Basic )[A-Za-z0-9+/]+={0,2}")

log = logging.getLogger("nonstick")

_in_use: "weakref.WeakSet[Masks]" = weakref.WeakSet()
_in_use_lock = threading.Lock()


def spellings(secret: str) -> set[str]:
    """The secret as it stands, and as programs write it into JSON, a log, a URL or a header."""
    in_json = json.dumps(secret)[1:-1]
    return {
        secret,
        in_json,
        in_json.replace("/", "\\/"),
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
        base64.b64encode(secret.encode()).decode().rstrip("="),
        *_within_base64(secret.encode()),
    }


def _within_base64(secret: bytes) -> Iterator[str]:
    """The characters that the secret alone decides, at each place in a group of three bytes, if they are enough."""
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + secret).decode()
        decided = encoded[math.ceil(before * 4 / 3) : (before + len(secret)) * 4 // 3]
        if len(decided) >= _SHORT:
            yield decided


def pattern_for(spelling: str) -> str:
    """The regular expression that finds one of a secret's spellings."""
    if len(spelling) < _SHORT:
        return rf"(?<!\w){re.escape(spelling)}(?!\w)"
    return re.escape(spelling)


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """A copy in which every string is changed, also in dicts, lists and tuples."""
    if type(value) is str:
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([map_strings(change, item) for item in value])
    if type(value) is dict:
        return {map_strings(change, name): map_strings(change, item) for name, item in value.items()}
    return value


class Masks:
    """Puts a service's name in place of its token, so that a text is the same before a refresh and after."""

    def __init__(self) -> None:
        self._masks: dict[str, str] = {}  # by spelling, longest first

    def __bool__(self) -> bool:
        return bool(self._masks)

    def add(self, name: str, token: str) -> None:
        raw = token.encode()
        as_bytes = raw.hex(), base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode()
        masks = self._masks | dict.fromkeys([*spellings(token), *as_bytes], f"[token for {name}]")
        self._masks = dict(sorted(masks.items(), key=lambda item: -len(item[0])))
        with _in_use_lock:
            _in_use.add(self)
            log.addFilter(_mask_record)

    def text(self, text: str) -> str:
        if self._masks and "Basic " in text:
            text = _BASIC.sub(self._basic, text)
        return self._plain(text)

    def data(self, value: T) -> T:
        """A copy with the strings masked, also in dicts, lists and tuples."""
        return self._data(value) if self._masks else value

    def found_in(self, encoded: bytes) -> bool:
        """Whether some JSON holds a token.

        What a handler goes on to use is refused, never masked: a user who chose the secret "declined" could otherwise
        change what the handler sees.
        """
        if not self._masks:
            return False
        value = msgspec.json.decode(encoded)
        return bool(self._data(value) != value)

    def scrub(self, error: BaseException) -> None:
        """Mask an exception in place, so that it keeps its type."""
        if self._masks:
            error.args = self._data(error.args)
            vars(error).update(self._data(vars(error)))
            for part in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
                self.scrub(part)

    @contextmanager
    def scrubbing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.scrub(error)
            raise

    def _data(self, value: Any) -> Any:
        return map_strings(self.text, value)

    def _plain(self, text: str) -> str:
        for spelling, mask in self._masks.items():
            if len(spelling) >= _SHORT:
                text = text.replace(spelling, mask)
            elif spelling in text:
                text = re.sub(pattern_for(spelling), mask, text)
        return text

    def _basic(self, match: re.Match[str]) -> str:
        try:
            pair = base64.b64decode(match[0]).decode()
        except ValueError:
            return match[0]
        masked = self._plain(pair)
        return match[0] if masked == pair else masked


def _mask_record(record: logging.LogRecord) -> bool:
    """An exception may quote a token from anywhere in its objects, so its traceback is masked as text.

    That traceback keeps the handler's frames, and so its masks, in use.
    """
    with _in_use_lock:
        in_use = list(_in_use)
    if in_use and record.exc_info:
        masked = traceback = logging.Formatter().formatException(record.exc_info)
        for masks in in_use:
            masked = masks.text(masked)
        if masked != traceback:
            record.msg, record.args, record.exc_info = f"{record.getMessage()}\n{masked}", (), None
    return True
