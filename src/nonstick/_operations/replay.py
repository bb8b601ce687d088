"""Whether a round is going the way that its record went. If not, nothing new may begin."""

import asyncio
from contextlib import suppress

from msgspec import Struct

from . import fingerprints, sites
from .endings import Diverged
from .events import Fingerprint
from .fingerprints import StepCall
from .record import BODY, Record, Step, series, step_name

_ADVICE = "(the tool should read its items in a step, or give each an id and loop over the same ones every time)"


class KeyReusedError(RuntimeError):
    def __init__(self, first: str, second: str) -> None:
        super().__init__(
            f"The steps {step_name(first)!r} and {step_name(second)!r} are different calls of one function under one "
            "key, so the service would skip the second. Give each its own: ctx.key(name), with that step's name."
        )


class Replay(Struct, eq=False):
    """What one round has reached so far."""

    _calls: dict[str, StepCall] = {}
    _latest: dict[str, StepCall] = {}  # by series
    _varying: dict[str, set[str]] = {}  # likewise
    _sites: set[str] = set()
    _users: dict[tuple[str, str], str] = {}  # the slot that has used a key, by key and function
    _unreached: dict[str, Step] = {}
    _turns: dict[str, int] = {}  # how many recorded steps each site has
    _progress: asyncio.Event | None = None  # made by the first who waits

    def __repr__(self) -> str:
        """Without its fields, which hold what the steps' functions have captured."""
        return f"<Replay of {len(self._calls)} steps>"

    def expect(self, record: Record) -> None:
        """Call this once the round holds the record. It must reach each effect that is recorded there."""
        self._turns, self._unreached = {}, {}
        for slot, step in (record.ended | record.begun).items():
            self._turns[step.fingerprint.site] = self._turns.get(step.fingerprint.site, 0) + 1
            if step.effect and not (step.failed or step.optional or slot == BODY):
                self._unreached[slot] = step

    @property
    def unreached(self) -> list[str]:
        return list(self._unreached)

    def called(self, slot: str, call: StepCall) -> set[str]:
        """Note a call of `ctx.step`. Gives the traits that are only now seen to vary among the steps of its series."""
        name = series(slot)
        earlier, known = self._latest.get(name), self._varying.setdefault(name, set())
        fresh = fingerprints.varying(earlier, call) - known if earlier else set()
        known |= fresh
        self._calls[slot] = self._latest[name] = call
        self._sites.add(call.fingerprint.site)
        return fresh

    def varying(self, record: Record, slot: str) -> tuple[str, ...]:
        """The traits that vary among the steps of its series, unless the record knows some."""
        name = series(slot)
        return () if name in record.varying else tuple(sorted(self._varying[name]))

    def reached(self, slot: str) -> None:
        if self._unreached.pop(slot, None) is not None and self._progress is not None:
            self._progress.set()

    def mismatch(self, record: Record, slot: str, *, recheck: bool) -> Diverged | None:
        """Compare a call with its record. With `recheck`, also the earlier ones of its series, by traits just found."""
        if not recheck and record.step(slot) is None:
            return None
        name = series(slot)
        # What the record knows comes first: on a replay, rows also differ in what their steps have done to them.
        varied = record.varying.get(name) or self._varying[name]
        for each in [each for each in self._calls if series(each) == name] if recheck else [slot]:
            if (step := record.step(each)) is None:
                continue
            call = self._calls[each]
            if _called_otherwise(step, call.fingerprint, record.arguments):
                return Diverged(f"it was started with other arguments for step {step_name(each)!r}")
            if not (call.items or varied):
                continue
            if fingerprints.differ(step.fingerprint, call.fingerprint, fingerprints.held(call, varied)):
                return Diverged(f"its loop now gives step {step_name(each)!r} another item, or a changed one {_ADVICE}")
        return None

    def use_key(self, record: Record | None, key: str, slot: str) -> None:
        """Raises if the same function has been given this key for another call, which may have had its effect."""
        mine = self._calls[slot]
        first = self._users.setdefault((key, mine.fingerprint.function), slot)
        step = record.step(first) if record else None
        if step is not None and step.failed:
            self._users[key, mine.fingerprint.function] = slot
        elif fingerprints.are_different_calls(self._calls[first], mine):
            raise KeyReusedError(first, slot)

    def check_unreached_users(self, key: str, origin: tuple[str, int], slot: str) -> None:
        """The same for a new step and those that this round has yet to pass, as when a loop goes in another order.

        `origin` is the slot and the attempt that the key was made for.
        """
        mine = self._calls[slot].fingerprint
        for other, step in self._unreached.items():
            had_key = key in step.keys or origin in step.borrowed.items()
            same_function = step.fingerprint.function == mine.function
            if other != slot and had_key and same_function and step.fingerprint.likeness != mine.likeness:
                raise KeyReusedError(other, slot)

    async def make_way(self, slot: str, seconds: float) -> Diverged | None:
        """Before a new step, wait for other branches to reach the recorded steps that it might be standing in for."""
        if not self._unreached or not self._rivals(slot):
            return None
        progress = self._progress = self._progress or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._rivals(slot):
                    progress.clear()
                    await progress.wait()
        if rivals := self._rivals(slot):
            return Diverged(f"it now comes to step {step_name(slot)!r} without passing {step_name(rivals[0])!r}")
        return None

    def _rivals(self, slot: str) -> list[str]:
        """A loop that names each step may take them in any order. Any other new step may be an old one, renamed."""
        new = self._calls[slot].fingerprint
        if not new.site:  # its caller numbers its steps, and needs no guess
            return []
        in_loop = self._is_loop(new.site)
        return [
            other
            for other, step in self._unreached.items()
            if step.fingerprint.likeness == new.likeness or not (in_loop or self._has_entered(step.fingerprint.site))
        ]

    def _is_loop(self, site: str) -> bool:
        turns = self._turns.get(site, 0)
        return turns > 1 or (turns == 1 and sites.in_loop(site))

    def _has_entered(self, loop: str) -> bool:
        return loop in self._sites and self._is_loop(loop)


def _called_otherwise(step: Step, now: Fingerprint, arguments: str) -> bool:
    recorded = step.fingerprint
    if recorded.arguments != now.arguments:
        return True
    # If the call's own arguments have changed, so may what a closure has captured.
    return step.arguments != arguments and recorded.likeness not in ("", now.likeness)
