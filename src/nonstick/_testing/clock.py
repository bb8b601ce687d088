"""The clock that a test moves."""

from datetime import timedelta

from .._limits import seconds
from .isolation import Isolation


class Clock:
    """The time that a test's servers go by, as the fixture `nonstick_clock` gives it.

    It runs at the usual speed, and can be put forward. That moves `time.time()` in the whole process until the test
    ends, but not `datetime.now()`, `time.monotonic()` or asyncio's timers.
    """

    def __init__(self, _isolation: Isolation) -> None:
        self._isolation = _isolation

    async def advance(self, duration: float | timedelta, *, wait: bool = True) -> None:
        """Put the time forward, and let the running servers deal with all that comes due, in order.

        A replica that is running keeps its leases. `advance(0)` only waits until no work is left in the background.

        Args:
            duration: How far, in seconds or as a timedelta.
            wait: Wait until the work in the background is finished. Pass False while the test itself holds up a step of
                such work.

        Raises:
            TimeoutError: That work was still running after 30 real seconds.
        """
        if not 0 <= seconds(duration) < float("inf"):
            raise ValueError(f"The clock cannot advance by {duration!r}. Give seconds or a timedelta, zero or more.")
        await self._isolation.advance(seconds(duration), wait=wait)
