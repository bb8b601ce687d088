"""`confirm` and `approve`: who must agree to a call. Their answers come first in the operation that `once` runs."""

import asyncio

import msgspec

from ..._operations.machine import Status
from ..._operations.record import APPROVAL, Answer
from ..._operations.round import Round
from ..._protocol.envelope import encode
from ..._protocol.errors import ToolError, quoted
from ..._protocol.messages import declares
from ..._server.questions import confirmation
from ..._store.rows import ABSENT, Write
from ..routed import UpstreamTool, identity, warn
from .showing import shown

_BY_ITSELF = "If you approve, it runs once, by itself."
_WITH_REPEAT = (
    "If you approve, it runs once, when its caller next repeats it: this server needs the caller's own credentials, "
    "which are never stored."
)
_NOT_ANOTHER_WAY = "Do not try to get it done another way."
_HOW_TO_ASK = 'Use a host that can, or have the gateway\'s operator set "confirmByLink": true, over HTTP.'


class Consent:
    """Making one checks that the call can be shown, before anything is stored."""

    def __init__(self, round: Round, upstream: str, tool: UpstreamTool) -> None:
        self._round = round
        self._tool = tool
        self._call = shown(upstream, tool.name, round.options.arguments or {}, round.runtime.limits.shown_bytes)
        can_be_asked = declares(round.request.capabilities, "elicitation", "form") or round.link_prefix is not None
        if tool.confirm and not can_be_asked:
            warn(f'A call under the "confirm" of {upstream} was refused: its host cannot ask its user. {_HOW_TO_ASK}')
            raise ToolError(
                f"Nothing was done: {quoted(tool.name)} needs the user's confirmation, and this host cannot show a "
                f"question. {_HOW_TO_ASK} {_NOT_ANOTHER_WAY}"
            )

    async def obtain(self) -> None:
        """The caller's yes, and then an approval for each scope. A No ends the attempt, so a later call asks again."""
        round, scopes = self._round, self._tool.approve
        self._stop_if_rejected()  # even if the config now asks for another approval, or for none
        if self._tool.confirm and not await round.ask(confirmation(f"Run {self._call}")):
            raise ToolError(f"The user said No, so nothing was done. {_NOT_ANOTHER_WAY}")
        if scopes and not self._decisions():
            await round.guard(self._take_a_place())
        for scope in scopes:
            if not await round.waits.approval(self._request_for(scope), scope, round.runtime.limits.approval_ttl):
                self._stop_if_rejected()
                raise AssertionError("an approval that was not given is recorded as rejected")

    def _request_for(self, scope: str) -> str:
        then = _BY_ITSELF if self._round.options.keeps_call else _WITH_REPEAT
        if others := [each for each in self._tool.approve if each != scope]:
            then = f"It also needs an approval under {' and '.join(others)}. {then}"
        return f"Run {self._call}\n\n{then}"

    def _decisions(self) -> list[Answer]:
        record = self._round.held
        answers = record.answers.values()
        return [each for each in answers if each.given.question == APPROVAL and each.arguments == record.arguments]

    def _stop_if_rejected(self) -> None:
        for decision in self._decisions():
            if decision.timed_out:
                raise ToolError("Nobody approved this call in time, so nothing was done. Calling again would ask anew.")
            if decision.given.verdict == "no":
                raise ToolError(f"An approver has rejected this call, so nothing was done. {_NOT_ANOTHER_WAY}")

    async def _take_a_place(self) -> None:
        """A row lists the operations for which a caller has asked. It is cleared of ended ones when it is full."""
        runtime, own = self._round.runtime, self._round.operation.id
        key, limit = runtime.key("approvals", identity(self._round.request.caller)), runtime.limits.approvals
        while True:
            row = await runtime.store.get(key)
            listed = msgspec.json.decode(row.value, type=list[str]) if row else []
            others = [id for id in listed if id != own]
            if len(others) >= limit:
                found = await asyncio.gather(*map(runtime.store.operation, others))
                others = [each.id for each in found if each and each.status in (Status.RUNNING, Status.WAITING)]
            if len(others) >= limit and own not in listed:
                raise ToolError(
                    f"Nothing was done, and nobody was asked: {limit} of your calls are waiting for approval already. "
                    "Call again when some have been decided. The limit is set by limits.approvals."
                )
            ttl = max(runtime.limits.approval_ttl * (len(self._tool.approve) + 1), (row and row.ttl) or 0)
            if await runtime.store.write(Write(key, row.version if row else ABSENT, encode([*others, own]), ttl)):
                return
