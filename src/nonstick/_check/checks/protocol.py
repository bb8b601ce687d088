"""Checks of the envelope and of both eras. They call no tool."""

from ..._outbound.link import member
from ..._protocol.errors import HEADER_MISMATCH, UNSUPPORTED_VERSION
from ..._protocol.messages import OLD_REVISIONS, REVISION, VERSION_KEY
from ..clients.eras import Message, connected_old_client, old_client, owner_client
from ..clients.exchange import CheckExchange
from ..clients.inventory import DISCOVER, supported_method
from ..context import CheckContext, Failed
from .group import CheckGroup

COMPARE_HEADERS = (
    f"Compare each Mcp-* header with the body; answer HTTP 400 and error {HEADER_MISMATCH}. Proxies act on headers."
)

_UNKNOWN = "1999-01-01"

checks = CheckGroup("Protocol")


def versions(discovered: CheckExchange) -> list[str]:
    listed = discovered.result.get("supportedVersions")
    return [str(version) for version in listed] if isinstance(listed, list) else []


@checks.add(
    "discover",
    "Every replica answers server/discover alike",
    f"Serve revision {REVISION} from one build on every replica.",
    era=None,
)
async def discover(ctx: CheckContext) -> None:
    found = []
    for replica in ctx.replicas:
        exchange = await owner_client(ctx).send(replica, DISCOVER)
        if REVISION not in versions(exchange) or not isinstance(exchange.result.get("capabilities"), dict):
            raise Failed(f"{replica.name} does not offer {REVISION} and its capabilities: {exchange.quoted}.")
        found.append((sorted(versions(exchange)), exchange.result["capabilities"]))
        if found[-1] != found[0]:
            raise Failed(f"{replica.name} offers other versions or capabilities than {ctx.a.name}.")
    ctx.add_evidence(f"It offers {', '.join(versions(exchange))}, with: {', '.join(found[0][1]) or 'no capabilities'}.")


@checks.add(
    "unsupported-version",
    "An unknown revision is refused with the ones to use",
    f"Answer HTTP 400 and error {UNSUPPORTED_VERSION}, with the revisions that you serve in data.supported.",
)
async def unsupported_version(ctx: CheckContext) -> None:
    message = Message(supported_method(ctx), {"_meta": {VERSION_KEY: _UNKNOWN}}, {"MCP-Protocol-Version": _UNKNOWN})
    for replica in ctx.replicas:
        refusal = await owner_client(ctx).send(replica, message, f"revision {_UNKNOWN}")
        supported = member(refusal.error, "data").get("supported")
        if (refusal.status, refusal.error.get("code")) != (400, UNSUPPORTED_VERSION):
            raise Failed(f"Asked for revision {_UNKNOWN}, {replica.name} answered {refusal.quoted}.")
        if not isinstance(supported, list) or REVISION not in supported:
            raise Failed(f"The refusal from {replica.name} does not list {REVISION} in data.supported.")
    ctx.add_evidence(f"Revision {_UNKNOWN} gets HTTP 400, error {UNSUPPORTED_VERSION} and the supported revisions.")


@checks.add(
    "revisions",
    "Old and new clients end up on a revision that they speak",
    "Answer initialize with the revision that was asked for, or another that has initialize, on every replica.",
    era=None,
)
async def revisions(ctx: CheckContext) -> None:
    for asked in OLD_REVISIONS[:3]:
        got = set()
        for replica in ctx.replicas:
            opened = await old_client(ctx).initialize(replica, asked)
            got.add(str(opened.result.get("protocolVersion")) if opened.ok else "")
        if len(got) > 1:
            raise Failed(f"A {asked} client gets {' or '.join(sorted(v or 'refused' for v in got))}, by replica.")
        if not (revision := got.pop()):
            ctx.warn(f"A {asked} client is refused: {opened.quoted}.", "Serve initialize too, if you have old clients.")
        elif revision not in OLD_REVISIONS:
            raise Failed(f"A {asked} client is told to speak {revision}, which no client with initialize can.")
        elif revision > asked:
            ctx.warn(f"A {asked} client is told to speak {revision}, and may hang up.")
        else:
            ctx.add_evidence(f"A {asked} client speaks {revision}.")
    if "new" not in ctx.deployment.eras:
        raise Failed("A new client has to fall back to initialize.", f"Upgrade to an SDK that serves {REVISION}.")
    ctx.evidence.insert(0, f"A new client speaks {REVISION}.")


@checks.add(
    "old-session",
    "An old client initializes on one replica and goes on at another",
    "Keep no session in memory: use your SDK's stateless mode, or put `nonstick gateway` in front.",
    era="old",
    cross_replica=True,
)
async def old_session(ctx: CheckContext) -> None:
    for other in ctx.others:
        client = await connected_old_client(ctx, ctx.a, other)
        method = "tools/list" if "tools" in ctx.deployment.capabilities else "ping"
        if not (served := await client.send(other, Message(method, {}))).ok:
            raise Failed(f"After initialize on {ctx.a.name}, {other.name} answered {method} with {served.quoted}.")
        ctx.add_evidence(f"{other.name} served a client that had initialized on {ctx.a.name}.")


@checks.add(
    "header-mismatch",
    "Headers that disagree with the body are rejected",
    COMPARE_HEADERS,
)
async def header_mismatch(ctx: CheckContext) -> None:
    method = supported_method(ctx)
    capabilities = ctx.deployment.capabilities
    mismatches = {
        "a false Mcp-Method": Message(method, {}, {"Mcp-Method": "resources/templates/list"}),
        "no Mcp-Method": Message(method, {}, {"Mcp-Method": None}),
        "a false MCP-Protocol-Version": Message(method, {"_meta": {VERSION_KEY: OLD_REVISIONS[0]}}),
    }
    if "resources" in capabilities:
        mismatches["a false Mcp-Name"] = Message(
            "resources/read", {"uri": "check://none"}, {"Mcp-Name": "check://other"}
        )
    elif "prompts" in capabilities:
        mismatches["a false Mcp-Name"] = Message("prompts/get", {"name": "check-none"}, {"Mcp-Name": "check-other"})
    for replica in ctx.replicas:
        for mismatch, message in mismatches.items():
            answer = await owner_client(ctx).send(replica, message, mismatch)
            # That no such name exists is an error too, but not the one that is wanted.
            if "Mcp-Name" in message.headers and answer.error.get("code") not in (HEADER_MISMATCH, None):
                raise Failed(f"With {mismatch}, {replica.name} answered {answer.quoted}.")
            expect_mismatch_rejected(ctx, answer, mismatch)
    ctx.add_evidence(f"Rejected: {', '.join(mismatches)}. The headers of a tool call are left to call-headers.")


def expect_mismatch_rejected(ctx: CheckContext, answer: CheckExchange, mismatch: str) -> None:
    """Fail unless a request with mismatched headers got HTTP 400, and warn if the error code is wrong.

    UNSUPPORTED_VERSION will do too: a server of one revision may refuse the body's before it looks at the header.
    """
    if answer.status != 400:
        raise Failed(f"With {mismatch}, {answer.replica.name} answered {answer.quoted}, without HTTP 400.")
    if answer.error.get("code") not in (HEADER_MISMATCH, UNSUPPORTED_VERSION) and answer.replica is ctx.a:
        ctx.warn(f"With {mismatch}, the refusal lacks the code {HEADER_MISMATCH}: {answer.quoted}.")
