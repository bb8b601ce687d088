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
class Place:
    """Where a handler has come to make a change."""

    name: str
    site: str
    path: str
    earlier: HandleChange | None  # the change that an earlier round made here
    for_other_arguments: bool = False  # that round's call had other arguments


class Changes:
    def __init__(self, round: Round) -> None:
        self._round = round
        self._reached: dict[str, HandleChanged] = {}

    async def reach(self, name: str) -> Place | None:
        """None inside a step, which is not replayed, so that what it does needs no event."""
        round = self._round
        if round.in_step:
            return None
        site = call_site()
        if round.halter.stopping or round.joined or not round.private:
            await round.join()
        place = Place(name, site, self._path(), None)
        for id, change in self._unreached(name):
            if (not change.aside or change.made.path == place.path) and not other_branch(change.made.site, site):
                self._reached[id] = change.made
                place.earlier, place.for_other_arguments = change, change.arguments != round.held.arguments
                break
        return place

    async def text(self, change: HandleChange) -> bytes:
        return await self._round.guard(self._round.operation.require(change.value))

    def ahead(self, name: str, revision: int) -> dict[int, HandleChange]:
        """The edits that this round has yet to reach, by the revision that each saw, oldest first.

        They are the last that led to `revision`: none counts that somebody else's edit has followed.
        """
        own = {change.made.revision: change for _, change in self._unreached(name) if not change.aside}
        first = revision
        while first - 1 in own:
            first -= 1
        return {seen: own[seen] for seen in range(first, revision)}

    async def commit(self, write: Write, place: Place | None, event: HandleChanged) -> bool:
        """Make a write, and append its event to the operation in the same transaction."""
        round = self._round
        if place is None:
            return await round.runtime.store.write(write)
        replaces = place.earlier.made.id if place.earlier else None
        earlier = [each for each in self._reached.values() if each.name == place.name and each.id != replaces]
        event = replace(
            event,
            site=place.site,
            path=place.path if place.path == self._path() else None,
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
        """None when the handler has been told to stop."""
        round = self._round
        round.acted = round.acted or event.revision is not None
        try:
            made = await (self._append(write, event) if round.joined else self._defer(write, event))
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
        if await round.operation.commit(
            lambda record: machine.change(record, token, event, answers, round.since), also=[write]
        ):
            return True
        return None if round.obstructed(None) else False

    async def _defer(self, write: Write, event: HandleChanged) -> bool:
        """A call that nothing can repeat needs no record, unless it later asks a question or runs a step."""
        if made := await self._round.runtime.store.write(write):
            self._round.unsaved.append(event)
        return made

    def _unreached(self, name: str) -> list[tuple[str, HandleChange]]:
        changes = self._round.recorded_changes.items()
        return [(id, change) for id, change in changes if change.made.name == name and id not in self._reached]

    def _path(self) -> str:
        """What the handler has been told so far: the client's responses, and which steps failed."""
        responses, failures = [answer.response for answer in self._round.answers.used.values()], self._round.failures
        return digest(sorted(responses), sorted(failures)) if responses or failures else ""
