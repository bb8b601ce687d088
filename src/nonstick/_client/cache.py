"""Results that a server said may be kept. A private one is served only to the identity that fetched it."""

import time
from typing import NamedTuple

from .._protocol.envelope import decode, encode
from .._protocol.messages import Json
from .._protocol.methods import LIST_CHANGES, UPDATED

_BYTES = 32 * 1024 * 1024
_ENTRIES = 1024
_LONGEST_MS = 24 * 3600 * 1000


class _CachedResult(NamedTuple):
    encoded: bytes
    expires: float
    # None if the result is public.
    identity: object


class ResultCache:
    def __init__(self) -> None:
        # Rises with every invalidation, so that a result fetched before one is not stored after it.
        self.generation = 0
        self._entries: dict[tuple[str, str | None], _CachedResult] = {}
        self._size = 0

    def get(self, method: str, subject: str | None, identity: object) -> Json | None:
        entry = self._entries.get((method, subject))
        if entry is None or entry.expires <= time.monotonic() or entry.identity not in (None, identity):
            return None
        result: Json = decode(entry.encoded)
        return result

    def put(self, method: str, subject: str | None, identity: object, result: Json) -> None:
        self._drop((method, subject))
        if result["ttlMs"] <= 0 or len(encoded := encode(result)) > _BYTES:
            return
        expires = time.monotonic() + min(result["ttlMs"], _LONGEST_MS) / 1000
        self._entries[method, subject] = _CachedResult(
            encoded, expires, identity if result["cacheScope"] != "public" else None
        )
        self._size += len(encoded)
        while self._size > _BYTES or len(self._entries) > _ENTRIES:
            self._drop(next(iter(self._entries)))

    def notified(self, method: str, params: Json) -> None:
        if method == UPDATED:
            self.generation += 1
            uri = str(params.get("uri"))
            # The update may name a part of a resource that was read.
            for key in [key for key in self._entries if key[0] == "resources/read" and uri.startswith(key[1] or "")]:
                self._drop(key)
        elif method in LIST_CHANGES:
            self.forget(LIST_CHANGES[method])

    def forget(self, prefix: str = "") -> None:
        self.generation += 1
        for key in [key for key in self._entries if key[0].startswith(prefix)]:
            self._drop(key)

    def _drop(self, key: tuple[str, str | None]) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= len(entry.encoded)
