"""What is made on one replica must work on another."""

import asyncio

from ..._outbound.link import member
from ..._protocol.messages import CAPABILITIES_KEY, TASKS, Json
from ..._protocol.methods import LIST_KINDS
from ..clients.eras import ROUNDS, CheckClient, Message, OldClient, connected, newest, owner
from ..clients.exchange import CheckExchange, text_of
from ..deployment.replicas import Replica
from ..scene import Failed, Finding, Group, NotRun, Scene
from ..workflow.journey import Journey, unasked
from ..workflow.schema import suggestion

CONTROL = "workflow"

_SHARE_HANDLES = "Keep what a handle names in a store that all replicas share, not in memory or in a session."
_ASK = "Ask an old client too, or refuse its call. Never take silence for consent."
_MAKE_IT_NEW = "It worked once. Put ${unique} or a new handle into the effect, so that each run is a new operation."
_QUIET = 0.5

checks = Group("Moving between replicas", needs=(CONTROL,))


@checks.add(CONTROL, "The workflow runs on one replica, with one effect", "", era=None)
async def control(scene: Scene) -> None:
    """If this fails, the workflow is as likely to be wrong as the server, so nothing is concluded."""
    workflow, names = scene.workflow, [str(tool.get("name")) for tool in scene.deployment.tools]
    unlisted = [call.tool for call in (*workflow.calls, workflow.effect) if call.tool not in names]
    hint = "".join(f"The server lists no {tool}.{suggestion(tool, names)} " for tool in unlisted)
    # Twice, since a correct server would take every later check's effect for a retry of an identical first one.
    for fix in (f"{hint}Correct the workflow, and keep other traffic away.", _MAKE_IT_NEW):
        journey = Journey(scene)
        try:
            journey.client = await newest(scene, scene.a)
            done = await _run_alone(journey)
        except Finding as finding:
            saved = [f"{name} = {journey.values[name]!r}" for name in workflow.saved if name in journey.values.maps[0]]
            if saved:
                scene.saw(f"It had saved {', '.join(saved)}.")
            raise NotRun(str(finding), finding.fix or fix) from None
        scene.deployment.questions = journey.questions
    scene.saw(f"{workflow.effect.tool} gave {done.said}, and the count rose by 1.")


async def _run_alone(journey: Journey) -> CheckExchange:
    replica = journey.scene.a
    await journey.prepare(replica)
    if journey.reading and not (read := await _read(journey, journey.reading, replica)).ok:
        raise Failed(f"The resource could not be read: {read.said}.")
    journey.questions = 0
    done = await journey.run(journey.workflow.effect, replica)
    await journey.exactly_one()
    return done


async def _read(journey: Journey, reading: Message, replica: Replica) -> CheckExchange:
    return await journey.client.complete(reading, replica, replica, journey.answer)


async def _move_handle(scene: Scene, client: CheckClient, other: Replica) -> None:
    journey = Journey(scene, client)
    handle, calls = journey.handle, journey.workflow.calls
    # From the first call that presents the handle, the replicas take turns.
    first_use = next((index for index, call in enumerate(calls) if handle in call.names), len(calls))
    await journey.prepare(*[scene.a] * first_use, *[other, scene.a] * len(calls))
    if journey.reading and not (read := await _read(journey, journey.reading, other)).ok:
        raise Failed(f"{other.name} could not read the resource: {read.said}.")
    # An old client's question is a matter for another check.
    if not isinstance(client, OldClient) or journey.uses() == [journey.effect]:
        await journey.run(journey.workflow.effect, other)
        await journey.exactly_one()
    scene.saw(f"The {handle} made on {scene.a.name} worked on {other.name}.")


@checks.add("handle-moves", "A handle made on A works on B", _SHARE_HANDLES, across=True)
async def handle_moves(scene: Scene) -> None:
    for other in scene.others:
        await _move_handle(scene, owner(scene), other)


@checks.add(
    "question-moves",
    "A question asked on A is answered on B",
    "Seal requestState with a key that all replicas share, and keep nothing about the question in memory.",
    across=True,
    needs="handle-moves",
)
async def question_moves(scene: Scene) -> None:
    for other in scene.others:
        journey = Journey(scene)
        await journey.arrange()
        asked, answered = await journey.question(owner(scene), scene.a)
        done = await owner(scene).send(other, answered)
        if done.asks and list(done.questions.values()) == list(asked.questions.values()):
            raise Failed(f"{other.name} ignored the answer, and asked again: {done.said}.")
        if done.asks:
            answered = await answered.continuing(done, journey.answer)
            done = await journey.client.complete(answered, scene.a, other, journey.answer)
        if not done.ok:
            raise Failed(f"The answer to a question from {scene.a.name} got {done.said} from {done.replica.name}.")
        await journey.exactly_one()
        scene.saw(f"Asked on {scene.a.name} and answered on {other.name}, with one effect: {done.said}.")


@checks.add(
    "old-handle-moves",
    "An old client's handle made on A works on B",
    _SHARE_HANDLES,
    era="old",
    across=True,
    needs="old-session",
)
async def old_handle_moves(scene: Scene) -> None:
    await _move_handle(scene, await connected(scene, scene.a, scene.b), scene.b)


@checks.add(
    "old-question-moves",
    "An old client is asked on A and answers on B",
    "Relay an old client's answer to the replica that holds its stream, as Nonstick's server and gateway do.",
    era="old",
    across=True,
    needs="old-session",
)
async def old_question_moves(scene: Scene) -> None:
    journey = Journey(scene, await connected(scene, scene.a, scene.b))
    if not scene.deployment.questions:
        raise unasked(journey)
    await journey.arrange()
    done = await journey.run(journey.workflow.effect, scene.a, scene.b)
    if not journey.questions:
        raise Failed(f"{journey.workflow.effect.tool} went ahead without asking the old client: {done.said}.", _ASK)
    await journey.exactly_one()
    scene.saw(f"Asked on {scene.a.name} and answered on {scene.b.name}, with one effect: {done.said}.")


@checks.add(
    "change-reaches-listener",
    "A change on B reaches a listener on A",
    "Publish changes through something that all replicas share, such as the database or a message bus.",
    across=True,
    needs="handle-moves",
)
async def change_reaches_listener(scene: Scene) -> None:
    journey = Journey(scene)
    if (change := journey.workflow.change) is None:
        raise NotRun("The workflow has no [change].", "Add the call that changes `resource`, or a list.")
    await journey.arrange()
    lists = {f"{kind}ListChanged": True for kind in LIST_KINDS}
    wanted = ({"resourceSubscriptions": [journey.reading.params["uri"]]} if journey.reading else {}) | lists
    stream = owner(scene).send(scene.a, Message("subscriptions/listen", {"notifications": wanted}))
    await scene.until(lambda: stream.notices or stream.ended)
    if not stream.notices or not any(member(stream.notices[0]["params"], "notifications").values()):
        raise NotRun(f"{scene.a.name} agreed to no subscription" + (f": {stream.said}." if stream.ended else "."))
    earlier = await _fall_silent(stream)
    for replica in (scene.b, scene.a):
        await journey.run(change, replica)
        if await scene.until(lambda: stream.notices[earlier:]):
            break
        scene.note(f"nothing heard in {scene.deployment.wait:g} s")
    else:
        raise NotRun(f"{change.tool} notifies nobody, even on one replica.", "Name a call that does under [change].")
    if replica is not scene.b:
        raise Failed(
            f"The listener on {scene.a.name} heard a change made there, and missed one made on {scene.b.name}."
        )
    heard = stream.notices[earlier]["method"]
    scene.saw(f"{change.tool} on {scene.b.name} sent {heard} to the listener on {scene.a.name}.")


async def _fall_silent(stream: CheckExchange) -> int:
    """Let news of earlier changes arrive, so that it cannot pass for news of the next. Gives how much has."""
    for _ in range(5):
        heard = len(stream.notices)
        await asyncio.sleep(_QUIET)
        if len(stream.notices) == heard:
            return heard
    raise NotRun("The listener keeps hearing of changes that the checker did not make.", "Keep other traffic away.")


@checks.add(
    "task-moves",
    "A task made on A is read on B",
    "Write a task to a shared store before returning its id.",
    across=True,
    needs="handle-moves",
)
async def task_moves(scene: Scene) -> None:
    journey, client = Journey(scene), owner(scene)
    if (call := journey.workflow.task) is None:
        raise NotRun("The workflow has no [task].", "If the server has tasks, add a call that makes one.")
    await journey.arrange()
    meta: Json = {CAPABILITIES_KEY: {"elicitation": {"form": {}}, "extensions": {TASKS: {}}}}
    made = await client.complete(journey.message(call).with_meta(meta), scene.a, scene.a, journey.answer)
    if made.result.get("resultType") != "task":
        raise NotRun(f"{call.tool} made no task: {made.said}.")
    get = Message("tasks/get", {"taskId": made.result.get("taskId"), "_meta": meta})
    deadline, answered = scene.seconds + scene.deployment.timeout, set[str]()
    while (read := await client.send(scene.b, get)).result.get("status") in ("working", "input_required"):
        if scene.seconds > deadline or len(answered) > ROUNDS:
            return _unfinished(scene, await client.send(scene.a, get))
        if answers := {key: journey.answer(member(read.questions, key)) for key in read.questions.keys() - answered}:
            await client.send(scene.b, get._replace(method="tasks/update").adding(inputResponses=answers))
            answered |= answers.keys()
        await asyncio.sleep(min(0.3 + scene.seconds / 4, 2))
    if (status := read.result.get("status")) in ("failed", "cancelled"):
        return scene.warn(f"{scene.b.name} knows the task, but it is {status}.", "Name one that succeeds under [task].")
    if status != "completed":
        raise Failed(f"Asked for a task that {scene.a.name} made, {scene.b.name} answered {read.said}.")
    journey.expect(call, read, text_of(member(read.result, "result")))
    return scene.saw(f"{scene.b.name} followed a task from {scene.a.name} to its result.")


def _unfinished(scene: Scene, at_home: CheckExchange) -> None:
    if at_home.result.get("status") == "completed":
        raise Failed(f"The task is complete on {scene.a.name}, but not on {scene.b.name}.")
    scene.warn(f"{scene.b.name} knows the task, but it did not end in time.", "Raise --timeout, or use a shorter task.")
