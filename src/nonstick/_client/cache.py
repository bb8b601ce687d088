"""Results that a server said may be kept. A private one is served only to the identity that fetched it."""

import time
from typing import NamedTuple

from .._protocol.envelope import decode, encode
from .._protocol.messages import Json
from .._protocol.methods import LIST_CHANGES, UPDATED
from .._values.cache import BoundedCache

_BYTES = 32 * 1024 * 1024
_ENTRIES = 1024
_LONGEST_MS = 24 * 3600 * 1000


class _CachedResult(NamedTuple):
    encoded: bytes
    identity: object  # None if the result is public


class ResultCache:
    def __init__(self) -> None:
        # Rises with every invalidation, so that a result fetched before one is not stored after it.
        self.generation = 0
        self._results = BoundedCache[tuple[str, str | None], _CachedResult](_ENTRIES, _BYTES)

    def get(self, method: str, subject: str | None, identity: object) -> Json | None:
        cached = self._results.get((method, subject))
        if cached is None or cached.identity not in (None, identity):
            return None
        result: Json = decode(cached.encoded)
        return result

    def put(self, method: str, subject: str | None, identity: object, result: Json) -> None:
        if result["ttlMs"] <= 0:
            self._results.drop((method, subject))
            return
        cached = _CachedResult(encode(result), None if result["cacheScope"] == "public" else identity)
        until = time.time() + min(result["ttlMs"], _LONGEST_MS) / 1000
        self._results.put((method, subject), cached, until=until, size=len(cached.encoded))

    def notified(self, method: str, params: Json) -> None:
        if method == UPDATED:
            self.generation += 1
            uri = str(params.get("uri"))
            # The update may name a part of a resource that was read.
            self._results.drop_where(lambda key: key[0] == "resources/read" and uri.startswith(key[1] or ""))
        elif method in LIST_CHANGES:
            self.forget(LIST_CHANGES[method])

    def forget(self, prefix: str = "") -> None:
        self.generation += 1
        self._results.drop_where(lambda key: key[0].startswith(prefix))
