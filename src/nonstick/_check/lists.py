"""Checks of what the server lists. They call no tool."""

import itertools
import re
from collections.abc import Sequence

from .._protocol.envelope import encode
from .._protocol.headers import find_mirrors
from .._protocol.messages import Json
from .._upstream.catalogue import objects
from .._upstream.link import member
from .clients import Message, NewClient, OldClient, old_owner, owner
from .exchange import Exchange
from .protocol import DISCOVER
from .replicas import Replica
from .results import plural
from .scene import Failed, Group, NotRun, Scene

_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_PAGES = 1000
_TOKENS = 10_000
_SENSITIVE = re.compile(
    r"\b(pass(word|wd|phrase|code)|secret|credentials?|authorization|bearer|jwt|cookie|ssn|e ?mail|phone|iban|cv[vc]"
    r"|otp|(api|access|private) ?key|card ?number|(?<!page )(?<!next )(?<!continuation )token)\b"
)

checks = Group("Lists")


def offered(scene: Scene) -> list[str]:
    return [method for method in _LISTS if method.partition("/")[0] in scene.deployment.capabilities]


async def pages(client: NewClient | OldClient, method: str, replicas: Sequence[Replica]) -> list[Exchange]:
    """Each page comes from the next replica in turn. The last exchange may be a refusal."""
    found: list[Exchange] = []
    cursors: list[str] = []
    for replica in itertools.islice(itertools.cycle(replicas), _PAGES):
        found.append(await client.send(replica, Message(method, {"cursor": cursors[-1]} if cursors else {})))
        cursor = found[-1].result.get("nextCursor")
        if not isinstance(cursor, str) or cursor in cursors:
            break
        cursors.append(cursor)
    return found


def items(method: str, listed: list[Exchange]) -> list[Json]:
    return [item for page in listed for item in objects(page.result, _LISTS[method])]


@checks.add(
    "same-lists",
    "Lists are the same, in the same order, on every replica",
    "Build lists from the same code and settings everywhere, sort them, and keep no cursor in memory.",
    across=True,
)
async def same_lists(scene: Scene) -> None:
    client, sizes = owner(scene), []
    for method in offered(scene):
        first = await pages(client, method, [scene.a])
        routes = [[other] for other in scene.others] + ([scene.replicas] if len(first) > 1 else [])
        for route in routes:
            where, listed = " and ".join(replica.name for replica in route), await pages(client, method, route)
            if listed[-1].ok != first[-1].ok:
                refusal = first[-1] if listed[-1].ok else listed[-1]
                raise Failed(
                    f"{method} on {scene.a.name}, then on {where}: {refusal.replica.name} gave {refusal.said}."
                )
            if difference := _difference(items(method, first), items(method, listed)):
                raise Failed(f"{method} differs between {scene.a.name} and {where}: {difference}.")
        if first[-1].ok:
            sizes.append(f"{_LISTS[method]} ({len(items(method, first))})")
    if not sizes:
        raise NotRun("The server lists nothing.")
    scene.saw(f"Identical on every replica: {', '.join(sizes)}.")


def _difference(ours: list[Json], theirs: list[Json]) -> str:
    if ours == theirs:
        return ""
    left, right = ({str(item.get("uri") or item.get("name")): item for item in each} for each in (ours, theirs))
    if odd := sorted(left.keys() ^ right.keys()):
        return f"only one has {', '.join(odd[:5])}"
    if changed := [name for name in left if left[name] != right[name]]:
        return f"the definition of {', '.join(changed[:5])}"
    return "the same entries come in another order"


@checks.add(
    "cache-hints",
    "Cacheable results carry ttlMs and cacheScope",
    'Give discover and every list a whole ttlMs of 0 or more, and one cacheScope: "public" or "private".',
)
async def cache_hints(scene: Scene) -> None:
    for method in [DISCOVER.method, *offered(scene)]:
        listed = [page for each in scene.replicas for page in await pages(owner(scene), method, [each]) if page.ok]
        for page in listed:
            ttl, scope = page.result.get("ttlMs"), page.result.get("cacheScope")
            if type(ttl) not in (int, float) or ttl < 0 or ttl % 1 or scope not in ("public", "private"):  # type: ignore[operator]
                raise Failed(f"{method} on {page.replica.name} has ttlMs {ttl!r} and cacheScope {scope!r}.")
            if scope != listed[0].result["cacheScope"]:
                raise Failed(f"{method} is public in one reply and private in another.")
        if listed:
            scene.saw(f"{method}: {scope}, {ttl} ms.")
    if not scene.evidence:
        raise NotRun("The server gave no cacheable result.")


@checks.add(
    "sensitive-headers",
    "No parameter that looks sensitive is mirrored into a header",
    "Remove x-mcp-header from it: every proxy on the way can read and log a header.",
    era=None,
)
async def sensitive_headers(scene: Scene) -> None:
    count = 0
    for tool in scene.deployment.tools:
        try:
            mirrors = find_mirrors(member(tool, "inputSchema"))
        except ValueError as error:
            raise Failed(f"Clients must drop {tool.get('name')}: {error}.", "Correct its x-mcp-header.") from None
        count += len(mirrors)
        for header, path in mirrors:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", f"{' '.join(path)} {header}").lower()
            if _SENSITIVE.search(words):
                scene.warn(f"{tool.get('name')} mirrors {'.'.join(path)} into {header}.")
    scene.saw(f"{plural(count, 'mirrored parameter')} in {plural(len(scene.deployment.tools), 'tool')}.")


@checks.add(
    "deprecated",
    "No deprecated feature is on offer",
    "Log to stderr or OpenTelemetry instead of to the client, and serve Streamable HTTP instead of HTTP+SSE.",
    era=None,
)
async def deprecated(scene: Scene) -> None:
    if "logging" in scene.deployment.capabilities:
        scene.warn("The server declares the logging capability, which is deprecated.")
    stream = old_owner(scene).stream(scene.a)
    await stream.pause(0.5)
    if "endpoint" in stream.event_names:
        scene.warn("The endpoint also speaks HTTP+SSE, which is deprecated and needs affinity.")
    scene.saw("Looked for the logging capability and the HTTP+SSE transport.")


@checks.add(
    "tool-list-size",
    "The tool list leaves room in the model's context",
    'Shorten descriptions, split the server, or offer tool search: "expose": "search" in `nonstick gateway`.',
    era=None,
)
async def tool_list_size(scene: Scene) -> None:
    tools = scene.deployment.tools
    size = len(encode(tools))
    (scene.warn if size // 4 > _TOKENS else scene.saw)(
        f"{plural(len(tools), 'tool')} in {size:,} bytes: about {size // 4:,} tokens, against a budget of {_TOKENS:,}."
    )
