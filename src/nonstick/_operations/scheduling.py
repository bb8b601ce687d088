"""Which of the operations that are due a worker runs next, and beside which others. None of this does I/O."""

import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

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


class _Suspect(NamedTuple):
    together: float  # with how many it may run
    last_try: bool
    began: float


class Suspects:
    """The operations in this process that have lost a replica before.

    Nothing tells which of a dead replica's operations killed it, if any did. So they run in ever smaller groups, and
    each has its last run beside no other suspect: the one that is to blame cannot use up the runs of the rest. Others
    do not wait for a suspect, since they have runs to spare.

    A step's last try also keeps apart from other suspects, but only from those that began less than `patience` ago.
    Otherwise one long task would hold up the recovery of every caller's calls.
    """

    def __init__(self, attempts: int, patience: float) -> None:
        self._attempts = attempts
        self._patience = patience
        self._running: dict[Hashable, _Suspect] = {}

    def admit(self, run: Hashable, record: Record, now: float) -> bool:
        """Whether it may run now. Asking again for the same run takes no second place."""
        self.release(run)
        lapses = record.lapses if record.active_task is None else record.active_task.lapses
        if lapses == 0:
            return True
        new = _Suspect(_TOGETHER.get(self._attempts - lapses, math.inf), _has_last_try(record), now)
        others = self._running.values()
        if len(others) >= min(each.together for each in (new, *others)):
            return False
        if any(new.last_try or each.last_try for each in others if now < each.began + self._patience):
            return False
        self._running[run] = new
        return True

    def release(self, run: Hashable) -> bool:
        """False if it was not one of them."""
        return self._running.pop(run, None) is not None


def _has_last_try(record: Record) -> bool:
    """Whether a step that was cut short may run only once more."""
    return any(step.most_tries == step.tries + 1 for step in record.begun.values())
