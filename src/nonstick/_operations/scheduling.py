"""Which of the operations that are due a worker runs next, and beside which others. None of this does I/O."""

import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from .._runtime.shares import Shares
from .._store.rows import OperationRow
from .record import Record

# How many suspects may run together, by the fewest runs that any of them has left.
_TOGETHER = {1: 1, 2: 4, 3: 16}


class Places:
    """A process's `running_tasks`. The next goes to the caller who holds least, and equals take turns."""

    def __init__(self, limit: int) -> None:
        self._shares = Shares(limit)
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}

    def fill(self, rows: Iterable[OperationRow]) -> Iterator[OperationRow]:
        """Take a place for as many as have room, each caller's in the order given."""
        queues: dict[str, deque[OperationRow]] = {}
        for row in rows:
            queues.setdefault(row.caller, deque()).append(row)
        self._last_turn = {caller: self._last_turn.get(caller, 0) for caller in queues}
        while queues and self._shares.take(caller := min(queues, key=self._precedence)):
            self._last_turn[caller] = next(self._turns)
            yield queues[caller].popleft()
            if not queues[caller]:
                del queues[caller]

    def release(self, row: OperationRow) -> None:
        self._shares.release(row.caller)

    def _precedence(self, caller: str) -> tuple[int, int]:
        return self._shares.held_by(caller), self._last_turn[caller]


class Suspects:
    """The operations in this process that have lost a replica before.

    Nothing tells which of a dead replica's operations killed it, if any did. So they run in ever smaller groups, and
    each has its last run beside no other suspect: the one that is to blame cannot use up the runs of the rest. Others
    do not wait for a suspect, since they have runs to spare.
    """

    def __init__(self, attempts: int) -> None:
        self._attempts = attempts
        self._running: dict[Hashable, float] = {}  # with how many may run together

    def admit(self, run: Hashable, record: Record) -> bool:
        """Whether it may run now. Asking again for the same run takes no second place."""
        self.release(run)
        lapses = record.lapses if record.active_task is None else record.active_task.lapses
        if lapses == 0:
            return True
        together = 1 if _has_last_try(record) else _TOGETHER.get(self._attempts - lapses, math.inf)
        if len(self._running) >= min([together, *self._running.values()]):
            return False
        self._running[run] = together
        return True

    def release(self, run: Hashable) -> bool:
        """False if it was not one of them."""
        return self._running.pop(run, None) is not None


def _has_last_try(record: Record) -> bool:
    """Whether a step that was cut short may run only once more."""
    return any(step.most_tries == step.tries + 1 for step in record.begun.values())
