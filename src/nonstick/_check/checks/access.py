"""Checks of who may reach the server. They call no tool, and contact no host but the replicas."""

import secrets

from yarl import URL

from ..._auth.resource import WELL_KNOWN
from ..._oauth.challenge import bearer_challenge
from ..._outbound.http_client import challenges_in
from ..._protocol.messages import Json
from ..clients.eras import Headers, Message, old_client, owner_client
from ..clients.exchange import CheckExchange
from ..clients.inventory import supported_method
from ..context import CheckContext, Failed, NotRun
from ..deployment.replicas import Replica
from .group import CheckGroup

AUTH_CHECK = "auth-challenge"

_FOREIGN = "https://nonstick-check.invalid"
_NO_METADATA = "If users should sign in, name an OAuth issuer. If not, set `oauth = false` under [identities]."

checks = CheckGroup("Access")


async def _probe(ctx: CheckContext, replica: Replica, headers: Headers, remark: str) -> CheckExchange:
    """Send a read-only request with these headers, in an era that the server speaks."""
    if ctx.deployment.eras == {"old"}:
        ctx.note(remark)
        return await old_client(ctx).initialize(replica, headers=headers)
    return await owner_client(ctx).send(replica, Message(supported_method(ctx), {}, headers), remark)


@checks.add(
    "origin",
    "A request from a foreign web page is refused",
    "Answer HTTP 403 when Origin is present and not on your list. Otherwise any page can reach it by DNS rebinding.",
    era=None,
)
async def origin(ctx: CheckContext) -> None:
    for replica in ctx.replicas:
        answer = await _probe(ctx, replica, {"Origin": _FOREIGN}, "foreign Origin")
        if 200 <= answer.status < 300:
            raise Failed(f"{replica.name} served a request with Origin: {_FOREIGN}.")
        if answer.status != 403:
            raise NotRun(f"{replica.name} answered {answer.quoted}, which may have another cause than the Origin.")
    ctx.add_evidence(f"Origin: {_FOREIGN} gets HTTP 403.")


@checks.add(
    AUTH_CHECK,
    "A missing or false token gets a challenge that a client can act on",
    'Answer HTTP 401 with WWW-Authenticate: Bearer resource_metadata="URL", and serve RFC 9728 metadata there.',
    era=None,
)
async def auth_challenge(ctx: CheckContext) -> None:
    without_token = [await _probe(ctx, replica, {"Authorization": None}, "no token") for replica in ctx.replicas]
    if not any(answer.status in (401, 403) for answer in without_token):
        raise NotRun("The server answers without a token, so there is no challenge to check.")
    documents = []
    for answer in without_token:
        await _expect_challenge(ctx, answer)
        documents.append(await _metadata(ctx, answer))
    ctx.add_evidence("A missing token and a made-up one each get HTTP 401.")
    _compare_metadata(ctx, documents)


async def _expect_challenge(ctx: CheckContext, answer: CheckExchange) -> None:
    """The answer to a request without a token must be a Bearer challenge, and a made-up token must get 401 too."""
    name = answer.replica.name
    challenge = challenges_in(answer.headers)
    if challenge and "bearer" not in challenge.lower():
        raise NotRun(f"{name} asks for another kind of credential than a bearer token: {challenge}.")
    if answer.status != 401 or not challenge:
        raise Failed(f"Without a token, {name} gives no 401 with a Bearer challenge: {answer.quoted}.")
    false = await _probe(ctx, answer.replica, {"Authorization": f"Bearer {secrets.token_hex(16)}"}, "false token")
    if false.status != 401:
        raise Failed(f"A made-up token gets {false.quoted} from {name}.", "Verify every token, and answer 401.")


def _compare_metadata(ctx: CheckContext, documents: list[Json]) -> None:
    if len({str(document.get("authorization_servers")) for document in documents}) > 1:
        raise Failed("The replicas name different authorization servers.")
    if not documents[0]:
        if not ctx.deployment.workflow or ctx.workflow.identities.oauth:
            ctx.warn("No OAuth metadata is published, so clients must be handed a token.", _NO_METADATA)
    elif len({document["resource"] for document in documents}) > 1 and not ctx.deployment.launch:
        ctx.warn("Each replica names itself as the resource.", "Give all replicas the one public URL.")
    else:
        ctx.add_evidence(f"The metadata names the issuer {documents[0]['authorization_servers'][0]}.")


async def _metadata(ctx: CheckContext, refusal: CheckExchange) -> Json:
    """Fetch the OAuth resource metadata, or {} if none is published.

    The challenge names the public host, so only its path is used: the replica must serve that too.
    """
    replica = refusal.replica
    named = bearer_challenge(challenges_in(refusal.headers)).get("resource_metadata")
    try:
        paths = [URL(named).path] if named else [WELL_KNOWN + replica.url.path.rstrip("/"), WELL_KNOWN]
    except ValueError:
        raise Failed(f"The challenge of {replica.name} has {named!r} for a metadata URL.") from None
    headers = {"Accept": "application/json", "Content-Type": None, "Authorization": None}
    for path in paths:
        got = await CheckExchange(
            ctx, replica, f"GET {path}", None, headers, verb="GET", url=replica.url.with_path(path)
        )
        if got.status == 200 and (document := got.document):
            issuers = document.get("authorization_servers")
            if not (isinstance(document.get("resource"), str) and isinstance(issuers, list) and issuers):
                raise Failed(f"The metadata of {replica.name} lacks `resource` or `authorization_servers`.")
            return document
    if named and (URL(named).host, URL(named).port) != (replica.url.host, replica.url.port):
        raise NotRun(f"The metadata is at {named}, an address that the checker does not contact.")
    if named:
        raise Failed(f"The challenge points to {named}, where {replica.name} answers {got.quoted}.")
    return {}
