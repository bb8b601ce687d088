"""One caller's data must reach neither a shared cache nor a log."""

import asyncio
from pathlib import Path

from ..._protocol.messages import Json
from ..._protocol.methods import LISTS
from ..clients.eras import Message, NewClient, owner
from ..clients.exchange import CheckExchange
from ..clients.inventory import DISCOVER, offered, pages, readings
from ..deployment.replicas import Launched
from ..reports.results import plural
from ..scene import Failed, Group, NotRun, Scene
from ..workflow.journey import Journey, stranger
from ..workflow.schema import fill
from .moves import CONTROL

_SAMPLED = 10
_FLUSH = 1.5
_NOT_CONTENT = ("_meta", "ttlMs", "cacheScope", "nextCursor")
_BY_EYE = "Make sure that it holds nothing personal, or mark it private."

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
    requests += await readings(scene, client, _SAMPLED)
    public = 0
    for message in requests:
        mine, theirs = await _ask(scene, client, message), await _ask(scene, other, message)
        if not any(each.result.get("cacheScope") == "public" for each in mine + theirs):
            continue
        public += 1
        if _content(mine) == _content(theirs):
            continue
        what = f"{message.method} {message.params.get('uri', '')}".strip()
        if theirs[-1].ok and _content(mine) != _content(await _ask(scene, client, message)):
            scene.warn(f"{what} is public and changes by itself, so it could not be compared.", _BY_EYE)
        else:
            raise Failed(
                f"{what} is public, yet it differs: {mine[-1].said} for the owner, {theirs[-1].said} for the stranger."
            )
    scene.saw(f"Compared {plural(len(requests), 'cacheable result')} between two users; {public} marked public.")


async def _ask(scene: Scene, client: NewClient, message: Message) -> list[CheckExchange]:
    if message.method in LISTS:
        replies = await pages(client, message.method, [scene.a])
    else:
        replies = [await client.send(scene.a, message)]
    if replies[-1].lost:
        raise NotRun(f"{message.method} got no answer: {replies[-1].said}.")
    return replies


def _content(replies: list[CheckExchange]) -> list[Json]:
    return [{name: value for name, value in each.result.items() if name not in _NOT_CONTENT} for each in replies]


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
        # A replica that logs to a file may well print nothing.
        silent = [
            name for name, path in logs.items() if path.stat().st_size == starts[name] and (path in named or not named)
        ]
    except OSError as error:
        raise NotRun(f"Cannot read {error.filename}: {error.strerror}.", "Correct `logs` in the workflow.") from None
    if silent:
        raise NotRun(
            f"Nothing was written to {', '.join(silent)} meanwhile.",
            "Turn on the access log, and name a live, unbuffered file in `logs` unless it is printed.",
        )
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
