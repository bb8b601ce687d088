"""A limit that callers share, so that one of them may use all of it and still cannot keep the others out.

Nothing that has been granted is ever taken back, since a call may be in the middle of an effect. So there is a reserve
of a quarter beyond the limit, of which a holder gets more only while it holds less than is left. The heaviest is thus
refused first, and each leaves room for the next. This is the "dynamic threshold" by which a switch shares its buffer.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from contextvars import ContextVar

from .._protocol.messages import ANONYMOUS, Caller

# For whom the running code works: a caller, or an anonymous one's address. None for the server's own work.
current_holder: ContextVar[Hashable] = ContextVar("nonstick.holder", default=None)


def work_for(caller: Caller) -> Hashable:
    """Make a caller the current holder, and give that. An anonymous one stays known by its address."""
    if caller is not ANONYMOUS:
        current_holder.set((caller.issuer, caller.subject))
    return current_holder.get()


class Shares:
    """How much of a limit each holder has. `take` refuses where `acquire` waits; use one of them for a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.ceiling = limit + (limit + 2) // 4  # a limit of 1 has no reserve, and so is still a lock
        self.total = 0
        self._held: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, OrderedDict[asyncio.Future[None], None]] = {}

    def held_by(self, holder: Hashable) -> int:
        return self._held.get(holder, 0)

    def has_room(self, holder: Hashable, amount: int = 1) -> bool:
        return self.total + amount <= self.limit or self.held_by(holder) + amount <= self.ceiling - self.total

    def take(self, holder: Hashable, amount: int = 1) -> bool:
        """False if there is no room for this holder."""
        total = self.total + amount
        if total > self.limit and not self.has_room(holder, amount):
            return False
        self.total = total
        self._held[holder] = self._held.get(holder, 0) + amount
        return True

    async def acquire(self, holder: Hashable) -> None:
        """Wait for one place. It goes to the waiter who holds least; equals take turns, and each one's are in order."""
        if self.take(holder):
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(holder, OrderedDict())[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # it had just been given its place
                self.release(holder)
            elif turn in self._waiting.get(holder, ()):
                del self._waiting[holder][turn]
                if not self._waiting[holder]:
                    del self._waiting[holder]
            raise

    def release(self, holder: Hashable, amount: int = 1) -> None:
        self.total -= amount
        if left := self._held.pop(holder) - amount:
            self._held[holder] = left
        if self._waiting:
            self._wake()

    def _wake(self) -> None:
        while self._waiting and self.has_room(lightest := min(self._waiting, key=self.held_by)):
            turns = self._waiting.pop(lightest)
            turn, _ = turns.popitem(last=False)
            if turns:
                self._waiting[lightest] = turns
            if not turn.cancelled():
                self.take(lightest)
                turn.set_result(None)
