"""The one cache in a process's memory: bounded in entries and bytes, with a time at which each entry expires."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Slot(NamedTuple, Generic[Value]):
    value: Value
    until: float
    size: int


class BoundedCache(Generic[Key, Value]):
    """The entry that was used longest ago makes room. Threads may share it, as blocking clients do."""

    def __init__(self, max_entries: float = 10_000, max_bytes: float = math.inf) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._slots: OrderedDict[Key, _Slot[Value]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            slot = self._slots.get(key)
            if slot is None or time.time() >= slot.until:
                return None
            self._slots.move_to_end(key)
            return slot.value

    def put(self, key: Key, value: Value, *, until: float = math.inf, size: int = 0) -> None:
        """`until` is a time of `time.time()`. A value that is larger than the whole cache only removes the old one."""
        with self._lock:
            self._remove(key)
            if size > self._max_bytes:
                return
            self._slots[key] = _Slot(value, until, size)
            self._bytes += size
            while len(self._slots) > self._max_entries or self._bytes > self._max_bytes:
                self._remove(next(iter(self._slots)))

    def drop(self, key: Key) -> None:
        with self._lock:
            self._remove(key)

    def drop_where(self, matches: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in [key for key in self._slots if matches(key)]:
                self._remove(key)

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()
            self._bytes = 0

    def _remove(self, key: Key) -> None:
        if (slot := self._slots.pop(key, None)) is not None:
            self._bytes -= slot.size
