"""Checks of what the server lists. They call no tool."""

import re

from ..._outbound.link import member
from ..._protocol.envelope import encode
from ..._protocol.headers import find_mirrors
from ..._protocol.messages import Json
from ..._protocol.methods import LISTS
from ..clients.eras import newest_client, old_client, owner_client
from ..clients.exchange import CheckExchange
from ..clients.inventory import DISCOVER, items, list_methods, pages, resource_reads
from ..context import CheckContext, Failed, NotRun
from ..deployment.replicas import Replica
from ..reports.results import plural
from .group import CheckGroup

_TOKENS = 10_000
_LOG_ELSEWHERE = "Log to stderr or OpenTelemetry instead of to the client."
_SENSITIVE = re.compile(
    r"\b(pass(word|wd|phrase|code)|secret|credentials?|authorization|bearer|jwt|cookie|ssn|e ?mail|phone|iban|cv[vc]"
    r"|otp|(api|access|private) ?key|card ?number|(?<!page )(?<!next )(?<!continuation )token)\b"
)

checks = CheckGroup("Lists")


@checks.add(
    "same-lists",
    "Lists are the same, in the same order, on every replica",
    "Build lists from the same code and settings everywhere, sort them, and keep no cursor in memory.",
    era=None,
    cross_replica=True,
)
async def same_lists(ctx: CheckContext) -> None:
    sizes = []
    for method in list_methods(ctx):
        first = await _list(ctx, method, [ctx.a])
        routes = [[other] for other in ctx.others]
        if len(first) > 1 and "new" in ctx.deployment.eras:
            routes.append(ctx.replicas)
        for route in routes:
            await _compare(ctx, method, first, route)
        if first[-1].ok:
            sizes.append(f"{LISTS[method]} ({len(items(method, first))})")
    if not sizes:
        raise NotRun("The server lists nothing.")
    ctx.add_evidence(f"Compared on every replica: {', '.join(sizes)}.")


async def _list(ctx: CheckContext, method: str, route: list[Replica]) -> list[CheckExchange]:
    return await pages(await newest_client(ctx, route[0]), method, route)


async def _compare(ctx: CheckContext, method: str, first: list[CheckExchange], route: list[Replica]) -> None:
    """Compare A's list, `first`, with the one whose pages come from the replicas of `route` in turn."""
    where = " and ".join(replica.name for replica in route)
    listed = await _list(ctx, method, route)
    if listed[-1].ok != first[-1].ok:
        refusal = first[-1] if listed[-1].ok else listed[-1]
        raise Failed(f"{method} on {ctx.a.name}, then on {where}: {refusal.replica.name} gave {refusal.quoted}.")
    ours, theirs = items(method, first), items(method, listed)
    if ours == theirs:
        return None
    if _by_name(ours) != _by_name(items(method, await _list(ctx, method, [ctx.a]))):
        return ctx.warn(f"{method} changes between two requests to {ctx.a.name}.", "Check it while it is idle.")
    raise Failed(f"{method} differs between {ctx.a.name} and {where}: {_difference(ours, theirs)}.")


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
async def cache_hints(ctx: CheckContext) -> None:
    client = owner_client(ctx)
    replies = {}
    for method in [DISCOVER.method, *list_methods(ctx)]:
        replies[method] = [page for each in ctx.replicas for page in await pages(client, method, [each])]
    for read_request in await resource_reads(ctx, client, 1):
        replies[read_request.method] = [await client.send(each, read_request) for each in ctx.replicas]
    hints = {}
    for method, exchanges in replies.items():
        if successes := [each for each in exchanges if each.ok]:
            hints[method] = _check_hints(method, successes)
    if not hints:
        raise NotRun("The server gave no cacheable result.")
    ctx.add_evidence(f"Both are there in {', '.join(hints)}.")
    ctx.evidence += hints.values()


def _check_hints(method: str, replies: list[CheckExchange]) -> str:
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
async def sensitive_headers(ctx: CheckContext) -> None:
    count = 0
    for tool in ctx.deployment.tools:
        try:
            mirrors = find_mirrors(member(tool, "inputSchema"))
        except ValueError as error:
            raise Failed(f"Clients must drop {tool.get('name')}: {error}.", "Correct its x-mcp-header.") from None
        count += len(mirrors)
        for header, path in mirrors:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", f"{' '.join(path)} {header}").lower()
            if _SENSITIVE.search(words) or _declared_secret(member(tool, "inputSchema"), path):
                ctx.warn(f"{tool.get('name')} mirrors {'.'.join(path)} into {header}.")
    ctx.add_evidence(f"{plural(count, 'mirrored parameter')} in {plural(len(ctx.deployment.tools), 'tool')}.")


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
async def deprecated(ctx: CheckContext) -> None:
    if "logging" in ctx.deployment.capabilities:
        ctx.warn("The server declares the logging capability, which is deprecated.", _LOG_ELSEWHERE)
    for url in (ctx.a.url, ctx.a.url.with_path("/sse", keep_query=True)):
        stream = old_client(ctx).stream(ctx.a, url=url)
        if await _first_event_is_endpoint(ctx, stream):
            ctx.warn(f"{url.path} speaks HTTP+SSE, which is deprecated and needs affinity.")
    if not ctx.warnings:
        ctx.add_evidence("It has neither the logging capability nor the HTTP+SSE transport.")


async def _first_event_is_endpoint(ctx: CheckContext, stream: CheckExchange) -> bool:
    await ctx.wait_until(lambda: stream.status or stream.ended)
    await stream.wait(0.5)
    await stream.close()
    return stream.status == 200 and "endpoint" in stream.event_names


@checks.add(
    "tool-list-size",
    "The tool list leaves room in the model's context",
    'Shorten descriptions, split the server, or offer tool search: "expose": "search" in `nonstick gateway`.',
    era=None,
)
async def tool_list_size(ctx: CheckContext) -> None:
    tools = ctx.deployment.tools
    size = len(encode(tools))
    tokens = size // 4
    text = f"{plural(len(tools), 'tool')} in {size:,} bytes: about {tokens:,} tokens, against a budget of {_TOKENS:,}."
    if tokens > _TOKENS:
        ctx.warn(text)
    else:
        ctx.add_evidence(text)
