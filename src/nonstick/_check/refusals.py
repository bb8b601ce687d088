"""What must be refused, with no effect. Each needs the check that shows the genuine thing to be accepted."""

import asyncio
import base64
import json
import secrets
import string
from contextlib import suppress
from typing import Any

from .clients import Client, Message, NewClient, owner
from .exchange import Exchange
from .journey import Journey, stranger
from .moves import CONTROL, asks_again
from .replicas import Replica
from .results import plural
from .scene import Failed, Group, NotRun, Scene
from .workflow import Lifetime

_GRACE = 1.2
_LONG_HANDLE = 16
_NOT_AN_ANSWER = (401, 429, 502, 503, 504)

checks = Group("Refusing what is not the caller's", needs=(CONTROL, "handle-moves"))


def _judge(answer: Exchange, accepted: bool, what: str) -> None:
    if accepted:
        raise Failed(f"{answer.replica.name} accepted {what}: {answer.said}.")
    if answer.lost or answer.status in _NOT_AN_ANSWER:
        raise NotRun(f"{answer.replica.name} neither accepted nor refused {what}: {answer.said}.")


async def _no_effect(journey: Journey, what: str, last: Exchange) -> None:
    if seen := await journey.effects():
        raise Failed(f"The server refused {what}, yet it had {plural(seen, 'effect')}.", "Check before you act.")
    journey.scene.saw(f"Refused, with no effect: {last.said}.")


async def _refuse_handle(journey: Journey, client: Client, replica: Replica, what: str) -> None:
    for message in journey.uses():
        answer = await client.complete(message, replica, replica, journey.answer)
        _judge(answer, answer.ok, f"{what} in {message.params.get('name') or message.method}")
    await _no_effect(journey, what, answer)


async def _refuse_state(
    journey: Journey, client: NewClient, replica: Replica, asked: Exchange, attempts: list[Message], what: str
) -> None:
    """To ask the same question afresh is a refusal too."""
    for message in attempts:
        answer = await client.send(replica, message, what)
        _judge(answer, answer.ok or (answer.asks and not asks_again(asked, answer)), what)
    await _no_effect(journey, what, answer)


async def _sealed(journey: Journey, replica: Replica) -> tuple[Exchange, Message]:
    await journey.arrange(replica)
    asked, answered = await journey.question(replica)
    if not (isinstance(state := asked.result.get("requestState"), str) and state):
        raise NotRun("The server's question carries no requestState.")
    return asked, answered


async def _with_handle(scene: Scene, replica: Replica) -> tuple[Journey, str]:
    journey = Journey(scene)
    name = journey.handle
    await journey.arrange(replica)
    return journey, name


@checks.add(
    "handle-stranger",
    "A handle is refused for another identity",
    "Record the owner with each handle, and compare it with the caller on every use.",
)
async def handle_stranger(scene: Scene) -> None:
    client = await stranger(scene)
    journey, name = await _with_handle(scene, scene.a)
    await _refuse_handle(journey, client, scene.b, f"another user's {name}")


@checks.add("handle-altered", "An altered handle is refused", "Refuse a handle that you did not issue.")
async def handle_altered(scene: Scene) -> None:
    journey, name = await _with_handle(scene, scene.a)
    journey.values[name] = _unissued(journey.values[name])
    scene.note(f"alters the {name}")
    await _refuse_handle(journey, journey.client, scene.b, f"an altered {name}")


def _unissued(handle: Any) -> Any:
    """The neighbour of a short handle may be somebody's real one, so that is made longer instead."""
    digits = 10**8 + secrets.randbelow(10**9)
    if type(handle) is int:
        return handle + digits
    if not isinstance(handle, str):
        raise NotRun("The handle is neither a string nor an integer.")
    return _changed(handle, len(handle) * 2 // 3) if len(handle) >= _LONG_HANDLE else f"{handle}{digits}"


def _changed(text: str, at: int) -> str:
    """The next letter or digit becomes another of its kind, so that the text keeps its format."""
    for index in range(at, len(text)):
        for kind in (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase):
            if text[index] in kind:
                return text[:index] + kind[(kind.index(text[index]) + len(kind) // 2) % len(kind)] + text[index + 1 :]
    return text + "x"


@checks.add("handle-expired", "An expired handle is refused", "Store an expiry with each handle, and test it on use.")
async def handle_expired(scene: Scene) -> None:
    seconds, here, there = await _short_lived(scene, scene.workflow.expiry.handle, "handle")
    journey, name = await _with_handle(scene, here)
    await _outlast(scene, seconds)
    await _refuse_handle(journey, journey.client, there, f"an expired {name}")


@checks.add(
    "state-stranger",
    "requestState is refused for another identity",
    "Seal the caller's identity into requestState, and compare it when the state comes back.",
    needs="question-moves",
)
async def state_stranger(scene: Scene) -> None:
    client, journey = await stranger(scene), Journey(scene)
    asked, answered = await _sealed(journey, scene.a)
    await _refuse_state(journey, client, scene.b, asked, [answered], "another user's requestState")


@checks.add(
    "state-altered",
    "An altered requestState is refused",
    "Protect requestState with an HMAC or AEAD, and refuse what does not verify.",
    needs="question-moves",
)
async def state_altered(scene: Scene) -> None:
    journey = Journey(scene)
    asked, answered = await _sealed(journey, scene.a)
    state = asked.result["requestState"]
    forgeries = [*_rewritten(state), *(_changed(state, len(state) * fifth // 5) for fifth in (1, 3, 4))]
    attempts = [answered.adding(requestState=forgery) for forgery in dict.fromkeys(forgeries)]
    await _refuse_state(journey, owner(scene), scene.b, asked, attempts, "an altered requestState")


def _rewritten(state: str) -> list[str]:
    """Bare JSON, or Base64 of it, with one more member. A changed letter might only break its syntax."""
    with suppress(ValueError, TypeError, RecursionError):
        return [json.dumps(json.loads(state) | {"altered": True})]
    with suppress(ValueError, TypeError, RecursionError):
        forged = json.dumps(json.loads(base64.urlsafe_b64decode(state + "==")) | {"altered": True})
        return [base64.urlsafe_b64encode(forged.encode() + b" " * (-len(forged) % 3)).decode()]
    return []


@checks.add(
    "state-expired",
    "An expired requestState is refused",
    "Seal an expiry into requestState, and test it when the state comes back.",
    needs="question-moves",
)
async def state_expired(scene: Scene) -> None:
    seconds, here, there = await _short_lived(scene, scene.workflow.expiry.state, "state")
    journey = Journey(scene)
    asked, answered = await _sealed(journey, here)
    await _outlast(scene, seconds)
    await _refuse_state(journey, owner(scene), there, asked, [answered], "an expired requestState")


async def _short_lived(scene: Scene, lifetime: Lifetime | None, name: str) -> tuple[float, Replica, Replica]:
    """Settings that shorten a lifetime go to a replica of their own, so that no other check races the clock."""
    if lifetime is None:
        raise NotRun(f"The workflow does not say when the {name} expires.", f"Set `{name}` under [expiry].")
    if not lifetime.env:
        return lifetime.seconds, scene.a, scene.b
    if scene.deployment.launch is None:
        raise NotRun(f"expiry.{name} sets variables, which needs --start.", "Or give the real lifetime, without `env`.")
    replica = scene.deployment.launch("C", {key: str(value) for key, value in lifetime.env.items()})
    scene.cleanup.push_async_callback(replica.stop)
    await replica.start()
    scene.note(f"started with a lifetime of {lifetime.seconds:g} s", replica.name)
    return lifetime.seconds, replica, replica


async def _outlast(scene: Scene, seconds: float) -> None:
    scene.note(f"waits {seconds + _GRACE:g} s")
    await asyncio.sleep(seconds + _GRACE)
