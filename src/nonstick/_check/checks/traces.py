"""Both attempts at a call must show up in the caller's trace."""

import secrets

from ..scene import Failed, Group, NotRun, Scene
from ..workflow.journey import Journey
from .moves import CONTROL

checks = Group("Observability", needs=(CONTROL, "handle-moves"))


@checks.add(
    "one-trace",
    "Both attempts join one trace",
    "Take the parent of each request's span from `traceparent` in params._meta.",
    across=True,
)
async def one_trace(scene: Scene) -> None:
    journey, trace = Journey(scene), secrets.token_hex(16)
    if (receiver := scene.deployment.receiver) is None:
        raise NotRun("No spans come to the checker.", "Use --start, or export OTLP over HTTP to --otlp-port.")
    await journey.arrange()
    attempts = {secrets.token_hex(8): replica for replica in (scene.a, scene.b)}
    for parent, replica in attempts.items():
        message = journey.effect.with_meta({"traceparent": f"00-{trace}-{parent}-01"})
        await journey.client.complete(message, replica, replica, journey.answer)

    def joined() -> dict[str, str]:
        return {span.parent: span.name for span in receiver.spans if span.trace == trace and span.parent in attempts}

    await scene.until(lambda: len(joined()) == len(attempts))
    if not receiver.spans:
        raise NotRun("The server exported no span.", "Install an OTLP/HTTP exporter that obeys the OTEL_* variables.")
    for parent, name in joined().items():
        scene.note(f"span “{name}” joins {trace[:8]}", attempts[parent].name)
    if missing := [replica.name for parent, replica in attempts.items() if parent not in joined()]:
        raise Failed(f"Spans arrive, but none from {' or '.join(missing)} continues the caller's trace.")
    scene.saw(f"The attempts on {scene.a.name} and {scene.b.name} each have a span in trace {trace}.")
