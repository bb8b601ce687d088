"""One caller's data must reach neither a shared cache nor a log."""

import asyncio
from pathlib import Path

from ..._protocol.messages import Json
from ..._protocol.methods import LISTS
from ..clients.eras import Message, NewClient, owner_client
from ..clients.exchange import CheckExchange
from ..clients.inventory import DISCOVER, list_methods, pages, resource_reads
from ..context import CheckContext, Failed, NotRun
from ..deployment.replicas import LaunchedReplica
from ..reports.results import plural
from ..workflow.run import WorkflowRun, stranger_client
from ..workflow.schema import fill
from .group import CheckGroup
from .portability import WORKFLOW_CHECK

_SAMPLED = 10
_FLUSH_SECONDS = 1.5
_NOT_CONTENT = ("_meta", "ttlMs", "cacheScope", "nextCursor")
_CHECK_BY_HAND = "Make sure that it holds nothing personal, or mark it private."

checks = CheckGroup("Leaks", needs=(WORKFLOW_CHECK,))


@checks.add(
    "public-cache",
    "A result that differs between identities is not marked public",
    'Mark it cacheScope: "private". A shared cache may serve a public result to anyone.',
)
async def public_cache(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    client = owner_client(ctx)
    other = await stranger_client(ctx)
    await run.arrange()
    requests = [DISCOVER, *(Message(method, {}) for method in list_methods(ctx)), *filter(None, [run.read_request])]
    requests += await resource_reads(ctx, client, _SAMPLED)
    public = 0
    for message in requests:
        mine, theirs = await _fetch(ctx, client, message), await _fetch(ctx, other, message)
        if not any(each.result.get("cacheScope") == "public" for each in mine + theirs):
            continue
        public += 1
        if _content(mine) == _content(theirs):
            continue
        what = f"{message.method} {message.params.get('uri', '')}".strip()
        if theirs[-1].ok and _content(mine) != _content(await _fetch(ctx, client, message)):
            ctx.warn(f"{what} is public and changes by itself, so it could not be compared.", _CHECK_BY_HAND)
        else:
            both = f"{mine[-1].quoted} for the owner, {theirs[-1].quoted} for the stranger"
            raise Failed(f"{what} is public, yet it differs: {both}.")
    ctx.add_evidence(f"Compared {plural(len(requests), 'cacheable result')} between two users; {public} marked public.")


async def _fetch(ctx: CheckContext, client: NewClient, message: Message) -> list[CheckExchange]:
    if message.method in LISTS:
        replies = await pages(client, message.method, [ctx.a])
    else:
        replies = [await client.send(ctx.a, message)]
    if replies[-1].lost:
        raise NotRun(f"{message.method} got no answer: {replies[-1].quoted}.")
    return replies


def _content(replies: list[CheckExchange]) -> list[Json]:
    return [{name: value for name, value in each.result.items() if name not in _NOT_CONTENT} for each in replies]


@checks.add(
    "marker-in-logs",
    "A mirrored parameter's value stays out of the logs",
    "Leave Mcp-Param-* headers and tool arguments out of the log format, in the server and in every proxy.",
)
async def marker_in_logs(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    named = [Path(fill(name, ctx.deployment.env)) for name in run.workflow.logs]
    logs = {str(path): path for path in named}
    logs |= {f"the output of {each.name}": each.log for each in ctx.replicas if isinstance(each, LaunchedReplica)}
    if not logs:
        raise NotRun("The workflow names no log file.", "List them in `logs`, or use --start.")
    try:
        starts = {name: path.stat().st_size for name, path in logs.items()}
        headers = await _send_marker(run)
        await asyncio.sleep(min(_FLUSH_SECONDS, ctx.deployment.wait))
        for name, path in logs.items():
            if _was_logged(path, starts[name], run.values["marker"].encode()):
                raise Failed(f"The value sent in {headers} appears in {name}.")
        # A replica that logs to a file may well print nothing, so its output must grow only if no file is named.
        must_grow = named or list(logs.values())
        silent = [name for name, path in logs.items() if path in must_grow and path.stat().st_size == starts[name]]
    except OSError as error:
        raise NotRun(f"Cannot read {error.filename}: {error.strerror}.", "Correct `logs` in the workflow.") from None
    if silent:
        raise NotRun(
            f"Nothing was written to {', '.join(silent)} meanwhile.",
            "Turn on the access log, and name a live, unbuffered file in `logs` unless it is printed.",
        )
    ctx.add_evidence(f"The value sent in {headers} is not in {' or '.join(logs)}.")


async def _send_marker(run: WorkflowRun) -> str:
    """Run the workflow on A and on B, and name the headers that carried the marker."""
    ctx, workflow = run.ctx, run.workflow
    marked = [call for call in (*workflow.calls, workflow.effect) if "marker" in call.names]
    if not marked:
        raise _no_marker()
    for replica in (ctx.a, ctx.b):
        run.values["unique"] += replica.name
        await run.arrange(replica)
        if workflow.effect in marked:
            await run.client.complete(run.effect, replica, replica, run.answer)
    sent = [header for call in marked for header in owner_client(ctx).mirrors(run.message(call)).items()]
    if not (carriers := sorted({name for name, value in sent if run.values["marker"] in value})):
        raise _no_marker()
    return ", ".join(carriers)


def _no_marker() -> NotRun:
    return NotRun("No call sends the marker in a header.", 'Set a parameter that has x-mcp-header to "${marker}".')


def _was_logged(path: Path, start: int, marker: bytes) -> bool:
    """Whether the marker was logged after offset `start`. A file that has shrunk was rotated, and is read whole."""
    with path.open("rb") as log:
        log.seek(start if path.stat().st_size >= start else 0)
        return any(marker in line for line in log)
