"""A call that is sent again must not have its effect again."""

import asyncio
import re

from ..._outbound.listing import objects
from ..clients.eras import ROUNDS, Message, endless, owner
from ..clients.exchange import CheckExchange
from ..deployment.replicas import Launched, Replica
from ..reports.results import plural
from ..scene import Failed, Group, NotRun, Scene
from ..workflow.journey import GRACE, Journey
from .moves import CONTROL

_ONCE = (
    "Record the operation in a shared store before the effect, and give a repeat the recorded result. "
    "In Nonstick that is `once`, on the tool or in the gateway's config."
)
_SLOWER = "Make the effect take a second in the test deployment, so that it can be interrupted."

checks = Group("Retries", needs=(CONTROL, "handle-moves", "question-moves"))


async def _begin(journey: Journey) -> tuple[Message, CheckExchange]:
    """The request that causes the effect, and its exchange with A at the moment when the effect is first counted."""
    await journey.arrange()
    scene, message = journey.scene, journey.effect
    for _ in range(ROUNDS):
        exchange, deadline = owner(scene).send(scene.a, message), scene.seconds + scene.deployment.timeout
        while not exchange.ended and scene.seconds < deadline:
            if await journey.so_far() and not exchange.ended:
                scene.note("the effect has begun", scene.a.name)
                return message, exchange
            await exchange.pause(0.02)
        if not (await exchange).asks:
            if not exchange.ok:
                raise NotRun(f"The first attempt failed by itself: {exchange.said}.")
            return message, exchange
        message = await message.continuing(exchange, journey.answer)
    raise endless(exchange)


async def _retry(journey: Journey, message: Message, replica: Replica) -> CheckExchange:
    """What a client does when a reply is lost: the same request under a new id, answering whatever it is asked."""
    answer = await owner(journey.scene).send(replica, message, "retry, new id")
    if answer.asks:
        message = await message.continuing(answer, journey.answer)
        return await journey.client.complete(message, replica, replica, journey.answer)
    return answer


async def _at_most_once(journey: Journey, story: str) -> None:
    if (seen := await journey.effects()) != 1:
        raise Failed(f"{story}: {journey.workflow.effect.tool} had {plural(seen, 'effect')}.")


def _same(original: CheckExchange, repeat: CheckExchange) -> bool:
    """A repeat may add a remark that it is one."""
    if not repeat.ok:
        return False
    if "structuredContent" in original.result:
        return bool(original.result["structuredContent"] == repeat.result.get("structuredContent"))
    if len(objects(repeat.result, "content")) < len(objects(original.result, "content")):
        return False
    return bool(re.search(rf"(?<!\w){re.escape(original.text)}(?!\w)", repeat.text))


@checks.add("cut-retry", "A call cut mid-effect and retried on B has one effect", _ONCE, across=True)
async def cut_retry(scene: Scene) -> None:
    journey = Journey(scene)
    message, first = await _begin(journey)
    if not (too_quick := first.ended):
        await first.cut()
    retried, deadline = await _retry(journey, message, scene.b), scene.seconds + scene.deployment.wait
    # A server may rightly say "still running" instead of waiting.
    while not (retried.ok or retried.lost) and scene.seconds < deadline and await journey.so_far() == 1:
        await asyncio.sleep(1)
        retried = await _retry(journey, message, scene.b)
    await _at_most_once(
        journey, f"{'Answered' if too_quick else 'Cut'} on {scene.a.name} and retried on {scene.b.name}"
    )
    if not retried.ok:
        raise Failed(f"There was one effect, but the client never learns its result: {retried.said}.")
    if too_quick:
        raise NotRun("The reply came before the effect was counted, so there was no moment to cut.", _SLOWER)
    scene.saw(f"One effect, and the retry got {retried.said}.")


@checks.add("lost-reply", "A retry after a lost reply gets the original result", _ONCE, across=True)
async def lost_reply(scene: Scene) -> None:
    journey = Journey(scene)
    message, first = await _begin(journey)
    if not (await first).ok:
        raise NotRun(f"The first attempt failed by itself: {first.said}.")
    scene.note("acts as if the reply were lost")
    retried = await _retry(journey, message, scene.b)
    await _at_most_once(journey, f"Answered by {scene.a.name} and retried on {scene.b.name}")
    if not _same(first, retried):
        raise Failed(f"There was one effect, but its result was {first.said} and the retry got {retried.said}.")
    scene.saw(f"One effect, and both attempts got {first.said}.")


@checks.add("double-confirmation", "A confirmation sent to A and B at once has one effect", _ONCE, across=True)
async def double_confirmation(scene: Scene) -> None:
    journey, client = Journey(scene), owner(scene)
    await journey.arrange()
    _, message = await journey.question(client, scene.a)
    for _ in range(ROUNDS):
        pair = [client.send(scene.a, message), client.send(scene.b, message, "the same, new id")]
        first, second = sorted([await each for each in pair], key=lambda each: (not each.ok, not each.asks))
        if not first.asks:
            break
        message = await message.continuing(first, journey.answer)
    await _at_most_once(journey, f"Confirmed on {scene.a.name} and {scene.b.name} at once")
    if not first.ok:
        raise Failed(f"There was one effect, but neither request got its result: {first.said}.")
    if second.ok and not (_same(first, second) or _same(second, first)):
        raise Failed(f"There was one effect, but two results: {first.said} and {second.said}.")
    if not second.ok:
        scene.warn(f"There was one effect, but the duplicate got {second.said} instead of the result.")
    scene.saw(f"One effect, with the result {first.said}.")


@checks.add(
    "killed-replica",
    "A replica killed mid-effect causes no second effect",
    "Record the attempt before the effect. After a crash, report the doubt, or repeat it under the same key.",
    across=True,
)
async def killed_replica(scene: Scene) -> None:
    journey = Journey(scene)
    if not isinstance(victim := scene.a, Launched):
        raise NotRun("The checker kills only replicas that it started.", "Use --start.")
    message, first = await _begin(journey)
    if first.ended:
        raise NotRun("The reply came before the effect was counted, so there was no moment to kill.", _SLOWER)
    scene.note("killed with SIGKILL", victim.name)
    await victim.kill()
    if victim.alive:
        raise NotRun("The server outlived its start command.", "Start it directly, not through a daemon or container.")
    lock = journey.workflow.expiry.lock
    lapse = scene.seconds + (lock.seconds if lock else scene.deployment.timeout) + GRACE
    try:
        await first
        retried = await _retry(journey, message, scene.b)
    finally:
        await victim.start()
    scene.note("started again", victim.name)
    left = lapse - scene.seconds
    again = retried if retried.lost else await _retry(journey, message, victim)
    # An error may only mean that the dead replica's lock still stands. The repeat would come when it is gone.
    if left > 0 and not (again.ok or again.lost) and await journey.so_far() == 1:
        scene.note("waits for the dead replica's lock to lapse")
        await asyncio.sleep(lapse - scene.seconds)
        again = await _retry(journey, message, scene.b)
    await _at_most_once(journey, f"Killed on {victim.name} and retried")
    if again.lost:
        raise Failed(f"The retry got neither a result nor an error: {again.said}.", "Let a dead replica's lock expire.")
    scene.saw(f"One effect, and the retry got {'the result' if again.ok else 'an error'}: {again.said}.")
