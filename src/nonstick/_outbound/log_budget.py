"""A bound on how much a server can make this process log."""

import asyncio
import logging

_PERIOD = 10


class LogBudget:
    """Lets so many lines and bytes through in a period. At its end, a warning says how much more there was.

    `what` names the lines in that warning, as in "the standard error of files".
    """

    def __init__(self, logger: logging.Logger, what: str, *, lines: int, size: int) -> None:
        self._logger = logger
        self._what = what
        self._allowed = lines, size
        self._lines_left, self._bytes_left = self._allowed
        self._dropped_lines = self._dropped_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def spent(self) -> bool:
        return self._lines_left <= 0 or self._bytes_left <= 0

    def take(self, size: int) -> bool:
        """Whether a line of this size may be logged. If not, it is counted as dropped."""
        if self.spent:
            self.drop(1, size)
            return False
        self._begin_period()
        self._lines_left -= 1
        self._bytes_left -= size
        return True

    def drop(self, lines: int, size: int) -> None:
        self._begin_period()
        self._dropped_lines += lines
        self._dropped_bytes += size

    def end_period(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._dropped_lines or self._dropped_bytes:
            message = "Dropped from the log: %d lines (%d bytes) of %s."
            self._logger.warning(message, self._dropped_lines, self._dropped_bytes, self._what)
        self._lines_left, self._bytes_left = self._allowed
        self._dropped_lines = self._dropped_bytes = 0

    def _begin_period(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PERIOD, self.end_period)
