"""Finding out which revision and transport a server speaks."""

import asyncio
from contextlib import suppress

from .._protocol.errors import HEADER_MISMATCH, INVALID_PARAMS, MISSING_CAPABILITY, UNSUPPORTED_VERSION
from .._protocol.messages import OLD_REVISIONS, REVISION, ignore
from .errors import ConnectError, ConnectionLost, InvalidReply, RemoteError, StatusError, TransportError
from .link import FAILURES, Extra, Link, Target
from .old import OldSession
from .session import Owner, ServerSession

# A child that has not answered `server/discover` is still starting, or is old and ignores unknown methods.
_PING_AFTER = 2
_GIVE_UP_AFTER = 10


class Handshake:
    """Opens sessions with one server, and remembers its era from one to the next."""

    def __init__(self, target: Target, owner: Owner, limit: int, limit_setting: str, revision: str | None) -> None:
        if revision not in (None, REVISION, *OLD_REVISIONS):
            raise ValueError(f"Unknown revision {revision!r}. Use one of: {', '.join((REVISION, *OLD_REVISIONS))}.")
        self._target = target
        self._owner = owner
        self._limit = limit
        self._limit_setting = limit_setting
        self._pinned = self._known = revision
        self._link: Link

    async def open(self, headers: Extra) -> ServerSession:
        known, self._known = self._known, self._pinned
        self._link = await self._target.link(ignore, self._limit)
        self._link.limit_setting = self._limit_setting
        try:
            session = await self._negotiate(known, headers)
        except BaseException:
            await self._link.close()
            raise
        # Only a child's revision is remembered, since probing may crash it. A URL may be served by something else
        # tomorrow, and probing it costs one request.
        if not self._link.http:
            self._known = session.revision
        return session

    async def _negotiate(self, known: str | None, headers: Extra) -> ServerSession:
        if known in OLD_REVISIONS:
            return await self._initialize(known, headers)
        session = ServerSession(self._link, self._owner)
        probe = self._link.spawn(self._probe(session, headers))
        try:
            if known or self._link.http or await self._answers_probe(session, probe):
                revision = await probe
            else:
                revision = OLD_REVISIONS[0]
            if revision == REVISION:
                return session
            if self._pinned:
                raise InvalidReply(self._link.name, f"it does not speak revision {REVISION}.")
            try:
                return await self._initialize(revision, headers)
            except RemoteError:
                # The child was only slow, and has by now answered the first request.
                if session.discovery:
                    late = ServerSession(self._link, self._owner)
                    late.discovery = session.discovery
                    return late
                raise
        finally:
            probe.cancel()

    async def _answers_probe(self, session: ServerSession, probe: asyncio.Task[str]) -> bool:
        """Whether a child answers the probe. One that answers a later ping first has ignored it."""
        if not (await asyncio.wait([probe], timeout=_PING_AFTER))[0]:
            ping = self._link.spawn(_ping(session))
            await asyncio.wait([probe, ping], timeout=_GIVE_UP_AFTER - _PING_AFTER, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([probe], timeout=1)
            ping.cancel()
        return probe.done()

    async def _probe(self, session: ServerSession, headers: Extra, *, again: bool = True) -> str:
        """Send `server/discover`, and return the revision to use. `again` allows one retry."""
        try:
            discovery = await session.ask("server/discover", {}, headers)
        except RemoteError as error:
            if error.retryable or error.code in (HEADER_MISMATCH, MISSING_CAPABILITY):
                raise
            if error.code != UNSUPPORTED_VERSION or type(error.data) is not dict:
                return OLD_REVISIONS[0]
            revision = self._choose(error.data.get("supported"))
            if revision != REVISION:
                return revision
            # Replicas may differ during a deployment.
            if again:
                return await self._probe(session, headers, again=False)
            raise
        except TransportError as error:
            if self._link.http and error.transient:
                # Some old servers crash on an unknown method. One such failure could be any server's bad luck.
                if not _looks_like_a_crash(error):
                    raise
                if again:
                    return await self._probe(session, headers, again=False)
            return OLD_REVISIONS[0]
        if "supportedVersions" not in discovery:
            return OLD_REVISIONS[0]
        revision = self._choose(discovery["supportedVersions"])
        if revision == REVISION:
            session.discovery = discovery
        return revision

    def _choose(self, supported: object) -> str:
        offered = supported if isinstance(supported, list) else []
        for revision in (REVISION, *OLD_REVISIONS):
            if revision in offered:
                return revision
        raise InvalidReply(self._link.name, f"it speaks only {str(offered)[:200]}, and this client none of those.")

    async def _initialize(self, revision: str, headers: Extra) -> ServerSession:
        try:
            return await self._start(revision, headers)
        except (ConnectError, ConnectionLost):
            # Some children crash on a method that they do not know, at once or just after their reply.
            if self._link.http or self._pinned:
                raise
            await self._replace(await self._target.link(ignore, self._limit))
        except StatusError as error:
            if error.status not in (400, 404, 405):
                raise
            try:
                await self._replace(await self._link.fallback(headers))
            except StatusError:
                raise error from None
        return await self._start(revision, headers)

    async def _start(self, revision: str, headers: Extra) -> ServerSession:
        session = OldSession(self._link, self._owner, revision)
        try:
            await session.start(headers)
        except RemoteError as error:
            if self._pinned or (older := _older_revision(revision, error)) is None:
                raise
            return await self._start(older, headers)
        return session

    async def _replace(self, link: Link) -> None:
        link.limit_setting = self._limit_setting
        former, self._link = self._link, link
        await former.close()


def _older_revision(refused: str, error: RemoteError) -> str | None:
    """What to offer a server that refuses a revision, where it should have answered with its own."""
    if error.code != INVALID_PARAMS or "version" not in error.message.lower():
        return None
    supported = error.data.get("supported") if type(error.data) is dict else None
    older = [each for each in OLD_REVISIONS if each < refused and (type(supported) is not list or each in supported)]
    return next(iter(older), None)


def _looks_like_a_crash(error: TransportError) -> bool:
    return isinstance(error, ConnectionLost) or getattr(error, "status", None) == 500


async def _ping(session: ServerSession) -> None:
    with suppress(*FAILURES):
        await session.ask("ping", {}, {})
