"""Making and editing handles once in an operation: each is entered in its record, so that a replay skips it."""

from collections import Counter

from .._store.base import StoreError, StoreFullError, Write
from .digest import digest
from .journal import read_text
from .record import Change
from .run import Run


class Changes:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._counts: Counter[str] = Counter()
        self._reached: dict[str, str] = {}  # each slot, and the path that led to it

    async def recall(self, name: str) -> tuple[str | None, Change | None]:
        """The slot of the next change with this name, and its entry if an earlier round made it."""
        run = self._run
        if run.in_step:  # a step is not replayed, so what it does needs no entry
            return None, None
        self._counts[name] += 1
        slot = f"{name}#{self._counts[name]}"
        self._reached[slot] = self._path()
        if run.halter.stopping or run.held or not run.private:
            await run.join()
        record = run.operation.record
        if slot not in record.changes and (change := record.take_back(slot, self._reached[slot])):
            self._follow(change)
        return slot, record.changes.get(slot)

    async def text(self, change: Change) -> str:
        return await self._run.guard(read_text(self._run.state.store, change))

    def ahead(self, name: str, revision: int) -> dict[int, Change]:
        """The edits that this round has yet to reach, by the revision that each saw, oldest first.

        They are the last that led to `revision`: none counts that somebody else's edit has followed.
        """
        entered = self._run.operation.record.changes if self._run.has_operation else {}
        own = {
            each.revision: each for slot, each in entered.items() if slot.startswith(name) and slot not in self._reached
        }
        first = revision
        while first - 1 in own:
            first -= 1
        return {seen: own[seen] for seen in range(first, revision)}

    async def commit(self, write: Write, slot: str | None, value: str, revision: int | None = None) -> bool:
        """Make a write, and enter it in the operation in the same transaction. An edit gives the revision it saw."""
        run, operation = self._run, self._run.operation
        if slot is None:
            return await run.state.store.write(write)
        path = self._path()
        change = Change(value=value, revision=revision, path=path if path == self._reached[slot] else None)
        self._follow(change)

        async def commit() -> bool | Exception:
            run.acted = run.acted or revision is not None
            try:
                if await (operation.enter(slot, change, write) if run.held else run.state.store.write(write)):
                    operation.record.changes[slot] = change
                    return True
            except StoreFullError as error:
                return error
            except StoreError as error:
                run.halter.stop(error)
                return error
            return False

        outcome = await run.halter.finish(commit())
        if isinstance(outcome, StoreError):
            await run.halter.halt()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _follow(self, change: Change) -> None:
        """Note what led to a change. Its answers are not asked again in this attempt."""
        run, record = self._run, self._run.operation.record
        record.answers |= run.answers.used
        change.answers, change.failures = len(record.answers), run.last_failure

    def _path(self) -> str:
        """What the handler has been told so far: the client's responses, and which steps failed."""
        responses = [
            digest({name: value for name, value in response.items() if value and name != "_meta"})
            for _, response in self._run.answers.used.values()
        ]
        return digest(sorted(responses), sorted(self._run.failures)) if responses or self._run.failures else ""
