"""One caller's data must reach neither a shared cache nor a log."""

import asyncio
from pathlib import Path

from .._protocol.messages import Json
from .clients import Message, owner
from .exchange import Exchange
from .journey import Journey, stranger
from .lists import items, offered, pages
from .moves import CONTROL
from .protocol import DISCOVER
from .replicas import Launched
from .results import plural
from .scene import Failed, Group, NotRun, Scene
from .workflow import fill

_SAMPLED = 10
_FLUSH = 1.5

checks = Group("Leaks", needs=(CONTROL,))


@checks.add(
    "public-cache",
    "A result that differs between identities is not marked public",
    'Mark it cacheScope: "private". A shared cache may serve a public result to anyone.',
)
async def public_cache(scene: Scene) -> None:
    journey, client = Journey(scene), owner(scene)
    other = await stranger(scene)
    await journey.arrange()
    requests = [DISCOVER, *(Message(method, {}) for method in offered(scene)), *filter(None, [journey.reading])]
    if "resources/list" in offered(scene):
        listed = items("resources/list", await pages(client, "resources/list", [scene.a]))
        requests += [Message("resources/read", {"uri": each.get("uri")}) for each in listed[:_SAMPLED]]
    public = 0
    for message in requests:
        if (mine := await client.send(scene.a, message)).result.get("cacheScope") != "public":
            continue
        public += 1
        theirs = await other.send(scene.a, message)
        # What also differs between two reads by one caller, such as a clock, proves nothing.
        if _content(mine) != _content(theirs) and (
            not theirs.ok or _content(mine) == _content(await client.send(scene.a, message))
        ):
            what = f"{message.method} {message.params.get('uri', '')}".strip()
            raise Failed(f"{what} is public, yet the owner gets {mine.said} and the stranger {theirs.said}.")
    scene.saw(f"Of {plural(len(requests), 'cacheable result')}, {public} are public, and none of those is personal.")


def _content(exchange: Exchange) -> Json:
    return {name: value for name, value in exchange.result.items() if name not in ("_meta", "ttlMs", "nextCursor")}


@checks.add(
    "marker-in-logs",
    "A mirrored parameter's value stays out of the logs",
    "Leave Mcp-Param-* headers and tool arguments out of the log format, in the server and in every proxy.",
)
async def marker_in_logs(scene: Scene) -> None:
    journey = Journey(scene)
    named = [Path(fill(name, scene.deployment.env)) for name in journey.workflow.logs]
    logs = {str(path): path for path in named}
    logs |= {f"the output of {each.name}": each.log for each in scene.replicas if isinstance(each, Launched)}
    if not logs:
        raise NotRun("The workflow names no log file.", "List them in `logs`, or use --start.")
    try:
        starts = {name: path.stat().st_size for name, path in logs.items()}
        headers = await _send_marker(journey)
        await asyncio.sleep(min(_FLUSH, scene.deployment.wait))
        for name, path in logs.items():
            if _holds(path, starts[name], journey.values["marker"].encode()):
                raise Failed(f"The value sent in {headers} appears in {name}.")
        silent = [name for name, path in logs.items() if path in named and path.stat().st_size == starts[name]]
    except OSError as error:
        raise NotRun(f"Cannot read {error.filename}: {error.strerror}.", "Correct `logs` in the workflow.") from None
    if silent:
        raise NotRun(f"Nothing was written to {', '.join(silent)} meanwhile.", "Name a live, unbuffered log.")
    scene.saw(f"The value sent in {headers} is not in {' or '.join(logs)}.")


async def _send_marker(journey: Journey) -> str:
    """Run the workflow on A and on B, and name the headers that carried the marker."""
    scene, workflow = journey.scene, journey.workflow
    marked = [call for call in (*workflow.calls, workflow.effect) if "marker" in call.names]
    for replica in (scene.a, scene.b) if marked else ():
        journey.values["unique"] += replica.name
        await journey.arrange(replica)
        if workflow.effect in marked:
            await journey.client.complete(journey.effect, replica, replica, journey.answer)
    sent = [header for call in marked for header in owner(scene).mirrors(journey.message(call)).items()]
    if not (carriers := sorted({name for name, value in sent if journey.values["marker"] in value})):
        raise NotRun("No call sends the marker in a header.", 'Set a parameter that has x-mcp-header to "${marker}".')
    return ", ".join(carriers)


def _holds(path: Path, start: int, marker: bytes) -> bool:
    with path.open("rb") as log:
        log.seek(start if path.stat().st_size >= start else 0)
        return any(marker in line for line in log)
