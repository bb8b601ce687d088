"""Discovers the deployment's name, eras, capabilities and tools, before any check runs."""

from ..._outbound.link import member
from ..._protocol.messages import REVISION, SERVER_INFO_KEY, Json
from ..checks.protocol import versions
from ..clients.eras import Message, connected_old_client, old_client, owner_client
from ..clients.inventory import DISCOVER, items, pages
from ..context import CheckContext, Deployment, Era, Finding
from ..reports.results import CheckError
from .replicas import Replica


async def discover_deployment(deployment: Deployment) -> None:
    """Fill in what the replicas say of themselves. Raises CheckError if one is unreachable or is not MCP."""
    ctx = CheckContext(deployment)
    try:
        async with ctx.cleanup:
            await _discover(ctx)
    except Finding as finding:
        raise CheckError(f"{finding} {finding.fix}".strip()) from None


async def _discover(ctx: CheckContext) -> None:
    deployment = ctx.deployment
    # A comes last, so that its description is the one that stays.
    spoken = {replica.name: await _eras(ctx, replica) for replica in reversed(deployment.replicas)}
    if deployment.auth_failure:
        if accepting := [name for name, eras in spoken.items() if eras]:
            refusing = next(name for name, eras in spoken.items() if not eras)
            deployment.auth_failure = (
                f"{refusing} refuses what {accepting[-1]} accepts. Every replica must know every token."
            )
        return
    deployment.eras = set.intersection(*spoken.values())
    client = owner_client(ctx) if "new" in spoken[ctx.a.name] else await connected_old_client(ctx, ctx.a, ctx.a)
    listed = await pages(client, "tools/list", [ctx.a])
    if listed[-1].status in (401, 403):
        deployment.auth_failure = _auth_failure(deployment, listed[-1].quoted)
    elif "tools" in deployment.capabilities and not listed[-1].ok:
        raise CheckError(f"{ctx.a.address} offers tools, but tools/list gave {listed[-1].quoted}.")
    deployment.tools = items("tools/list", listed)


async def _eras(ctx: CheckContext, replica: Replica) -> set[Era]:
    """The eras that one replica speaks. Empty if it refuses our credentials."""
    deployment = ctx.deployment
    eras: set[Era] = set()
    discovered = await owner_client(ctx).send(replica, DISCOVER)
    if discovered.status in (401, 403):
        deployment.auth_failure = _auth_failure(deployment, discovered.quoted)
        return eras
    if not discovered.status and discovered.lost.startswith(("cannot connect", "no reply")):
        raise CheckError(f"{replica.address}: {discovered.lost}. Is the server running there?")
    if (opened := await old_client(ctx).initialize(replica)).ok:
        eras.add("old")
        _record_description(deployment, opened.result, member(opened.result, "serverInfo"))
    if REVISION in versions(discovered):
        eras.add("new")
        _record_description(deployment, discovered.result, member(member(discovered.result, "_meta"), SERVER_INFO_KEY))
    elif "resultType" in (await owner_client(ctx).send(replica, Message("tools/list", {}))).result:
        eras.add("new")
    if not eras:
        moved = discovered.headers.get("Location", "").partition("?")[0]
        advice = f"It redirects to {moved}." if moved else "Check the path; MCP is often served at /mcp."
        raise CheckError(f"{replica.address} does not speak MCP over Streamable HTTP: {discovered.quoted}. {advice}")
    return eras


def _record_description(deployment: Deployment, result: Json, info: Json) -> None:
    deployment.capabilities = member(result, "capabilities")
    deployment.name = f"{info.get('name') or ''} {info.get('version') or ''}".strip() or deployment.name


def _auth_failure(deployment: Deployment, quoted: str) -> str:
    if deployment.owner:
        return f"The server refused the request, with its token: {quoted}."
    return f"The server refused the request: {quoted}. Give a token with --token, or in the workflow's [identities]."
