"""Checks that handles, questions, notifications and tasks made on one replica work on another."""

import asyncio

from ..._outbound.link import member
from ..._protocol.messages import CAPABILITIES_KEY, TASKS, Json
from ..._protocol.methods import LIST_KINDS
from ..clients.eras import ROUNDS, CheckClient, Message, OldClient, connected_old_client, newest_client, owner_client
from ..clients.exchange import CheckExchange, text_of
from ..context import CheckContext, Failed, Finding, NotRun
from ..deployment.replicas import Replica
from ..workflow.run import WorkflowRun, no_question
from ..workflow.schema import suggestion
from .group import CheckGroup

# The id of the check that runs the workflow on one replica. Every other check that calls a tool needs it.
WORKFLOW_CHECK = "workflow"

_SHARE_HANDLES = "Keep what a handle names in a store that all replicas share, not in memory or in a session."
_ASK = "Ask an old client too, or refuse its call. Never take silence for consent."
_MAKE_IT_NEW = "It worked once. Put ${unique} or a new handle into the effect, so that each run is a new operation."
_QUIET = 0.5

checks = CheckGroup("Moving between replicas", needs=(WORKFLOW_CHECK,))


@checks.add(WORKFLOW_CHECK, "The workflow runs on one replica, with one effect", "", era=None)
async def workflow_runs(ctx: CheckContext) -> None:
    """If this fails, the workflow is as likely to be wrong as the server, so nothing is concluded."""
    workflow = ctx.workflow
    names = [str(tool.get("name")) for tool in ctx.deployment.tools]
    unlisted = [call.tool for call in (*workflow.calls, workflow.effect) if call.tool not in names]
    hint = "".join(f"The server lists no {tool}.{suggestion(tool, names)} " for tool in unlisted)
    # Twice, since a correct server would take every later check's effect for a retry of an identical first one.
    for fix in (f"{hint}Correct the workflow, and keep other traffic away.", _MAKE_IT_NEW):
        run = WorkflowRun(ctx)
        try:
            run.client = await newest_client(ctx, ctx.a)
            done = await _run_on_one_replica(run)
        except Finding as finding:
            saved = [f"{name} = {run.values[name]!r}" for name in workflow.saved if name in run.values.maps[0]]
            if saved:
                ctx.add_evidence(f"It had saved {', '.join(saved)}.")
            raise NotRun(str(finding), finding.fix or fix) from None
        ctx.deployment.questions = run.questions
    ctx.add_evidence(f"{workflow.effect.tool} gave {done.quoted}, and the count rose by 1.")


async def _run_on_one_replica(run: WorkflowRun) -> CheckExchange:
    replica = run.ctx.a
    await run.prepare(replica)
    if run.read_request and not (read := await _read(run, run.read_request, replica)).ok:
        raise Failed(f"The resource could not be read: {read.quoted}.")
    run.questions = 0
    done = await run.call(run.workflow.effect, replica)
    await run.expect_one_effect()
    return done


async def _read(run: WorkflowRun, read_request: Message, replica: Replica) -> CheckExchange:
    return await run.client.complete(read_request, replica, replica, run.answer)


async def _use_handle_elsewhere(ctx: CheckContext, client: CheckClient, other: Replica) -> None:
    run = WorkflowRun(ctx, client)
    handle, calls = run.handle, run.workflow.calls
    # From the first call that presents the handle, the replicas take turns.
    first_use = next((index for index, call in enumerate(calls) if handle in call.names), len(calls))
    route = [ctx.a] * first_use + [other, ctx.a] * len(calls)
    await run.prepare(*route)
    if run.read_request and not (read := await _read(run, run.read_request, other)).ok:
        raise Failed(f"{other.name} could not read the resource: {read.quoted}.")
    # The effect may ask a question, which old-question-moves tests. So an old client calls it only if it must.
    only_effect_uses_handle = run.requests_with_handle() == [run.effect]
    if not isinstance(client, OldClient) or only_effect_uses_handle:
        await run.call(run.workflow.effect, other)
        await run.expect_one_effect()
    ctx.add_evidence(f"The {handle} made on {ctx.a.name} worked on {other.name}.")


@checks.add("handle-moves", "A handle made on A works on B", _SHARE_HANDLES, cross_replica=True)
async def handle_moves(ctx: CheckContext) -> None:
    for other in ctx.others:
        await _use_handle_elsewhere(ctx, owner_client(ctx), other)


@checks.add(
    "question-moves",
    "A question asked on A is answered on B",
    "Seal requestState with a key that all replicas share, and keep nothing about the question in memory.",
    cross_replica=True,
    needs="handle-moves",
)
async def question_moves(ctx: CheckContext) -> None:
    for other in ctx.others:
        run = WorkflowRun(ctx)
        await run.arrange()
        asked, answered = await run.reach_question(owner_client(ctx), ctx.a)
        done = await owner_client(ctx).send(other, answered)
        if done.needs_input and list(done.questions.values()) == list(asked.questions.values()):
            raise Failed(f"{other.name} ignored the answer, and asked again: {done.quoted}.")
        if done.needs_input:
            answered = await answered.continuing(done, run.answer)
            done = await run.client.complete(answered, ctx.a, other, run.answer)
        if not done.ok:
            raise Failed(f"The answer to a question from {ctx.a.name} got {done.quoted} from {done.replica.name}.")
        await run.expect_one_effect()
        ctx.add_evidence(f"Asked on {ctx.a.name} and answered on {other.name}, with one effect: {done.quoted}.")


@checks.add(
    "old-handle-moves",
    "An old client's handle made on A works on B",
    _SHARE_HANDLES,
    era="old",
    cross_replica=True,
    needs="old-session",
)
async def old_handle_moves(ctx: CheckContext) -> None:
    await _use_handle_elsewhere(ctx, await connected_old_client(ctx, ctx.a, ctx.b), ctx.b)


@checks.add(
    "old-question-moves",
    "An old client is asked on A and answers on B",
    "Relay an old client's answer to the replica that holds its stream, as Nonstick's server and gateway do.",
    era="old",
    cross_replica=True,
    needs="old-session",
)
async def old_question_moves(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx, await connected_old_client(ctx, ctx.a, ctx.b))
    if not ctx.deployment.questions:
        raise no_question(run)
    await run.arrange()
    done = await run.call(run.workflow.effect, ctx.a, ctx.b)
    if not run.questions:
        raise Failed(f"{run.workflow.effect.tool} went ahead without asking the old client: {done.quoted}.", _ASK)
    await run.expect_one_effect()
    ctx.add_evidence(f"Asked on {ctx.a.name} and answered on {ctx.b.name}, with one effect: {done.quoted}.")


@checks.add(
    "change-reaches-listener",
    "A change on B reaches a listener on A",
    "Publish changes through something that all replicas share, such as the database or a message bus.",
    cross_replica=True,
    needs="handle-moves",
)
async def change_reaches_listener(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    if (change := run.workflow.change) is None:
        raise NotRun("The workflow has no [change].", "Add the call that changes `resource`, or a list.")
    await run.arrange()
    wanted: Json = {}
    if run.read_request:
        wanted["resourceSubscriptions"] = [run.read_request.params["uri"]]
    wanted |= {f"{kind}ListChanged": True for kind in LIST_KINDS}
    stream = owner_client(ctx).send(ctx.a, Message("subscriptions/listen", {"notifications": wanted}))
    await ctx.wait_until(lambda: stream.received or stream.ended)
    if not stream.received or not any(member(stream.received[0]["params"], "notifications").values()):
        raise NotRun(f"{ctx.a.name} agreed to no subscription" + (f": {stream.quoted}." if stream.ended else "."))
    earlier = await _wait_for_quiet(stream)
    for replica in (ctx.b, ctx.a):
        await run.call(change, replica)
        if await ctx.wait_until(lambda: stream.received[earlier:]):
            break
        ctx.note(f"nothing heard in {ctx.deployment.wait:g} s")
    else:
        raise NotRun(f"{change.tool} notifies nobody, even on one replica.", "Name a call that does under [change].")
    if replica is not ctx.b:
        raise Failed(f"The listener on {ctx.a.name} heard a change made there, and missed one made on {ctx.b.name}.")
    method = stream.received[earlier]["method"]
    ctx.add_evidence(f"{change.tool} on {ctx.b.name} sent {method} to the listener on {ctx.a.name}.")


async def _wait_for_quiet(stream: CheckExchange) -> int:
    """Wait until the stream is quiet, and return how many messages it has had.

    Otherwise a notification of an earlier change could be taken for one of the next.
    """
    for _ in range(5):
        count = len(stream.received)
        await asyncio.sleep(_QUIET)
        if len(stream.received) == count:
            return count
    raise NotRun("The listener keeps hearing of changes that the checker did not make.", "Keep other traffic away.")


@checks.add(
    "task-moves",
    "A task made on A is read on B",
    "Write a task to a shared store before returning its id.",
    cross_replica=True,
    needs="handle-moves",
)
async def task_moves(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    client = owner_client(ctx)
    if (call := run.workflow.task) is None:
        raise NotRun("The workflow has no [task].", "If the server has tasks, add a call that makes one.")
    await run.arrange()
    meta: Json = {CAPABILITIES_KEY: {"elicitation": {"form": {}}, "extensions": {TASKS: {}}}}
    made = await client.complete(run.message(call).with_meta(meta), ctx.a, ctx.a, run.answer)
    if made.result.get("resultType") != "task":
        raise NotRun(f"{call.tool} made no task: {made.quoted}.")
    get = Message("tasks/get", {"taskId": made.result.get("taskId"), "_meta": meta})
    deadline = ctx.seconds + ctx.deployment.timeout
    answered: set[str] = set()
    while (read := await client.send(ctx.b, get)).result.get("status") in ("working", "input_required"):
        if ctx.seconds > deadline or len(answered) > ROUNDS:
            return _report_unfinished(ctx, await client.send(ctx.a, get))
        if answers := {key: run.answer(member(read.questions, key)) for key in read.questions.keys() - answered}:
            await client.send(ctx.b, get._replace(method="tasks/update").adding(inputResponses=answers))
            answered |= answers.keys()
        await asyncio.sleep(min(0.3 + ctx.seconds / 4, 2))
    if (status := read.result.get("status")) in ("failed", "cancelled"):
        return ctx.warn(f"{ctx.b.name} knows the task, but it is {status}.", "Name one that succeeds under [task].")
    if status != "completed":
        raise Failed(f"Asked for a task that {ctx.a.name} made, {ctx.b.name} answered {read.quoted}.")
    run.expect(call, read, text_of(member(read.result, "result")))
    return ctx.add_evidence(f"{ctx.b.name} followed a task from {ctx.a.name} to its result.")


def _report_unfinished(ctx: CheckContext, on_a: CheckExchange) -> None:
    """Judge a task that B never showed as ended, by what A says of it."""
    if on_a.result.get("status") == "completed":
        raise Failed(f"The task is complete on {ctx.a.name}, but not on {ctx.b.name}.")
    ctx.warn(f"{ctx.b.name} knows the task, but it did not end in time.", "Raise --timeout, or use a shorter task.")
