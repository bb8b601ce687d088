"""The definition of a check, and the decorator that registers one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..context import CheckContext, Era

CheckFunction = Callable[[CheckContext], Awaitable[None]]


@dataclass(frozen=True)
class Check:
    """One registered check. `CheckGroup.add` explains the fields."""

    id: str
    group: str
    title: str
    fix: str
    run: CheckFunction
    era: Era | None
    cross_replica: bool
    needs: tuple[str, ...]


class CheckGroup(list[Check]):
    """The checks under one heading of the report, in the order in which they run. All of them need `needs`."""

    def __init__(self, title: str, needs: tuple[str, ...] = ()) -> None:
        self._title = title
        self._needs = needs

    def add(
        self, id: str, title: str, fix: str, *, era: Era | None = "new", cross_replica: bool = False, needs: str = ""
    ) -> Callable[[CheckFunction], None]:
        """Register the decorated function as a check.

        Args:
            id: Its name in reports, `--only` and baselines. This is public, and must never change.
            title: What a pass shows, as a sentence.
            fix: The advice for a failure or warning that brings none of its own.
            era: What every replica must speak: "new" for 2026-07-28, "old" for a 2025 revision, None for either.
            cross_replica: A pass proves nothing with one URL, and is then reported as "not run".
            needs: The ids of earlier checks, separated by spaces. If one of them fails, this one is not run.
        """
        required = tuple(each for each in (*self._needs, *needs.split()) if each != id)

        def register(function: CheckFunction) -> None:
            self.append(Check(id, self._title, title, fix, function, era, cross_replica, required))

        return register
