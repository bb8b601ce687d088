"""Checks of what the server lists. They call no tool."""

import re

from ..._outbound.link import member
from ..._protocol.envelope import encode
from ..._protocol.headers import find_mirrors
from ..._protocol.messages import Json
from ..._protocol.methods import LISTS
from ..clients.eras import newest, old_owner, owner
from ..clients.exchange import CheckExchange
from ..clients.inventory import DISCOVER, items, offered, pages, readings
from ..deployment.replicas import Replica
from ..reports.results import plural
from ..scene import Failed, Group, NotRun, Scene

_TOKENS = 10_000
_LOG_ELSEWHERE = "Log to stderr or OpenTelemetry instead of to the client."
_SENSITIVE = re.compile(
    r"\b(pass(word|wd|phrase|code)|secret|credentials?|authorization|bearer|jwt|cookie|ssn|e ?mail|phone|iban|cv[vc]"
    r"|otp|(api|access|private) ?key|card ?number|(?<!page )(?<!next )(?<!continuation )token)\b"
)

checks = Group("Lists")


@checks.add(
    "same-lists",
    "Lists are the same, in the same order, on every replica",
    "Build lists from the same code and settings everywhere, sort them, and keep no cursor in memory.",
    era=None,
    across=True,
)
async def same_lists(scene: Scene) -> None:
    sizes = []
    for method in offered(scene):
        first = await _list(scene, method, [scene.a])
        routes = [[other] for other in scene.others]
        if len(first) > 1 and "new" in scene.deployment.eras:
            routes.append(scene.replicas)
        for route in routes:
            await _compare(scene, method, first, route)
        if first[-1].ok:
            sizes.append(f"{LISTS[method]} ({len(items(method, first))})")
    if not sizes:
        raise NotRun("The server lists nothing.")
    scene.saw(f"Compared on every replica: {', '.join(sizes)}.")


async def _list(scene: Scene, method: str, route: list[Replica]) -> list[CheckExchange]:
    return await pages(await newest(scene, route[0]), method, route)


async def _compare(scene: Scene, method: str, first: list[CheckExchange], route: list[Replica]) -> None:
    where, listed = " and ".join(replica.name for replica in route), await _list(scene, method, route)
    if listed[-1].ok != first[-1].ok:
        refusal = first[-1] if listed[-1].ok else listed[-1]
        raise Failed(f"{method} on {scene.a.name}, then on {where}: {refusal.replica.name} gave {refusal.said}.")
    ours, theirs = items(method, first), items(method, listed)
    if ours == theirs:
        return None
    if _by_name(ours) != _by_name(items(method, await _list(scene, method, [scene.a]))):
        return scene.warn(f"{method} changes between two requests to {scene.a.name}.", "Check it while it is idle.")
    raise Failed(f"{method} differs between {scene.a.name} and {where}: {_difference(ours, theirs)}.")


def _by_name(listed: list[Json]) -> dict[str, Json]:
    return {str(item.get("uri") or item.get("name")): item for item in listed}


def _difference(ours: list[Json], theirs: list[Json]) -> str:
    left, right = _by_name(ours), _by_name(theirs)
    if odd := sorted(left.keys() ^ right.keys()):
        return f"only one has {', '.join(odd[:5])}"
    if changed := [name for name in left if left[name] != right[name]]:
        return f"the definition of {', '.join(changed[:5])}"
    return "the same entries come in another order"


@checks.add(
    "cache-hints",
    "Cacheable results carry ttlMs and cacheScope",
    'Give discover, every list and every read a whole ttlMs of 0 or more, and one cacheScope: "public" or "private".',
)
async def cache_hints(scene: Scene) -> None:
    client, replies = owner(scene), {}
    for method in [DISCOVER.method, *offered(scene)]:
        replies[method] = [page for each in scene.replicas for page in await pages(client, method, [each])]
    for reading in await readings(scene, client, 1):
        replies[reading.method] = [await client.send(each, reading) for each in scene.replicas]
    hints = {method: _hints(method, good) for method, each in replies.items() if (good := [r for r in each if r.ok])}
    if not hints:
        raise NotRun("The server gave no cacheable result.")
    scene.saw(f"Both are there in {', '.join(hints)}.")
    scene.evidence += hints.values()


def _hints(method: str, replies: list[CheckExchange]) -> str:
    for reply in replies:
        ttl, scope = reply.result.get("ttlMs"), reply.result.get("cacheScope")
        whole = isinstance(ttl, int | float) and not isinstance(ttl, bool) and ttl >= 0 and ttl % 1 == 0
        if not whole or scope not in ("public", "private"):
            raise Failed(f"{method} on {reply.replica.name} has ttlMs {ttl!r} and cacheScope {scope!r}.")
        if scope != replies[0].result["cacheScope"]:
            raise Failed(f"{method} is public in one reply and private in another.")
    return f"{method}: {scope}, {ttl} ms."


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
            if _SENSITIVE.search(words) or _declared_secret(member(tool, "inputSchema"), path):
                scene.warn(f"{tool.get('name')} mirrors {'.'.join(path)} into {header}.")
    scene.saw(f"{plural(count, 'mirrored parameter')} in {plural(len(scene.deployment.tools), 'tool')}.")


def _declared_secret(schema: Json, path: tuple[str, ...]) -> bool:
    for name in path:
        schema = member(member(schema, "properties"), name)
    return schema.get("format") == "password" or schema.get("writeOnly") is True


@checks.add(
    "deprecated",
    "No deprecated feature is on offer",
    "Serve only Streamable HTTP, once your clients speak it.",
    era=None,
)
async def deprecated(scene: Scene) -> None:
    if "logging" in scene.deployment.capabilities:
        scene.warn("The server declares the logging capability, which is deprecated.", _LOG_ELSEWHERE)
    for url in (scene.a.url, scene.a.url.with_path("/sse", keep_query=True)):
        stream = old_owner(scene).stream(scene.a, url=url)
        if await _first_event_is_endpoint(scene, stream):
            scene.warn(f"{url.path} speaks HTTP+SSE, which is deprecated and needs affinity.")
    if not scene.warnings:
        scene.saw("It has neither the logging capability nor the HTTP+SSE transport.")


async def _first_event_is_endpoint(scene: Scene, stream: CheckExchange) -> bool:
    await scene.until(lambda: stream.status or stream.ended)
    await stream.pause(0.5)
    await stream.close()
    return stream.status == 200 and "endpoint" in stream.event_names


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
