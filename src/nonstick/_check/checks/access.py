"""Checks of who may reach the server. They call no tool, and contact no host but the replicas."""

import secrets

from yarl import URL

from ..._auth.resource import WELL_KNOWN
from ..._oauth.challenge import bearer_challenge
from ..._outbound.web import challenges_in
from ..._protocol.messages import Json
from ..clients.eras import Headers, Message, old_owner, owner
from ..clients.exchange import CheckExchange
from ..clients.inventory import harmless
from ..deployment.replicas import Replica
from ..scene import Failed, Group, NotRun, Scene

AUTH = "auth-challenge"

_FOREIGN = "https://nonstick-check.invalid"
_NO_METADATA = "If users should sign in, name an OAuth issuer. If not, set `oauth = false` under [identities]."

checks = Group("Access")


async def _knock(scene: Scene, replica: Replica, headers: Headers, remark: str) -> CheckExchange:
    if scene.deployment.eras == {"old"}:
        scene.note(remark)
        return await old_owner(scene).initialize(replica, headers=headers)
    return await owner(scene).send(replica, Message(harmless(scene), {}, headers), remark)


@checks.add(
    "origin",
    "A request from a foreign web page is refused",
    "Answer HTTP 403 when Origin is present and not on your list. Otherwise any page can reach it by DNS rebinding.",
    era=None,
)
async def origin(scene: Scene) -> None:
    for replica in scene.replicas:
        answer = await _knock(scene, replica, {"Origin": _FOREIGN}, "foreign Origin")
        if 200 <= answer.status < 300:
            raise Failed(f"{replica.name} served a request with Origin: {_FOREIGN}.")
        if answer.status != 403:
            raise NotRun(f"{replica.name} answered {answer.said}, which may have another cause than the Origin.")
    scene.saw(f"Origin: {_FOREIGN} gets HTTP 403.")


@checks.add(
    AUTH,
    "A missing or false token gets a challenge that a client can act on",
    'Answer HTTP 401 with WWW-Authenticate: Bearer resource_metadata="URL", and serve RFC 9728 metadata there.',
    era=None,
)
async def auth_challenge(scene: Scene) -> None:
    bare = [await _knock(scene, replica, {"Authorization": None}, "no token") for replica in scene.replicas]
    guarded = [answer for answer in bare if answer.status in (401, 403)]
    if not guarded:
        raise NotRun("The server answers without a token, so there is no challenge to check.")
    documents = []
    for answer in bare:
        name, challenge = answer.replica.name, challenges_in(answer.headers)
        if challenge and "bearer" not in challenge.lower():
            raise NotRun(f"{name} asks for another kind of credential than a bearer token: {challenge}.")
        if answer.status != 401 or not challenge:
            raise Failed(f"Without a token, {name} gives no 401 with a Bearer challenge: {answer.said}.")
        false = await _knock(scene, answer.replica, {"Authorization": f"Bearer {secrets.token_hex(16)}"}, "false token")
        if false.status != 401:
            raise Failed(f"A made-up token gets {false.said} from {name}.", "Verify every token, and answer 401.")
        documents.append(await _metadata(scene, answer))
    scene.saw("A missing token and a made-up one each get HTTP 401.")
    if len({str(document.get("authorization_servers")) for document in documents}) > 1:
        raise Failed("The replicas name different authorization servers.")
    if not documents[0]:
        if not scene.deployment.workflow or scene.workflow.identities.oauth:
            scene.warn("No OAuth metadata is published, so clients must be handed a token.", _NO_METADATA)
    elif len({document["resource"] for document in documents}) > 1 and not scene.deployment.launch:
        scene.warn("Each replica names itself as the resource.", "Give all replicas the one public URL.")
    else:
        scene.saw(f"The metadata names the issuer {documents[0]['authorization_servers'][0]}.")


async def _metadata(scene: Scene, refusal: CheckExchange) -> Json:
    """The challenge names the public host. Its path is asked of the replica, which must serve it too."""
    replica = refusal.replica
    named = bearer_challenge(challenges_in(refusal.headers)).get("resource_metadata")
    try:
        paths = [URL(named).path] if named else [WELL_KNOWN + replica.url.path.rstrip("/"), WELL_KNOWN]
    except ValueError:
        raise Failed(f"The challenge of {replica.name} has {named!r} for a metadata URL.") from None
    headers = {"Accept": "application/json", "Content-Type": None, "Authorization": None}
    for path in paths:
        got = await CheckExchange(
            scene, replica, f"GET {path}", None, headers, verb="GET", url=replica.url.with_path(path)
        )
        if got.status == 200 and (document := got.document):
            issuers = document.get("authorization_servers")
            if not (isinstance(document.get("resource"), str) and isinstance(issuers, list) and issuers):
                raise Failed(f"The metadata of {replica.name} lacks `resource` or `authorization_servers`.")
            return document
    if named and (URL(named).host, URL(named).port) != (replica.url.host, replica.url.port):
        raise NotRun(f"The metadata is at {named}, an address that the checker does not contact.")
    if named:
        raise Failed(f"The challenge points to {named}, where {replica.name} answers {got.said}.")
    return {}
