"""Finding out what is there, before any check runs."""

from ..._outbound.link import member
from ..._protocol.messages import REVISION, SERVER_INFO_KEY, Json
from ..checks.protocol import versions
from ..clients.eras import Message, connected, old_owner, owner
from ..clients.inventory import DISCOVER, items, pages
from ..reports.results import CheckError
from ..scene import Deployment, Era, Finding, Scene
from .replicas import Replica


async def survey(deployment: Deployment) -> None:
    scene = Scene(deployment)
    try:
        async with scene.cleanup:
            await _survey(scene)
    except Finding as finding:
        raise CheckError(f"{finding} {finding.fix}".strip()) from None


async def _survey(scene: Scene) -> None:
    deployment = scene.deployment
    # A comes last, so that its description is the one that stays.
    spoken = {replica.name: await _eras(scene, replica) for replica in reversed(deployment.replicas)}
    if deployment.locked:
        if accepting := [name for name, eras in spoken.items() if eras]:
            refusing = next(name for name, eras in spoken.items() if not eras)
            deployment.locked = f"{refusing} refuses what {accepting[-1]} accepts. Every replica must know every token."
        return
    deployment.eras = set.intersection(*spoken.values())
    client = owner(scene) if "new" in spoken[scene.a.name] else await connected(scene, scene.a, scene.a)
    listed = await pages(client, "tools/list", [scene.a])
    if listed[-1].status in (401, 403):
        deployment.locked = _locked(deployment, listed[-1].said)
    elif "tools" in deployment.capabilities and not listed[-1].ok:
        raise CheckError(f"{scene.a.address} offers tools, but tools/list gave {listed[-1].said}.")
    deployment.tools = items("tools/list", listed)


async def _eras(scene: Scene, replica: Replica) -> set[Era]:
    deployment, eras = scene.deployment, set[Era]()
    discovered = await owner(scene).send(replica, DISCOVER)
    if discovered.status in (401, 403):
        deployment.locked = _locked(deployment, discovered.said)
        return eras
    if not discovered.status and discovered.lost.startswith(("cannot connect", "no reply")):
        raise CheckError(f"{replica.address}: {discovered.lost}. Is the server running there?")
    if (opened := await old_owner(scene).initialize(replica)).ok:
        eras.add("old")
        _describe(deployment, opened.result, member(opened.result, "serverInfo"))
    if REVISION in versions(discovered):
        eras.add("new")
        _describe(deployment, discovered.result, member(member(discovered.result, "_meta"), SERVER_INFO_KEY))
    elif "resultType" in (await owner(scene).send(replica, Message("tools/list", {}))).result:
        eras.add("new")
    if not eras:
        moved = discovered.headers.get("Location", "").partition("?")[0]
        advice = f"It redirects to {moved}." if moved else "Check the path; MCP is often served at /mcp."
        raise CheckError(f"{replica.address} does not speak MCP over Streamable HTTP: {discovered.said}. {advice}")
    return eras


def _describe(deployment: Deployment, result: Json, info: Json) -> None:
    deployment.capabilities = member(result, "capabilities")
    deployment.name = f"{info.get('name') or ''} {info.get('version') or ''}".strip() or deployment.name


def _locked(deployment: Deployment, said: str) -> str:
    if deployment.owner:
        return f"The server refused the request, with its token: {said}."
    return f"The server refused the request: {said}. Give a token with --token, or in the workflow's [identities]."
