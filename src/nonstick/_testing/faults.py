"""What can go wrong in a call, and where."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum


class Fault(Enum):
    """Each value names a history, once it is given the place."""

    RESENT = "the reply to {} is lost, and the client sends that request again"
    RESTARTED = "the reply to {} is lost, and the client starts the call again"
    TWINNED = "{} reaches both replicas at once"
    REPLAYED = "{} arrives again after the call has ended"
    CRASH = "the replica dies {}"
    DUPLICATE = "a duplicate reaches another replica {}"


_AT_A_REQUEST = (Fault.RESENT, Fault.RESTARTED, Fault.TWINNED, Fault.REPLAYED)


@dataclass(frozen=True, slots=True)
class Point:
    """A request, or a moment beside a write. It is known by what happens there, as parallel steps have no order."""

    place: str
    occurrence: int
    is_request: bool

    def __str__(self) -> str:
        if self.is_request:
            return f"{self.place} {self.occurrence}"
        if self.occurrence > 1:
            return f"{self.place} (number {self.occurrence})"
        return self.place


@dataclass(frozen=True, slots=True)
class Injection:
    fault: Fault
    point: Point

    def __str__(self) -> str:
        return self.fault.value.format(self.point)


def injections(points: Sequence[Point]) -> list[Injection]:
    """The likeliest come first, so that the history that is reported is the plainest."""
    return [
        Injection(fault, point) for fault in Fault for point in points if point.is_request == (fault in _AT_A_REQUEST)
    ]
