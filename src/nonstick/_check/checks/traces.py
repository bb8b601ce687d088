"""Both attempts at a call must show up in the caller's trace."""

import secrets

from ..context import CheckContext, Failed, NotRun
from ..workflow.run import WorkflowRun
from .group import CheckGroup
from .portability import WORKFLOW_CHECK

checks = CheckGroup("Observability", needs=(WORKFLOW_CHECK, "handle-moves"))


@checks.add(
    "one-trace",
    "Both attempts join one trace",
    "Take the parent of each request's span from `traceparent` in params._meta.",
    cross_replica=True,
)
async def one_trace(ctx: CheckContext) -> None:
    run = WorkflowRun(ctx)
    trace = secrets.token_hex(16)
    if (receiver := ctx.deployment.receiver) is None:
        raise NotRun("No spans come to the checker.", "Use --start, or export OTLP over HTTP to --otlp-port.")
    await run.arrange()
    attempts = {secrets.token_hex(8): replica for replica in (ctx.a, ctx.b)}
    for parent, replica in attempts.items():
        message = run.effect.with_meta({"traceparent": f"00-{trace}-{parent}-01"})
        await run.client.complete(message, replica, replica, run.answer)

    def joined() -> dict[str, str]:
        return {span.parent: span.name for span in receiver.spans if span.trace == trace and span.parent in attempts}

    await ctx.wait_until(lambda: len(joined()) == len(attempts))
    if not receiver.spans:
        raise NotRun("The server exported no span.", "Install an OTLP/HTTP exporter that obeys the OTEL_* variables.")
    for parent, name in joined().items():
        ctx.note(f"span “{name}” joins {trace[:8]}", attempts[parent].name)
    if missing := [replica.name for parent, replica in attempts.items() if parent not in joined()]:
        raise Failed(f"Spans arrive, but none from {' or '.join(missing)} continues the caller's trace.")
    ctx.add_evidence(f"The attempts on {ctx.a.name} and {ctx.b.name} each have a span in trace {trace}.")
