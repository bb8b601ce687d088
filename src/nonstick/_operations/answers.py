"""Which questions have answers. An answer counts only for the very question that was asked."""

from collections.abc import Callable
from typing import Generic, Literal, TypeVar

import msgspec

from .._protocol.confirmation import is_confirmation, plain_response, without_field
from .._protocol.messages import Caller, Json
from .._values.digest import digest
from .endings import No
from .events import Answered

T = TypeVar("T")

# How the key of a request to connect a service begins. Its answer is no consent to anything, and no refusal either.
CONNECT_PREFIX = "nonstick.connect."

_VERDICTS: dict[str, Literal["yes", "no"]] = {"accept": "yes", "decline": "no", "cancel": "no"}


class Ticket(msgspec.Struct, omit_defaults=True):
    """What one round of a call leaves for the next, sealed in `requestState`."""

    operation: str
    nonce: str
    attempt: int = 0
    recorded: bool = False  # whether the operation was in the store by then
    answers: dict[str, tuple[str, Json]] = {}  # by key: the digest of a question, and the response to it
    asked: dict[str, str] = {}
    # As `asked`, for confirmations. They are kept apart from it, or a replica of 0.1.0 would read false as a yes.
    confirming: dict[str, str] = {}
    seen: int = 0  # the length of the operation's history then
    expired: bool = False  # it is good only for the No that it comes with


class InputRequest(msgspec.Struct, Generic[T]):
    method: str
    params: Json
    capabilities: list[tuple[str, ...]]
    parse: Callable[[Json], T]  # raises ValueError for a response that does not fit
    key: str | None = None
    unprompted: bool = False  # whether a response counts although the question was never sent


def _digest(question: InputRequest[T]) -> str:
    """A confirmation is the same question with its field and without, so stored answers outlive an upgrade."""
    if is_confirmation(question.params):
        return digest(question.method, without_field(question.params))
    return digest(question.method, question.params)


def answered(key: str, question: str, response: Json, caller: Caller) -> Answered:
    return Answered(
        key=key,
        question=question,
        response=digest({name: value for name, value in response.items() if value and name != "_meta"}),
        verdict=None if key.startswith(CONNECT_PREFIX) else _VERDICTS.get(str(response.get("action"))),
        caller=caller.subject,
        issuer=caller.issuer,
        value=msgspec.json.encode(response),
    )


def response_of(answer: Answered) -> Json:
    assert answer.value is not None
    return msgspec.json.decode(answer.value, type=Json)


class Answers:
    """The answers of one round, each by the key of its question."""

    def __init__(self, ticket: Ticket | None, responses: Json, caller: Caller) -> None:
        self.known: dict[str, Answered] = {}
        self.used: dict[str, Answered] = {}
        self.asked: dict[str, str] = {}
        self.requests: Json = {}
        self._caller = caller
        self._unprompted = {key: response for key, response in responses.items() if isinstance(response, dict)}
        self._seen: dict[str, int] = {}
        if ticket is not None:
            self._take_answers(ticket)

    def _take_answers(self, ticket: Ticket) -> None:
        """Those of earlier rounds, and the responses to the questions of the last."""
        brought = dict(ticket.answers)
        for key, question in (ticket.asked | ticket.confirming).items():
            if (response := self._unprompted.pop(key, None)) is not None:
                brought[key] = question, plain_response(response) if key in ticket.confirming else response
        self.known = {key: answered(key, *each, self._caller) for key, each in brought.items()}

    @property
    def declines(self) -> list[Answered]:
        return [answer for answer in self.known.values() if answer.verdict == "no"]

    def void(self, is_void: Callable[[Answered], bool]) -> None:
        self.known = {key: answer for key, answer in self.known.items() if not is_void(answer)}

    def recall(self, recorded: Answered) -> None:
        """An answer that led to a step outranks any other answer to the same question."""
        if self.known.get(recorded.key, recorded).question == recorded.question:
            self.known[recorded.key] = recorded

    def last_no(self) -> No | None:
        """The No that the user's answers so far end in, if they do."""
        first = None
        for answer in self.used.values():
            if answer.verdict == "yes":
                first = None
            elif answer.verdict == "no":
                first = first or answer.key
        if first is None:
            return None
        trail = sorted((each.question, "no" if each.verdict == "no" else each.response) for each in self.used.values())
        return No(first, digest(trail))

    def ticket(self, operation: str) -> Ticket:
        """What the next round needs to know of this one's questions and answers."""
        carried = {key: (answer.question, response_of(answer)) for key, answer in self.known.items()}
        confirming = {key: pin for key, pin in self.asked.items() if is_confirmation(self.requests[key]["params"])}
        others = {key: pin for key, pin in self.asked.items() if key not in confirming}
        return Ticket(operation, operation, answers=carried, asked=others, confirming=confirming)

    def find(self, question: InputRequest[T]) -> tuple[T] | None:
        """The answer. Without one, the question joins those to be asked."""
        pin = _digest(question)
        key = question.key or pin[:12]
        self._seen[key] = self._seen.get(key, 0) + 1
        if self._seen[key] > 1:
            key = f"{key}#{self._seen[key]}"
        if question.unprompted and key not in self.known and key in self._unprompted:
            self.known[key] = answered(key, pin, self._unprompted[key], self._caller)
        params = question.params
        if key in self.known and self.known[key].question == pin:
            try:
                value = question.parse(response_of(self.known[key]))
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
