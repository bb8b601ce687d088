"""Making and editing handles once in an operation: each is an event in its history, so that a replay skips it."""

from dataclasses import dataclass

from msgspec.structs import replace

from .._operations import endings, machine
from .._operations.events import HandleChanged
from .._operations.record import HandleChange
from .._operations.round import Round
from .._operations.sites import call_site, other_branch
from .._store.base import StoreError, StoreFullError
from .._store.rows import Write
from .._values.digest import digest
from .differences import reversed_by


@dataclass(slots=True)
class ChangePoint:
    """A point in a handler at which it creates or edits a handle."""

    name: str
    site: str
    path: str
    earlier: HandleChange | None  # the change that an earlier round made here
    for_other_arguments: bool = False  # that round's call had other arguments


class Changes:
    """Matches one round's changes of handles with those that earlier rounds recorded, and records the new ones."""

    def __init__(self, round: Round) -> None:
        self._round = round
        self._reached: dict[str, HandleChanged] = {}

    async def reach(self, name: str) -> ChangePoint | None:
        """Note that the handler has come to a change, and find the one that an earlier round made there.

        Returns None inside a step, which is not replayed, so that what it does needs no event.
        """
        round = self._round
        if round.in_step:
            return None
        site = call_site()
        if round.halter.stopping or round.joined or not round.private:
            await round.join()
        point = ChangePoint(name, site, self._history_digest(), None)
        for id, change in self._unreached(name):
            still_applies = not change.aside or change.made.path == point.path
            if still_applies and not other_branch(change.made.site, site):
                self._reached[id] = change.made
                point.earlier, point.for_other_arguments = change, change.arguments != round.held.arguments
                break
        return point

    async def text(self, change: HandleChange) -> bytes:
        return await self._round.guard(self._round.operation.require(change.value))

    def ahead(self, name: str, revision: int) -> dict[int, HandleChange]:
        """The recorded edits that this round has yet to replay, by the revision that each saw, oldest first.

        Only the unbroken run that led to `revision` counts: not an edit that somebody else's has followed.
        """
        own = {change.made.revision: change for _, change in self._unreached(name) if not change.aside}
        first = revision
        while first - 1 in own:
            first -= 1
        return {seen: own[seen] for seen in range(first, revision)}

    async def commit(self, write: Write, point: ChangePoint | None, event: HandleChanged) -> bool:
        """Make a write, and append its event to the operation in the same transaction."""
        round = self._round
        if point is None:
            return await round.runtime.store.write(write)
        replaces = point.earlier.made.id if point.earlier else None
        earlier = [each for each in self._reached.values() if each.name == point.name and each.id != replaces]
        event = replace(
            event,
            site=point.site,
            path=point.path if point.path == self._history_digest() else None,
            failures=max(round.failures.values(), default=-1),
            reverses=() if event.revision is None else reversed_by(event, earlier),
            replaces=replaces,
        )
        outcome = await round.guard(round.halter.finish(self._commit(write, event)))
        if isinstance(outcome, StoreFullError):
            raise outcome
        if outcome is None:
            await round.halter.halt()
        return outcome

    async def _commit(self, write: Write, event: HandleChanged) -> bool | StoreFullError | None:
        """Say whether the write was made. None means that the handler has been told to stop."""
        round = self._round
        round.acted = round.acted or event.revision is not None
        try:
            if round.joined:
                made = await self._append(write, event)
            else:
                made = await self._defer(write, event)
        except StoreFullError as error:
            return error
        except StoreError as error:
            round.halter.stop(endings.Outage(error))
            return None
        if made:
            if round.answers.last_no() and not any(each.name == event.name for each in self._reached.values()):
                round.changed_after_no = True
            self._reached[event.id] = event
        return made

    async def _append(self, write: Write, event: HandleChanged) -> bool | None:
        round = self._round
        token, answers = round.operation.token, list(round.answers.used.values())
        if "waits" in vars(round):  # which of them won a race may have led to this change
            await round.operation.commit(round.waits.dropped)
        if await round.operation.commit(
            lambda record: machine.change(record, token, event, answers, round.since), also=[write]
        ):
            return True
        if round.obstructed(None):
            return None
        return False

    async def _defer(self, write: Write, event: HandleChanged) -> bool:
        """Write now, and keep the event in memory.

        A call that nothing can repeat needs no record, unless it later asks a question or runs a step.
        """
        if made := await self._round.runtime.store.write(write):
            self._round.unsaved.append(event)
        return made

    def _unreached(self, name: str) -> list[tuple[str, HandleChange]]:
        changes = self._round.recorded_changes.items()
        return [(id, change) for id, change in changes if change.made.name == name and id not in self._reached]

    def _history_digest(self) -> str:
        """A digest of what the handler has been told so far: the client's responses, and which steps failed."""
        responses, failures = [answer.response for answer in self._round.answers.used.values()], self._round.failures
        return digest(sorted(responses), sorted(failures)) if responses or failures else ""
