"""Finding out what is there, before any check runs."""

from .._protocol.messages import REVISION, SERVER_INFO_KEY, Json
from .._upstream.link import member
from .clients import Message, NewClient, OldClient, old_owner, owner
from .lists import items, pages
from .protocol import DISCOVER, versions
from .replicas import Replica
from .results import CheckError
from .scene import Deployment, Era, Finding, Scene


async def survey(deployment: Deployment) -> None:
    scene = Scene(deployment)
    async with scene.cleanup:
        spoken = [await _eras(scene, replica) for replica in reversed(deployment.replicas)]
        if deployment.locked:
            return
        deployment.eras = set.intersection(*spoken)
        client: NewClient | OldClient = owner(scene)
        if "new" not in spoken[-1]:
            try:
                await (client := old_owner(scene)).connect(scene.a, scene.a)
            except Finding as finding:
                raise CheckError(str(finding)) from None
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
