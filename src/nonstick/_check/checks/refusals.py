"""What must be refused, with no effect. Each needs the check that shows the genuine thing to be accepted."""

import asyncio
import base64
import json
import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..clients.eras import CheckClient, Message, NewClient, owner
from ..clients.exchange import CheckExchange
from ..deployment.replicas import Replica
from ..reports.results import plural
from ..scene import Failed, Group, NotRun, Scene
from ..workflow.journey import GRACE, Journey, stranger
from ..workflow.schema import Lifetime
from .moves import CONTROL
from .protocol import COMPARE_HEADERS, judge_lie

_LONG_HANDLE = 16
_NOT_AN_ANSWER = (401, 502, 503, 504)

checks = Group("Refusals", needs=(CONTROL, "handle-moves"))


def _judge(answer: CheckExchange, what: str) -> None:
    if answer.ok:
        raise Failed(f"{answer.replica.name} accepted {what}: {answer.said}.")
    lacks_scope = "insufficient_scope" in answer.headers.get("WWW-Authenticate", "")
    if answer.lost or lacks_scope or answer.status in _NOT_AN_ANSWER:
        raise NotRun(f"{answer.replica.name} neither accepted nor refused {what}: {answer.said}.")


async def _no_effect(journey: Journey, what: str, last: CheckExchange) -> None:
    if seen := await journey.effects():
        raise Failed(f"The server refused {what}, yet it had {plural(seen, 'effect')}.", "Check before you act.")
    journey.scene.saw(f"Refused, with no effect: {last.said}.")


async def _refuse_handle(journey: Journey, client: CheckClient, replica: Replica, what: str) -> None:
    for message in journey.uses():
        answer = await client.complete(message, replica, replica, journey.answer)
        _judge(answer, f"{what} in {message.params.get('name') or message.method}")
    await _no_effect(journey, what, answer)


async def _refuse_state(
    journey: Journey, client: NewClient, replica: Replica, attempts: list[Message], what: str
) -> None:
    """Each attempt answers the last question, so to be asked anything again is a refusal too."""
    for message in attempts:
        answer = await client.send(replica, message, what)
        _judge(answer, what)
    await _no_effect(journey, what, answer)


async def _sealed(scene: Scene, client: NewClient, replica: Replica) -> tuple[Journey, Message]:
    """The request that would answer the effect's last question, with its genuine requestState."""
    journey = Journey(scene, client)
    await journey.arrange(replica)
    _, answered = await journey.question(client, replica, scene.deployment.questions)
    if not (isinstance(state := answered.params.get("requestState"), str) and state):
        raise NotRun("The server's question carries no requestState.")
    await journey.count_from_here()
    return journey, answered


@contextmanager
def _as_stranger() -> Iterator[None]:
    """Someone who may not use the tools at all is refused whatever they present."""
    try:
        yield
    except NotRun as reason:
        raise NotRun(f"The stranger cannot run the workflow. {reason}", "Give both users the same rights.") from None


async def _with_handle(scene: Scene, replica: Replica) -> tuple[Journey, str]:
    journey = Journey(scene)
    name = journey.handle
    await journey.arrange(replica)
    return journey, name


@checks.add("call-headers", "A call whose headers disagree with it is rejected", COMPARE_HEADERS)
async def call_headers(scene: Scene) -> None:
    journey, client = Journey(scene), owner(scene)
    await journey.arrange()
    lies: dict[str, Message] = {}
    for message in map(journey.message, (*journey.workflow.calls, journey.workflow.effect)):
        for header, value in client.mirrors(message).items():
            if header.startswith(("Mcp-Name", "Mcp-Param-")):
                false = "0" if value != "0" else "1"
                lies.setdefault(f"a false {header}", message._replace(headers={**message.headers, header: false}))
    for lie, message in lies.items():
        judge_lie(scene, await client.send(scene.a, message, lie), lie)
    scene.saw(f"Rejected: {', '.join(lies)}.")


@checks.add(
    "handle-stranger",
    "A handle is refused for another identity",
    "Record the owner with each handle, and compare it with the caller on every use.",
)
async def handle_stranger(scene: Scene) -> None:
    client = await stranger(scene)
    journey, name = await _with_handle(scene, scene.a)
    await _refuse_handle(journey, client, scene.b, f"another user's {name}")
    with _as_stranger():
        await Journey(scene, client).arrange(scene.b)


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
    client, what = await stranger(scene), "another user's requestState"
    journey, answered = await _sealed(scene, owner(scene), scene.a)
    await _refuse_state(journey, client, scene.b, [answered], what)
    # That may have been refused for the owner's handle alone. So the state also goes into the stranger's own call.
    with _as_stranger():
        journey, own = await _sealed(scene, client, scene.a)
    await _refuse_state(journey, client, scene.b, [own.adding(requestState=answered.params["requestState"])], what)


@checks.add(
    "state-altered",
    "An altered requestState is refused",
    "Protect requestState with an HMAC or AEAD, and refuse what does not verify.",
    needs="question-moves",
)
async def state_altered(scene: Scene) -> None:
    journey, answered = await _sealed(scene, owner(scene), scene.a)
    state = answered.params["requestState"]
    forgeries = [*_rewritten(state), *(_changed(state, len(state) * fifth // 5) for fifth in (1, 3, 4))]
    attempts = [answered.adding(requestState=forgery) for forgery in dict.fromkeys(forgeries)]
    await _refuse_state(journey, owner(scene), scene.b, attempts, "an altered requestState")


def _rewritten(state: str) -> list[str]:
    """JSON with one more member: bare, or as Base64 between dots. A changed letter might only break its syntax."""
    with suppress(ValueError, TypeError, RecursionError):
        return [json.dumps(json.loads(state) | {"altered": True})]
    forgeries = []
    for part in state.split(".")[:3]:
        with suppress(ValueError, TypeError, RecursionError):
            forged = json.dumps(json.loads(base64.urlsafe_b64decode(part + "==")) | {"altered": True}).encode()
            forgeries.append(state.replace(part, base64.urlsafe_b64encode(forged + b" " * (-len(forged) % 3)).decode()))
    return forgeries


@checks.add(
    "state-expired",
    "An expired requestState is refused",
    "Seal an expiry into requestState, and test it when the state comes back.",
    needs="question-moves",
)
async def state_expired(scene: Scene) -> None:
    seconds, here, there = await _short_lived(scene, scene.workflow.expiry.state, "state")
    journey, answered = await _sealed(scene, owner(scene), here)
    await _outlast(scene, seconds)
    await _refuse_state(journey, owner(scene), there, [answered], "an expired requestState")
    if not (afresh := await owner(scene).send(there, journey.effect, "afresh")).asks:
        raise NotRun(f"The call is refused without the state too: {afresh.said}.", "Let the handle outlive the state.")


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
    scene.note(f"waits {seconds + GRACE:g} s")
    await asyncio.sleep(seconds + GRACE)
