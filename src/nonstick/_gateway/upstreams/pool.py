"""Reaching one upstream: its credentials, its replicas, and which connection a request belongs on."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..._auth.resource import bearer_token
from ..._oauth.credentials import AuthError
from ..._oauth.exchange import ExchangeRefused, TokenExchange
from ..._oauth.unattended import ClientCredentials
from ..._outbound.errors import ConnectError, RemoteError, TransportError
from ..._outbound.http import Endpoint
from ..._outbound.link import Target
from ..._outbound.stdio import Command
from ..._protocol.errors import FORBIDDEN, ProtocolError
from ..._protocol.messages import ANONYMOUS, REVISION, Json, Request
from ..._protocol.mirroring import mirrored
from ..._runtime.runtime import Runtime
from ..._values.digest import digest
from ..config import schema
from ..config.loading import blaming
from ..config.schema import words
from ..routed import Routed
from . import verbatim
from .bridge import Bridge, ParkedCalls
from .relay import Job, Refused, Relay
from .sessions import Sessions

MARK = "nonstick-upstream"

_CHECK_EVERY = 5

log = logging.getLogger("nonstick")


class Targets:
    """Where an upstream is. Making this checks the config, and opens nothing."""

    def __init__(self, name: str, spec: schema.UpstreamConfig, key: str) -> None:
        self.exchange: TokenExchange | None = None
        machine = None
        with blaming(f"{key}.credentials"):
            if (given := spec.credentials) and given.grant == "client_credentials":
                machine = ClientCredentials(
                    given.client_id, given.client_secret, issuer=given.issuer, scopes=given.scopes
                )
            elif given:
                self.exchange = TokenExchange(
                    given.issuer,
                    given.client_id,
                    given.client_secret,
                    resource="" if given.audience else words(spec.url)[0],
                    audience=given.audience,
                    scopes=given.scopes,
                )
        self.groups: dict[str | None, list[Callable[[], Target]]] = {}
        # Sent with each request, so that a gateway knows one that it has sent to itself.
        self.mark = digest(name, spec.url)
        if spec.command:
            self.groups[None] = [partial(Command, spec.command, env=spec.env, cwd=spec.cwd, name=name)]
            return
        for group, urls in [(None, spec.url), *(spec.route.urls.items() if spec.route else ())]:
            with blaming(f"{key}.url" if group is None else f"{key}.route.urls.{group}"):
                make = partial(Endpoint, auth=machine, headers={**spec.headers, MARK: self.mark}, name=name)
                self.groups[group] = [partial(make, url.strip()) for url in words(urls) or [""]]
                for target in self.groups[group]:
                    target()


@dataclass(slots=True)
class UpstreamReplica:
    target: Callable[[], Target]
    bridge: Bridge
    up: bool | None = None  # None until it has been tried


class ReplicaPool:
    def __init__(
        self, name: str, spec: schema.UpstreamConfig, targets: Targets, runtime: Runtime, relay: Relay, alone: bool
    ):
        self._name = name
        self._spec = spec
        self._exchange = targets.exchange
        self._parking = ParkedCalls(name, runtime, relay)
        self.sessions = Sessions(name, spec, relay, self._parking, alone)
        self.groups = {
            group: [UpstreamReplica(target, Bridge(target(), spec, self._parking)) for target in each]
            for group, each in targets.groups.items()
        }
        self._turns = {group: itertools.count() for group in self.groups}
        # A child was written for one user, whichever revision it speaks.
        self._owned = spec.shared is False or (bool(spec.command) and not spec.shared)
        self.revision: str | None = None  # that a URL last spoke
        for replica in itertools.chain(*self.groups.values()) if spec.url else ():
            runtime.spawn(self._watch(replica), daemon=True)

    @property
    def personal(self) -> bool:
        """Whether the upstream can tell callers apart, and so may show each something else."""
        return self._owned or self._exchange is not None or not (self._spec.shared or self.revision == REVISION)

    @property
    def takes_verbatim(self) -> bool:
        return self.revision == REVISION and not self._owned

    async def __call__(self, request: Routed) -> Json:
        if "requestState" in request.params and (resumed := await self._parking.resume(request)) is not None:
            return resumed
        headers = await self._credentials(request) if self._exchange else {}
        replicas = self.groups[request.group]
        if len(replicas) > 1:
            first = next(self._turns[request.group]) % len(replicas)
            replicas = sorted(replicas[first:] + replicas[:first], key=lambda replica: replica.up is False)
        # Once an attempt may have taken effect, no later refusal can say that nothing was done.
        doubt: RemoteError | TransportError | None = None
        for replica in replicas:
            try:
                result = await self._send(replica, request, headers)
                if not replica.up:
                    self._mark(replica, None)
                return result
            except Refused as error:
                if self._exchange:
                    self._exchange.forget(_token(request))
                raise doubt or error from None
            except (RemoteError, TransportError) as error:
                if isinstance(error, TransportError):
                    self._mark(replica, error)
                elif not error.retryable:
                    raise (doubt if doubt and not only_reads(request) else error) from None
                if error.sent if isinstance(error, TransportError) else error._in_doubt:
                    doubt = error
                if replica is replicas[-1] or (doubt and not harmless(request)) or not _resendable(request):
                    raise doubt or error from None
        raise AssertionError("a group has at least one replica")

    async def serve(self, job: Job, request: Request) -> Json:
        """What another gateway replica relayed to this one."""
        if job.call:
            return await self._parking.answer(job.call, request)
        return await self.sessions.serve(job.session, request, job.headers)

    async def close(self) -> None:
        replicas = itertools.chain(*self.groups.values())
        await asyncio.gather(self.sessions.close(), *(replica.bridge.connection.close() for replica in replicas))

    async def _send(self, replica: UpstreamReplica, request: Routed, headers: dict[str, str]) -> Json:
        new = False
        if self._spec.url:
            session = await replica.bridge.open(headers)
            self.revision, new = session.revision, session.revision == REVISION
            if request.verbatim:
                return await verbatim.forward(session, request, headers)
            if new and request.tool and request.tool.mirrors:
                headers = headers | mirrored(request.method, request.params, request.tool.mirrors)
        if self._owned or not (new or self._spec.shared):
            return await self.sessions.call(request, headers, replica.target)
        return await replica.bridge(request, headers)

    async def _credentials(self, request: Request) -> dict[str, str]:
        assert self._exchange is not None
        try:
            return {"Authorization": f"Bearer {await self._exchange.token(_token(request))}"}
        except ExchangeRefused:
            raise ProtocolError(FORBIDDEN, f"The issuer gives you no token for {self._name}.") from None
        except AuthError as error:
            raise ConnectError(self._name, str(error)) from None

    async def _watch(self, replica: UpstreamReplica) -> None:
        while True:
            try:
                async with asyncio.timeout(_CHECK_EVERY):
                    self.revision = (await replica.bridge.open({})).revision
                    method = "server/discover" if self.revision == REVISION else "ping"
                    await replica.bridge(Request(method, {}, 0, {}, {}, REVISION, ANONYMOUS), {})
                self._mark(replica, None)
            except ProtocolError as error:
                self._mark(replica, error if error.status == 503 else None)
            except (TransportError, TimeoutError) as error:
                # With token exchange, the gateway has no credentials of its own.
                self._mark(replica, None if self._exchange and isinstance(error, Refused) else error)
            await asyncio.sleep(_CHECK_EVERY if replica.up else 1)

    def _mark(self, replica: UpstreamReplica, failure: Exception | None) -> None:
        if failure is not None and replica.up is not False:
            log.warning("An upstream is down. %s", str(failure) or f"{self._name}: it did not answer in time.")
        elif failure is None and replica.up is False:
            log.info("The upstream %s is up again.", self._name)
        replica.up = failure is None


def only_reads(request: Routed) -> bool:
    if request.tool:
        return request.tool.read_only
    return request.method.endswith(("/list", "/get", "/read", "/complete", "/discover"))


def harmless(request: Routed) -> bool:
    """Whether a request that may have arrived can be sent again."""
    return request.tool.repeatable if request.tool else only_reads(request)


def _resendable(request: Routed) -> bool:
    call = request.verbatim
    return call is None or not call.spent


def _token(request: Request) -> str:
    return bearer_token(request._headers.get(b"authorization") if request._headers else None)
