"""Checks that foreign, altered and expired handles and states are refused, with no effect.

Each needs the check that shows that the genuine handle or state is accepted.
"""

import asyncio
import base64
import json
import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..clients.eras import CheckClient, Message, NewClient, owner_client
from ..clients.exchange import CheckExchange
from ..context import CheckContext, Failed, NotRun
from ..deployment.replicas import Replica
from ..reports.results import plural
from ..workflow.run import GRACE, WorkflowRun, stranger_client
from ..workflow.schema import Lifetime
from .group import CheckGroup
from .portability import WORKFLOW_CHECK
from .protocol import COMPARE_HEADERS, expect_mismatch_rejected

_LONG_HANDLE = 16
_NOT_AN_ANSWER = (401, 502, 503, 504)

checks = CheckGroup("Refusals", needs=(WORKFLOW_CHECK, "handle-moves"))


def _expect_refusal(answer: CheckExchange, what: str) -> None:
    if answer.ok:
        raise Failed(f"{answer.replica.name} accepted {what}: {answer.quoted}.")
    lacks_scope = "insufficient_scope" in answer.headers.get("WWW-Authenticate", "")
    if answer.lost or lacks_scope or answer.status in _NOT_AN_ANSWER:
        raise NotRun(f"{answer.replica.name} neither accepted nor refused {what}: {answer.quoted}.")


async def _expect_no_effect(run: WorkflowRun, what: str, last: CheckExchange) -> None:
    if seen := await run.count_effects():
        raise Failed(f"The server refused {what}, yet it had {plural(seen, 'effect')}.", "Check before you act.")
    run.ctx.add_evidence(f"Refused, with no effect: {last.quoted}.")


async def _expect_handle_refused(run: WorkflowRun, client: CheckClient, replica: Replica, what: str) -> None:
    for message in run.requests_with_handle():
        answer = await client.complete(message, replica, replica, run.answer)
        _expect_refusal(answer, f"{what} in {message.params.get('name') or message.method}")
    await _expect_no_effect(run, what, answer)


async def _expect_state_refused(
    run: WorkflowRun, client: NewClient, replica: Replica, attempts: list[Message], what: str
) -> None:
    """Each attempt answers the last question, so being asked anything again counts as a refusal."""
    for message in attempts:
        answer = await client.send(replica, message, what)
        _expect_refusal(answer, what)
    await _expect_no_effect(run, what, answer)


async def _last_answer(ctx: CheckContext, client: NewClient, replica: Replica) -> tuple[WorkflowRun, Message]:
    """The request that would answer the effect's last question, with its genuine requestState."""
    run = WorkflowRun(ctx, client)
    await run.arrange(replica)
    _, answered = await run.reach_question(client, replica, ctx.deployment.questions)
    if not (isinstance(state := answered.params.get("requestState"), str) and state):
        raise NotRun("The server's question carries no requestState.")
    await run.count_from_here()
    return run, answered


@contextmanager
def _as_stranger() -> Iterator[None]:
    """Wraps the proof that the stranger can run the workflow. Without that, refusing them would show nothing."""
    try:
        yield
    except NotRun as reason:
        raise NotRun(f"The stranger cannot run the workflow. {reason}", "Give both users the same rights.") from None


async def _with_handle(ctx: CheckContext, replica: Replica) -> tuple[WorkflowRun, str]:
    run = WorkflowRun(ctx)
    name = run.handle
    await run.arrange(replica)
    return run, name


@checks.add("call-headers", "A call whose headers disagree with it is rejected", COMPARE_HEADERS)
async def call_headers(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    client = owner_client(ctx)
    await run.arrange()
    mismatches: dict[str, Message] = {}
    for message in map(run.message, (*run.workflow.calls, run.workflow.effect)):
        for header, value in client.mirrors(message).items():
            if header.startswith(("Mcp-Name", "Mcp-Param-")):
                false = "0" if value != "0" else "1"
                mismatches.setdefault(f"a false {header}", message._replace(headers={**message.headers, header: false}))
    for mismatch, message in mismatches.items():
        expect_mismatch_rejected(ctx, await client.send(ctx.a, message, mismatch), mismatch)
    ctx.add_evidence(f"Rejected: {', '.join(mismatches)}.")


@checks.add(
    "handle-stranger",
    "A handle is refused for another identity",
    "Record the owner with each handle, and compare it with the caller on every use.",
)
async def handle_stranger(ctx: CheckContext) -> None:
    client = await stranger_client(ctx)
    run, name = await _with_handle(ctx, ctx.a)
    await _expect_handle_refused(run, client, ctx.b, f"another user's {name}")
    with _as_stranger():
        await WorkflowRun(ctx, client).arrange(ctx.b)


@checks.add("handle-altered", "An altered handle is refused", "Refuse a handle that you did not issue.")
async def handle_altered(ctx: CheckContext) -> None:
    run, name = await _with_handle(ctx, ctx.a)
    run.values[name] = _altered_handle(run.values[name])
    ctx.note(f"alters the {name}")
    await _expect_handle_refused(run, run.client, ctx.b, f"an altered {name}")


def _altered_handle(handle: Any) -> Any:
    """A handle that the server never issued. A short one is made longer, as a similar one may be somebody's."""
    digits = 10**8 + secrets.randbelow(10**9)
    if type(handle) is int:
        return handle + digits
    if not isinstance(handle, str):
        raise NotRun("The handle is neither a string nor an integer.")
    return _changed(handle, len(handle) * 2 // 3) if len(handle) >= _LONG_HANDLE else f"{handle}{digits}"


def _changed(text: str, at: int) -> str:
    """Change the first letter or digit from `at` on into another of its kind, so that the format is kept."""
    for index in range(at, len(text)):
        for kind in (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase):
            if text[index] in kind:
                return text[:index] + kind[(kind.index(text[index]) + len(kind) // 2) % len(kind)] + text[index + 1 :]
    return text + "x"


@checks.add("handle-expired", "An expired handle is refused", "Store an expiry with each handle, and test it on use.")
async def handle_expired(ctx: CheckContext) -> None:
    seconds, here, there = await _expiry_setup(ctx, ctx.workflow.expiry.handle, "handle")
    run, name = await _with_handle(ctx, here)
    await _wait_for_expiry(ctx, seconds)
    await _expect_handle_refused(run, run.client, there, f"an expired {name}")


@checks.add(
    "state-stranger",
    "requestState is refused for another identity",
    "Seal the caller's identity into requestState, and compare it when the state comes back.",
    needs="question-moves",
)
async def state_stranger(ctx: CheckContext) -> None:
    client = await stranger_client(ctx)
    what = "another user's requestState"
    run, answered = await _last_answer(ctx, owner_client(ctx), ctx.a)
    await _expect_state_refused(run, client, ctx.b, [answered], what)
    # That may have been refused for the owner's handle alone. So the state also goes into the stranger's own call.
    with _as_stranger():
        run, own = await _last_answer(ctx, client, ctx.a)
    await _expect_state_refused(run, client, ctx.b, [own.adding(requestState=answered.params["requestState"])], what)


@checks.add(
    "state-altered",
    "An altered requestState is refused",
    "Protect requestState with an HMAC or AEAD, and refuse what does not verify.",
    needs="question-moves",
)
async def state_altered(ctx: CheckContext) -> None:
    run, answered = await _last_answer(ctx, owner_client(ctx), ctx.a)
    state = answered.params["requestState"]
    forgeries = [*_forged_states(state), *(_changed(state, len(state) * fifth // 5) for fifth in (1, 3, 4))]
    attempts = [answered.adding(requestState=forgery) for forgery in dict.fromkeys(forgeries)]
    await _expect_state_refused(run, owner_client(ctx), ctx.b, attempts, "an altered requestState")


def _forged_states(state: str) -> list[str]:
    """Forgeries of a state that is JSON, bare or as Base64 between dots, each with one more member.

    Changing a letter might only break the syntax, which even a server that verifies nothing would refuse.
    """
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
async def state_expired(ctx: CheckContext) -> None:
    seconds, here, there = await _expiry_setup(ctx, ctx.workflow.expiry.state, "state")
    run, answered = await _last_answer(ctx, owner_client(ctx), here)
    await _wait_for_expiry(ctx, seconds)
    await _expect_state_refused(run, owner_client(ctx), there, [answered], "an expired requestState")
    if not (afresh := await owner_client(ctx).send(there, run.effect, "afresh")).needs_input:
        raise NotRun(
            f"The call is refused without the state too: {afresh.quoted}.", "Let the handle outlive the state."
        )


async def _expiry_setup(ctx: CheckContext, lifetime: Lifetime | None, name: str) -> tuple[float, Replica, Replica]:
    """The lifetime in seconds, the replica to create on, and the replica to try on after it has passed.

    Variables that shorten a lifetime go to a replica of their own, so that no other check races the clock.
    """
    if lifetime is None:
        raise NotRun(f"The workflow does not say when the {name} expires.", f"Set `{name}` under [expiry].")
    if not lifetime.env:
        return lifetime.seconds, ctx.a, ctx.b
    if ctx.deployment.launch is None:
        raise NotRun(f"expiry.{name} sets variables, which needs --start.", "Or give the real lifetime, without `env`.")
    replica = ctx.deployment.launch("C", {key: str(value) for key, value in lifetime.env.items()})
    ctx.cleanup.push_async_callback(replica.stop)
    await replica.start()
    ctx.note(f"started with a lifetime of {lifetime.seconds:g} s", replica.name)
    return lifetime.seconds, replica, replica


async def _wait_for_expiry(ctx: CheckContext, seconds: float) -> None:
    ctx.note(f"waits {seconds + GRACE:g} s")
    await asyncio.sleep(seconds + GRACE)
