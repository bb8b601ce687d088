"""What a child writes to its standard error. It is logged within a budget, and its end is kept for error messages."""

import asyncio
import logging
from collections.abc import AsyncIterator

from .._protocol.urls import without_secrets_but_for_sign_in
from .environment import without_proxy_passwords
from .log_budget import LogBudget
from .redaction import Redactor

CHUNK = 2**16

# More is kept than shown, so that a URL is still whole when its secrets are taken out.
_KEPT_BYTES = 8000
_SHOWN = 1500

log = logging.getLogger("nonstick.client.stderr")


class StderrLog:
    def __init__(self, name: str, redactor: Redactor) -> None:
        self._name = name
        self._redactor = redactor
        self._budget = LogBudget(log, f"the standard error of {name}", lines=1000, size=256 * 1024)
        self._tail = b""

    @property
    def tail(self) -> str:
        return _safe_to_show(self._tail)[-_SHOWN:].strip()

    async def follow(self, stderr: asyncio.StreamReader) -> None:
        try:
            async for chunk in self._redacted_chunks(stderr):
                self._tail = (self._tail + chunk)[-_KEPT_BYTES:]
                if log.isEnabledFor(logging.INFO):
                    self._log(chunk)
                await asyncio.sleep(0)  # a read does not suspend while there is more
        finally:
            self._budget.end_period()

    def _log(self, chunk: bytes) -> None:
        if self._budget.spent:
            self._budget.drop(chunk.count(b"\n"), len(chunk))
            return
        for line in _safe_to_show(chunk).splitlines():
            if self._budget.take(len(line.encode()) + 1):
                log.info("%s: %s", self._name, line if line.isprintable() else repr(line))

    async def _redacted_chunks(self, stderr: asyncio.StreamReader) -> AsyncIterator[bytes]:
        """A chunk may end within a secret. So if there are any, only whole lines are given, and no very long one."""
        begun, too_long = b"", False
        while chunk := await stderr.read(CHUNK):
            if not self._redactor.has_secrets:
                yield chunk
                continue
            if too_long:
                rest, end, chunk = chunk.partition(b"\n")
                self._budget.drop(len(end), len(rest))
                too_long = not end
            whole, end, begun = (begun + chunk).rpartition(b"\n")
            yield self._redacted(whole + end)
            if len(begun) > CHUNK:
                self._budget.drop(0, len(begun))
                begun, too_long = b"", True
        yield self._redacted(begun)

    def _redacted(self, data: bytes) -> bytes:
        return self._redactor.text(data.decode(errors="replace")).encode()


def _safe_to_show(stderr: bytes) -> str:
    return without_secrets_but_for_sign_in(without_proxy_passwords(stderr.decode(errors="replace")))
