"""Giving a handler its caller's token for a third party, or sending the caller to connect it."""

import logging
import time

from .._credentials import accounts
from .._credentials.accounts import Credential
from .._credentials.connections import Connections
from .._credentials.missing import NOT_CONNECTED, THEN_REPEAT, Invitation
from .._credentials.services import ThirdParty
from .._operations import endings, performing
from .._operations.answers import InputRequest
from .._operations.errors import NeedsUserError
from .._operations.round import Round
from .._protocol.errors import ProtocolError
from .._protocol.headers import NAMED_BY
from .._protocol.messages import Json, declares
from .._store.base import StoreError

_URL_MODE = ("elicitation", "url")

log = logging.getLogger("nonstick")


class Tokens:
    """To the handler, a missing token is like an open question: it is stopped there, and replayed later."""

    def __init__(self, round: Round, services: dict[str, ThirdParty]) -> None:
        self._round = round
        self._connections = Connections(services)
        self._answers: dict[str, str | None] = {}  # by service, so that branches which need one ask for it once

    async def get(self, name: str, refused: str | None) -> str:
        round = self._round
        if round.in_step:
            credential = await self._in_step(name, refused)
        else:
            credential = await self._in_handler(name, refused)
        round.masks.add(name, credential.value)
        return credential.value

    async def _in_handler(self, name: str, refused: str | None) -> Credential:
        """With `refused`, the author says that the third party has done nothing."""
        round = self._round
        may_replay = refused is not None or not round.may_have_acted
        try:
            with round.activity.excused():
                if may_replay:
                    return await self._asking(name, refused)
                return await self._required(name, refused)
        except (NeedsUserError, ProtocolError) as error:  # the second, while the issuer is down
            if not may_replay:
                await round.halter.halt(self._in_doubt(name, error.message))
            round.withdraw_body, round.missed_token = True, name
            await round.halter.halt(endings.Crashed(error))
        except StoreError as error:
            round.withdraw_body |= may_replay
            await round.halter.halt(endings.Outage(error))

    def _in_doubt(self, name: str, cause: str) -> endings.Doubted:
        log.error(
            "The tool %r had awaited or called something before it missed a token for %r, so it is in doubt. "
            "Get tokens first, put its effects in steps, or mark it read_only.",
            self._round.options.name,
            name,
        )
        return endings.Doubted(f"It ended with: {cause}", hopeful=False)

    async def _asking(self, name: str, refused: str | None) -> Credential:
        round = self._round
        if (credential := await self._stored(name, refused)) is not None:
            return credential
        invitation = await self._invitation(name)
        answer = await self._answer(invitation)
        if answer == "accept":
            account = self._connections.account(round.runtime, round.request.caller, name)
            credential = await account.awaited_token(time.monotonic() + accounts.FINISH_SECONDS)
        if credential is None:
            raise _not_connected(invitation, answer)
        return credential

    async def _in_step(self, name: str, refused: str | None) -> Credential:
        """A step cannot ask. If it fails here before it has awaited or called anything else, it has not begun."""
        run = performing.current.get()
        assert run is not None
        try:
            with run.activity.excused():
                return await self._required(name, refused)
        except StoreError as error:
            run.no_token = self._round.runtime.outage(error)
        except (NeedsUserError, ProtocolError) as error:
            run.no_token = error
        raise run.no_token

    async def _required(self, name: str, refused: str | None) -> Credential:
        if (credential := await self._stored(name, refused)) is None:
            raise _not_connected(await self._invitation(name), None)
        return credential

    async def _stored(self, name: str, refused: str | None) -> Credential | None:
        account = self._connections.account(self._round.runtime, self._round.request.caller, name)
        if refused is None:
            return await account.token()
        return await account.replacement(refused)

    async def _invitation(self, name: str) -> Invitation:
        request = self._round.request
        return await self._connections.invitation(self._round.runtime, request.caller, request._headers, name)

    async def _answer(self, invitation: Invitation) -> str | None:
        """The action that the user took when asked to open the link. None if their host cannot ask that."""
        round, request = self._round, self._round.request
        if not (invitation.link and request.method in NAMED_BY and declares(request.capabilities, *_URL_MODE)):
            return None
        if invitation.name not in self._answers:
            question = InputRequest("elicitation/create", invitation.question, [_URL_MODE], _action, invitation.key)
            found = round.answers.find(question)
            self._answers[invitation.name] = found[0] if found else None
            round.answers.used.pop(invitation.key, None)  # no step rests on it, and a replay need not come to it
        if self._answers[invitation.name] is None:
            round.withdraw_body, round.missed_token = True, invitation.name
            await round.halter.halt(endings.NeedsInput())
        return self._answers[invitation.name]


def _action(response: Json) -> str:
    return str(response.get("action"))


def _not_connected(invitation: Invitation, answer: str | None) -> NeedsUserError:
    return NeedsUserError(NOT_CONNECTED, invitation.text(answer), note=THEN_REPEAT, **invitation.details)
