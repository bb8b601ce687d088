"""Reaching one upstream: its credentials, its replicas, and which connection a request belongs on."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..._auth.resource import bearer_token
from ..._oauth.credentials import AuthError
from ..._oauth.exchange import ExchangeRefused, TokenExchange
from ..._oauth.unattended import ClientCredentials
from ..._outbound.errors import (
    ConnectError,
    ConnectionLost,
    InvalidReply,
    RemoteError,
    ReplyTooLarge,
    StatusError,
    TransportError,
)
from ..._outbound.http import Endpoint
from ..._outbound.link import Target, member
from ..._outbound.redaction import Redactor
from ..._outbound.stdio import Command
from ..._protocol.errors import FORBIDDEN, INTERNAL_ERROR, METHOD_NOT_FOUND, ProtocolError, quoted
from ..._protocol.messages import ANONYMOUS, REVISION, SERVER_INFO_KEY, Json, Needs, Request
from ..._protocol.mirroring import mirrored
from ..._values.digest import digest
from ..apps.forwarding import headers_for_app
from ..config import schema, user_secrets
from ..config.loading import blaming
from ..config.schema import words
from ..routed import DISCOVER, Routed
from ..shared import Shared
from . import verbatim
from .askers import Askers
from .bridge import Bridge, ParkedCalls
from .errors import ChildBusy, CredentialsRefused, HandshakeRefused, SessionLost
from .listing import BORROWED
from .sessions import LOST_IN_CALL, Sessions
from .user_sessions import UserSessions
from .watchdog import Watchdog

if TYPE_CHECKING:
    from ..apps.hosted import HostedApp
    from .accounts import Accounts

MARK = "nonstick-upstream"

_CHECK_EVERY = 5
_RETIRING_POLL = 0.1

log = logging.getLogger("nonstick")


class Targets:
    """Where an upstream is. Making this checks the config, and opens nothing."""

    def __init__(self, name: str, spec: schema.UpstreamConfig, key: str, app: "HostedApp | None") -> None:
        self.exchange: TokenExchange | None = None
        machine = None
        with blaming(f"{key}.credentials"):
            if (given := spec.credentials) and given.grant == "client_credentials":
                machine = ClientCredentials(
                    given.client_id,
                    given.client_secret or "",
                    issuer=given.issuer,
                    scopes=given.scopes,
                    send_resource=given.send_resource,
                )
            elif given and given.grant == "token_exchange":
                self.exchange = TokenExchange(
                    given.issuer,
                    given.client_id,
                    given.client_secret or "",
                    resource="" if given.audience else words(spec.url)[0],
                    audience=given.audience,
                    scopes=given.scopes,
                )
        self.groups: dict[str | None, list[Callable[..., Target]]] = {}
        self._spec = spec
        # Sent with each request, so that a gateway knows one that it has sent to itself.
        self.mark = digest(name, spec.url)
        if app is not None:
            self.groups[None] = [lambda: app.target]
            return
        if spec.command:
            private = spec.home == "private"
            self.groups[None] = [
                partial(Command, spec.command, env=spec.env, cwd=spec.cwd, name=name, private_home=private)
            ]
            return
        common = {header: value for header, value in spec.headers.items() if not user_secrets.names_in([value])}
        for group, urls in [(None, spec.url), *(spec.route.urls.items() if spec.route else ())]:
            with blaming(f"{key}.url" if group is None else f"{key}.route.urls.{group}"):
                make = partial(Endpoint, auth=machine, headers={**common, MARK: self.mark}, name=name)
                self.groups[group] = [partial(make, url.strip()) for url in words(urls) or [""]]
                for target in self.groups[group]:
                    self.for_user(target, dict.fromkeys(spec.user_secrets, ""), Redactor())

    def for_user(self, target: Callable[..., Target], secrets: dict[str, str], redactor: Redactor) -> Target:
        """One of the `groups`' targets, with a user's secrets in its environment or its headers."""
        if self._spec.command:
            return target(env=user_secrets.filled(self._spec.env, secrets), redactor=redactor)
        return target(headers={**user_secrets.filled(self._spec.headers, secrets), MARK: self.mark}, redactor=redactor)


@dataclass(slots=True)
class UpstreamReplica:
    id: str  # the same on every gateway replica
    target: Callable[..., Target]
    bridge: Bridge
    up: bool | None = None  # None until it has been tried
    lists_tools: bool | None = None  # whether its last answer to `tools/list` was a list


class ReplicaPool:
    """Sends a request to one of the upstream's replicas, in turn, and to the next if that is safe."""

    def __init__(
        self, name: str, spec: schema.UpstreamConfig, targets: Targets, shared: Shared, accounts: "Accounts | None"
    ) -> None:
        # The gateway's credentials must not vouch for a body that it has not compared with the headers.
        self.needs = Needs.NAME if spec.credentials else Needs.NOTHING
        self._name = name
        self._spec = spec
        self._scanner = shared.scanner
        self._exchange = targets.exchange
        self._always_per_caller = spec.always_per_caller
        # A call that the pool of an earlier config has parked is answered through this one.
        self._parked = shared.runtime.local(
            (ParkedCalls, name), partial(ParkedCalls, name, shared.runtime, shared.relay)
        )
        self.sessions = Sessions(name, spec, shared)
        self._targets = targets
        self._accounts = accounts
        self._app = shared.apps.get(name)
        self._users = accounts and UserSessions(spec, shared, accounts, self.sessions, self._parked)
        # Then the gateway has no credentials of its own, and an error may concern one caller alone.
        self._acts_as_caller = self._exchange is not None or accounts is not None or self._app is not None
        self._pinned = self._app.revision if self._app else None
        self.groups = {
            group: [UpstreamReplica(_replica_id(target()), target, self._bridge(target)) for target in each]
            for group, each in targets.groups.items()
        }
        self._askers = self._app and Askers(name, shared.runtime, shared.relay, self.groups[None][0].bridge)
        self._turns = {group: itertools.count() for group in self.groups}
        self.revision: str | None = None  # that a URL last spoke
        self.retired = False
        self._replicas = list(itertools.chain(*self.groups.values()))
        self._watchers = [shared.runtime.spawn(self._watch(each), daemon=True) for each in self._replicas if spec.url]

    @property
    def personal(self) -> bool:
        """Whether the upstream can tell callers apart, and so may show each something else."""
        return self._acts_as_caller or self._uses_sessions

    @property
    def takes_verbatim(self) -> bool:
        """Whether a client's bytes can be sent as they are: over HTTP, in the same revision, outside any session."""
        is_plain_url = not self._always_per_caller and self._accounts is None and self._app is None
        return self.revision == REVISION and is_plain_url

    @property
    def fails_checks(self) -> bool:
        """Whether it has URLs, and all of them are down."""
        return bool(self._spec.url) and all(replica.up is False for replica in self.groups[None])

    @property
    def has_silent_child(self) -> bool:
        """Whether a child on this replica is busy or has hung, so that requests for it are refused."""
        return any(watchdog.silent for watchdog in self._watchdogs())

    def _watchdogs(self) -> list[Watchdog]:
        bridges = [*(replica.bridge for replica in self._replicas), *self.sessions.held.local().values()]
        return [bridge.watchdog for bridge in bridges if bridge.watchdog is not None]

    @property
    def _uses_sessions(self) -> bool:
        if self._always_per_caller:
            return True
        return self.revision != REVISION and not self._spec.shared

    async def __call__(self, request: Routed) -> Json:
        if self.retired:  # nothing would ever close a child that it started now
            raise ConnectError(self._name, "a reload has replaced or removed it.")
        headers = headers_for_app(request._headers) if self._app else {}
        if "requestState" in request.params and (resumed := await self._parked.resume(request, headers)) is not None:
            return resumed
        if self._accounts:
            return await self._accounts.send(request, self._send_with_failover)
        if self._exchange:
            headers = await self._credentials(request)
        return await self._send_with_failover(request, headers)

    def adopt(self, spec: schema.UpstreamConfig) -> None:
        """Go on under a reloaded config, in which the upstream is reached in the same way."""
        self._spec = spec
        self.sessions.adopt(spec)
        for watchdog in self._watchdogs():
            watchdog.spec = spec
        if self._users:
            self._users.adopt(spec)

    async def retire(self) -> None:
        """Close while the gateway goes on. Each child and session ends as soon as its calls have."""
        self.retired = True
        for watcher in self._watchers:
            watcher.cancel()
        held, releases = self.sessions.held, []
        while True:
            releases += [held.release(key) for key, bridge in held.local().items() if not bridge.busy]
            if not (held or any(each.bridge.busy for each in self._replicas) or (self._users and self._users.busy)):
                break
            await asyncio.sleep(_RETIRING_POLL)
        await asyncio.gather(*releases, return_exceptions=True)  # a row that could not be deleted lapses
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(self.sessions.held.aclose(), *(replica.bridge.aclose() for replica in self._replicas))
        if self._users:
            await self._users.close()

    async def _send_with_failover(self, request: Routed, headers: dict[str, str]) -> Json:
        replicas = self._in_turn(request.group)
        if request.replica and request.method.startswith("tasks/"):
            return await self._send_about_task(replicas, request, headers)
        # Once an attempt may have taken effect, no later refusal can say that nothing was done.
        doubt: RemoteError | TransportError | None = None
        for replica in replicas:
            try:
                return await self._attempt(replica, request, headers)
            except CredentialsRefused as error:
                raise doubt or error from None
            except SessionLost:
                if doubt is not None and not only_reads(request):
                    raise ConnectionLost(self._name, f"its session ended during the call.{LOST_IN_CALL}") from None
                raise
            except ReplyTooLarge:  # another replica would only send as much again
                raise
            except (RemoteError, TransportError) as error:
                is_answer = isinstance(error, RemoteError) and not error.retryable
                if is_answer and only_reads(request):
                    raise error from None
                if is_answer:
                    raise doubt or error from None
                if _may_have_arrived(error):
                    doubt = error
                if replica is replicas[-1] or not _can_resend(request, in_doubt=doubt is not None):
                    raise doubt or error from None
        raise AssertionError("a group has at least one replica")

    async def _send_about_task(self, replicas: list[UpstreamReplica], request: Routed, headers: dict[str, str]) -> Json:
        """Ask the replica that made a task. If it is out of reach, another may know the task from a shared store."""
        maker, *others = sorted(replicas, key=lambda replica: replica.id != request.replica)
        try:
            return await self._attempt(maker, request, headers)
        except (RemoteError, TransportError) as error:
            is_answer = isinstance(error, RemoteError) and not error.retryable
            if is_answer or not _can_resend(request, in_doubt=_may_have_arrived(error)):
                raise
            for replica in others:
                # Its "no such task" says nothing of a task that only the maker knows.
                with suppress(RemoteError, TransportError):
                    return await self._attempt(replica, request, headers)
            raise

    def _in_turn(self, group: str | None) -> list[UpstreamReplica]:
        """A group's replicas in round-robin order, with those that are down last."""
        replicas = self.groups[group]
        if len(replicas) == 1:
            return replicas
        first = next(self._turns[group]) % len(replicas)
        return sorted(replicas[first:] + replicas[:first], key=lambda replica: replica.up is False)

    async def _attempt(self, replica: UpstreamReplica, request: Routed, headers: dict[str, str]) -> Json:
        """Send a request to one replica, and note what that shows of its health and of the credentials."""
        try:
            result = await self._send(replica, request, headers)
            if result.get("resultType") == "task":
                request.replica = replica.id
        except CredentialsRefused:
            if self._exchange:
                self._exchange.forget(_token(request))
            raise
        except (SessionLost, ChildBusy):
            raise
        except TransportError as error:
            if self._accounts is not None:  # the cause may be this user's credentials, or their own child
                raise
            if isinstance(error, ReplyTooLarge) and request.method != "tools/list":  # this caller asked for too much
                raise
            if self._spec.command and request.tool and isinstance(error, ConnectionLost):
                # The next call starts another. No check would undo a "down", nor would a list from the catalogue.
                log.warning("A child was lost during a call. %s", self._scanner.redact_text(str(error)))
            else:
                self._record_health(replica, error)
            raise
        except RemoteError as error:
            if request.method == "tools/list" and not self._acts_as_caller:
                self._record_list(replica, error)
            raise
        if BORROWED in result:  # no child was asked
            return result
        if request.method == "tools/list":
            self._record_list(replica, None)
        elif not replica.up and replica.lists_tools is not False:
            self._record_health(replica, None)
        return result

    async def _send(self, replica: UpstreamReplica, request: Routed, headers: dict[str, str]) -> Json:
        if self._users:
            return await self._users.call(request, headers, replica.id, partial(self._targets.for_user, replica.target))
        if self._spec.url or self._app:
            session = await replica.bridge.open(headers)
            self.revision = session.revision
            if self._app:
                self._app.info |= member(member(session.discovery, "_meta"), SERVER_INFO_KEY)
            if request.verbatim:
                return await verbatim.forward(session, request, headers)
            if session.revision == REVISION and request.tool and request.tool.mirrors:
                headers = headers | mirrored(request.method, request.params, request.tool.mirrors)
        if self._uses_sessions:
            return await self.sessions.call(request, headers, partial(self._bridge, replica.target))
        if self._askers and self.revision == REVISION:
            return await self._askers.call(request, headers)
        return await replica.bridge(request, headers)

    def _bridge(self, target: Callable[..., Target]) -> Bridge:
        return Bridge(target(), self._spec, self._parked, self._pinned)

    async def _credentials(self, request: Request) -> dict[str, str]:
        assert self._exchange is not None
        try:
            return {"Authorization": f"Bearer {await self._exchange.token(_token(request))}"}
        except ExchangeRefused:
            raise ProtocolError(FORBIDDEN, f"The issuer gives you no token for {self._name}.") from None
        except AuthError as error:
            raise ConnectError(self._name, str(error)) from None

    async def _watch(self, replica: UpstreamReplica) -> None:
        """Check a replica's health for as long as the gateway runs."""
        while True:
            try:
                async with asyncio.timeout(_CHECK_EVERY):
                    await self._check(replica)
            except (ProtocolError, TransportError, TimeoutError) as error:
                self._record_check(replica, error)
            await asyncio.sleep(_CHECK_EVERY if replica.up else 1)

    async def _check(self, replica: UpstreamReplica) -> None:
        """A replica is asked for its tools until it gives them, and from then on only whether it is there."""
        self.revision = (await replica.bridge.open({})).revision
        if not replica.lists_tools and not self._acts_as_caller:
            self._record_list(replica, await _error_for(replica, "tools/list"))
        elif self.revision == REVISION:
            self._record_check(replica, await _error_for(replica, DISCOVER))
        else:
            error = await _error_for(replica, "ping")  # not every old server knows it
            self._record_health(replica, error if error and error.status == 503 else None)

    def _record_check(self, replica: UpstreamReplica, failure: Exception | None) -> None:
        """A check carries no caller's credentials. An upstream that wants them shows by its refusal that it is up."""
        if self._acts_as_caller and _is_refusal(failure):
            failure = None
        self._record_health(replica, failure)

    def _record_list(self, replica: UpstreamReplica, error: ProtocolError | None) -> None:
        """A server without tools may not know the method. Any other error hides its tools from every caller."""
        if error is None or error.code == METHOD_NOT_FOUND:
            replica.lists_tools = True
            self._record_health(replica, None)
        else:
            replica.lists_tools = False
            cause = f"it answered tools/list with error {error.code}, {quoted(error.message)}."
            self._record_health(replica, InvalidReply(self._name, cause))

    def _record_health(self, replica: UpstreamReplica, failure: Exception | None) -> None:
        if failure is not None and replica.up is not False:
            cause = str(failure) or f"{self._name}: it did not answer in time."
            log.warning("An upstream is down. %s", self._scanner.redact_text(cause))
        elif failure is None and replica.up is False:
            log.info("The upstream %s is up again.", self._name)
        replica.up = failure is None


async def _error_for(replica: UpstreamReplica, method: str) -> ProtocolError | None:
    """The error, if any, with which a replica answers the gateway's own request."""
    try:
        await replica.bridge(Request(method, {}, 0, {}, {}, REVISION, ANONYMOUS), {})
    except ProtocolError as error:
        return error
    return None


def _is_refusal(failure: Exception | None) -> bool:
    if isinstance(failure, StatusError):
        return failure.status in (400, 403)
    if isinstance(failure, RemoteError):
        return not failure.retryable and failure.code != INTERNAL_ERROR
    return isinstance(failure, CredentialsRefused | HandshakeRefused)


def _replica_id(target: Target) -> str:
    return digest(target.text if isinstance(target, Endpoint) else target.name)


def only_reads(request: Routed) -> bool:
    if request.tool:
        return request.tool.read_only
    return request.method.endswith(("/list", "/get", "/read", "/complete", "/discover"))


def repeatable(request: Routed) -> bool:
    """Whether a request that may have arrived can be sent again."""
    return request.tool.repeatable if request.tool else only_reads(request)


def _may_have_arrived(error: RemoteError | TransportError) -> bool:
    return error.sent if isinstance(error, TransportError) else error._in_doubt


def _can_resend(request: Routed, *, in_doubt: bool) -> bool:
    if request.verbatim and request.verbatim.spent:
        return False
    return not in_doubt or repeatable(request)


def _token(request: Request) -> str:
    return bearer_token(request._headers.get(b"authorization") if request._headers else None)
