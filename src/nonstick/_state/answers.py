"""Which questions have answers. An answer counts only for the very question that was asked."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from .._protocol.messages import Json
from .digest import digest
from .record import Answer

T = TypeVar("T")


class Ticket(msgspec.Struct, omit_defaults=True):
    """What one round of a call leaves for the next: sealed in `requestState`, or kept in a task."""

    operation: str
    nonce: str
    attempt: int = 0
    recorded: bool = False
    answers: dict[str, Answer] = {}
    asked: dict[str, str] = {}


@dataclass(slots=True)
class Question(Generic[T]):
    method: str
    params: Json
    capabilities: list[tuple[str, ...]]
    parse: Callable[[Json], T]  # raises ValueError for a response that does not fit
    key: str | None = None
    unprompted: bool = False  # whether a response counts although the question was never sent


class Answers:
    def __init__(self, ticket: Ticket | None, responses: Json) -> None:
        asked = ticket.asked if ticket else {}
        responses = {key: response for key, response in responses.items() if isinstance(response, dict)}
        self.known = (ticket.answers if ticket else {}) | {
            key: (question, responses[key]) for key, question in asked.items() if key in responses
        }
        self.used: dict[str, Answer] = {}
        self.asked: dict[str, str] = {}
        self.requests: Json = {}
        self._unprompted = {key: response for key, response in responses.items() if key not in asked}
        self._seen: Counter[str] = Counter()

    def recall(self, recorded: dict[str, Answer]) -> None:
        """An answer that led to a step outranks any other answer to the same question."""
        for key, answer in recorded.items():
            if self.known.get(key, answer)[0] == answer[0]:
                self.known[key] = answer

    def find(self, question: Question[T]) -> tuple[T] | None:
        """The answer. Without one, the question joins those to be asked."""
        pin = digest(question.method, question.params)
        key = question.key or pin[:12]
        self._seen[key] += 1
        if self._seen[key] > 1:
            key = f"{key}#{self._seen[key]}"
        if question.unprompted and key not in self.known and key in self._unprompted:
            self.known[key] = pin, self._unprompted[key]
        params = question.params
        if key in self.known and self.known[key][0] == pin:
            try:
                value = question.parse(self.known[key][1])
            except ValueError as error:
                del self.known[key]
                if "message" in params:
                    params = params | {"message": f"{params['message']}\n\nThe last answer was not valid: {error}"}
            else:
                self.used[key] = self.known[key]
                return (value,)
        self.asked[key] = pin
        self.requests[key] = {"method": question.method, "params": params}
        return None
