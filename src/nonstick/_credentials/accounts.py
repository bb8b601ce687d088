"""One user's connection to one service: reading it, refreshing it and removing it.

An issuer that sees a refresh token twice may revoke all that came of it. So whoever refreshes holds the row's lease,
the others wait for the row to change, and no caller's leaving stops a refresh that has begun. An outage of the store
makes the lease lapse, so its holder then gets some time to store what it was given.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from .._auth.provider import ProviderError
from .._cluster.lease import Lease
from .._cluster.user_rows import note_user_row
from .._oauth.grant import Token
from .._protocol.errors import ProtocolError, unavailable
from .._runtime.backoff import OUTAGE_SECONDS, Backoff, retry_store
from .._runtime.runtime import Runtime
from .._store.rows import Row, Write
from .._values.digest import digest, random_id
from .._values.single_flight import SingleFlight
from . import issuers
from .issuers import Renewing
from .services import OAuthService, ThirdParty, title_of
from .vault import Vault

FINISH_SECONDS = 45  # for a user who has agreed to open the link. Hosts give up on a call after a minute
_REFRESH_SECONDS = 35  # a request may be made in three ways, with ten seconds for each
_LONGEST_GRACE = 5
_PASSING = ("temporarily_unavailable", "server_error", "slow_down")

log = logging.getLogger("nonstick")


@dataclass(frozen=True, slots=True)
class Credential:
    value: str = field(repr=False)
    id: str  # of the connection. A refresh keeps it, and connecting again does not


def connections_topic(issuer: str, subject: str) -> str:
    """It is published when a user connects a service, replaces a connection or removes one."""
    return f"connections {digest(issuer, subject)}"


class StoredConnection(msgspec.Struct, frozen=True):
    id: str
    service: str  # its `identity`
    token: Token
    since: float
    scopes: frozenset[str] = frozenset()  # as they were configured
    renewing: Renewing | None = None
    refused: bool = False  # the third party no longer takes it
    refreshing: bool = False  # a replica has begun a refresh, and may have a new token that it could not store yet

    @property
    def usable(self) -> bool:
        return not self.refused and (bool(self.token.refresh) or not self.token.expired())

    @property
    def credential(self) -> Credential:
        return Credential(self.token.value, self.id)


class Account:
    def __init__(self, runtime: Runtime, issuer: str, subject: str, service: ThirdParty) -> None:
        self.service = service
        self._runtime = runtime
        self._subject = subject
        self._key = runtime.key("connection", issuer, subject, service.name)
        self._topic = connections_topic(issuer, subject)

    async def read(self) -> StoredConnection | None:
        return (await self._read())[1]

    async def save(self, token: Token, renewing: Renewing | None = None) -> None:
        connection = StoredConnection(random_id(), self.service.identity, token, time.time(), self._scopes, renewing)
        await note_user_row(self._runtime, self._subject, self._key, self._topic)
        await (await Vault.of(self._runtime)).put(self._key, connection)
        self._runtime.publish_soon(self._topic)

    async def remove(self) -> bool:
        """Forget the connection, whatever the third party says. True if that has revoked it too."""
        vault = await Vault.of(self._runtime)
        while (row := await self._runtime.store.get(self._key)) is not None:
            if await self._runtime.store.write(Write(self._key, row.version, None)):
                self._runtime.publish_soon(self._topic)
                return await self._revoke(vault.open(self._key, row, StoredConnection))
        return False

    async def token(self) -> Credential | None:
        """None if the user has to connect."""
        connection = await self.read()
        if connection is None or not connection.usable:
            return None
        token = connection.token
        if not (token.due() and token.refresh):
            return connection.credential
        try:
            return await self.replacement(token.value)
        except ProtocolError:
            if token.expired():
                raise
            return connection.credential

    async def awaited_token(self, deadline: float) -> Credential | None:
        """Wait for the user to connect, until a time of the monotonic clock."""
        while (token := await self.token()) is None:
            if time.monotonic() >= deadline or self._runtime.draining.is_set():
                break
            await asyncio.sleep(0.25)
        return token

    async def replacement(self, stale: str) -> Credential | None:
        """A token in place of one that is due or was refused. None if the user has to connect again."""
        flights = self._runtime.local(Account, SingleFlight[Credential | None])
        return await flights.join(digest(self._key, stale), partial(self._replacement, stale))

    async def reject(self, token: str) -> None:
        """Note that the third party does not take this token, unless there is a newer one by now."""
        vault = await Vault.of(self._runtime)
        while True:
            row, connection = await self._read()
            if row is None or connection is None or connection.token.value != token or row.lease > 0:
                return
            if await vault.replace(self._key, row, replace(connection, refused=True)):
                return

    @property
    def _scopes(self) -> frozenset[str]:
        return self.service.scopes if isinstance(self.service, OAuthService) else frozenset()

    async def _read(self) -> tuple[Row | None, StoredConnection | None]:
        vault, row = await Vault.of(self._runtime), await self._runtime.store.get(self._key)
        connection = vault.open(self._key, row, StoredConnection)
        if connection is None or connection.service != self.service.identity:
            return row, None
        if not self._scopes <= connection.scopes:
            return row, replace(connection, refused=True)
        return row, connection

    async def _replacement(self, stale: str) -> Credential | None:
        backoff = Backoff(self._runtime.limits.lease + _REFRESH_SECONDS)
        first: Token | None = None
        grace, held_until = min(self._runtime.limits.lease, _LONGEST_GRACE), time.monotonic()
        while True:
            row, connection = await self._read()
            if row is None or connection is None or not connection.usable:
                return None
            if connection.token.expired() or (first is None and connection.token.value == stale):
                first = connection.token
            if connection.token != first:  # an issuer may give the same access token again, with a later expiry
                return connection.credential
            if not connection.token.refresh:
                await self.reject(stale)
                return None
            if row.lease > 0:
                held_until = time.monotonic()
            elif not connection.refreshing or time.monotonic() > held_until + grace:
                refresh = self._refresh(row, replace(connection, refreshing=False))
                outcome = await asyncio.shield(self._runtime.spawn(refresh))
                if isinstance(outcome, ProviderError):
                    raise self._unavailable()
                # After an outage of the store, the new token may have expired in its turn.
                if outcome is not None and outcome.usable and not outcome.token.expired():
                    return outcome.credential
            if not await backoff.pause():
                raise self._unavailable()

    async def _refresh(self, row: Row, connection: StoredConnection) -> StoredConnection | ProviderError | None:
        """None if somebody else has written the row."""
        vault, lease = await Vault.of(self._runtime), Lease(self._runtime, self._key, row.version)
        try:
            begun = vault.seal(self._key, replace(connection, refreshing=True))
            if not await lease.write(begun, None, vault.tag, hold=True):
                return None
            outcome = await self._ask_issuer(connection)
            kept = connection if isinstance(outcome, ProviderError) else outcome
            write = partial(lease.write, vault.seal(self._key, kept), None, vault.tag, hold=False)
            if await retry_store(write, OUTAGE_SECONDS):  # the old refresh token is spent, so the new must be kept
                return outcome
        finally:
            lease.drop()
        if await self._runtime.store.get(self._key) is None:  # its user removed it meanwhile
            await self._revoke(kept)
        return None

    async def _ask_issuer(self, connection: StoredConnection) -> StoredConnection | ProviderError:
        assert isinstance(self.service, OAuthService) and connection.renewing is not None
        try:
            return replace(connection, token=await issuers.refresh(self.service, connection.renewing, connection.token))
        except ProviderError as error:
            if _grant_is_gone(error, connection.renewing):
                return replace(connection, refused=True)
            log.error("A user's token for the service %r could not be refreshed: %s", self.service.name, error)
            return error

    async def _revoke(self, connection: StoredConnection | None) -> bool:
        if connection is None or connection.renewing is None or connection.service != self.service.identity:
            return False
        assert isinstance(self.service, OAuthService)
        return await issuers.revoke(self.service, connection.renewing, connection.token)

    def _unavailable(self) -> ProtocolError:
        message = f"The user's access to {title_of(self.service)} cannot be renewed right now. Try again shortly."
        return unavailable("provider_unavailable", message)


def _grant_is_gone(error: ProviderError, renewing: Renewing) -> bool:
    """Only the issuer's own word counts. A wrong client secret is for the operator to mend, and signs nobody out."""
    if issuers.refuses_client(error):
        return renewing.registered is not None and error.code is not None
    return error.final and error.code is not None and error.code not in _PASSING
