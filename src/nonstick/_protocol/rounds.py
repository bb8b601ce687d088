"""The client's side of a call that asks questions: send, answer, and send again.

The client, the edge for old clients, scripts and the gateway all play this part, with this one loop and its bounds.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable

from .messages import Json

ROUNDS = 50
IDLE_ROUNDS = 10  # in a row, that ask nothing


class TooManyRoundsError(Exception):
    """Its text says what the other side did. `idle` means that this was to put the request off."""

    def __init__(self, message: str, *, idle: bool) -> None:
        super().__init__(message)
        self.idle = idle


async def run_rounds(send: Callable[[Json], Awaitable[Json]], answer: Callable[[Json, int], Awaitable[Json]]) -> Json:
    """The first result that is not a request for input.

    `send` takes the params that continue the call, which are none at first. `answer` takes a round's questions by key
    and its number, from zero, and gives the responses by key.
    """
    idle = 0
    continuation: Json = {}
    for number in range(ROUNDS):
        result = await send(continuation)
        if result.get("resultType") != "input_required":
            return result
        continuation = {} if result.get("requestState") is None else {"requestState": result["requestState"]}
        questions = result.get("inputRequests")
        if type(questions) is dict and questions:
            continuation["inputResponses"], idle = await answer(questions, number), 0
            continue
        idle += 1
        if idle > IDLE_ROUNDS:
            raise TooManyRoundsError(f"put the request off {IDLE_ROUNDS} times, asking nothing", idle=True)
        await asyncio.sleep(min(0.025 * 2**idle, 5) * random.uniform(0.5, 1))
    raise TooManyRoundsError(f"was still asking questions after {ROUNDS} rounds", idle=False)
