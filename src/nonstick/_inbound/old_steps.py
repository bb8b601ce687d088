"""What an old client is told when its call fails after a question that followed finished steps.

A new client would send the failed round again. An old one can only start over, which may repeat those steps. The
question's `_meta` names them, so it does not matter whether they ran here, on another replica or in an upstream.
"""

from typing import Annotated, Literal

import msgspec

from .._operations import replies
from .._protocol.errors import ERROR_KEY, INVALID_STATE, ProtocolError
from .._protocol.messages import Json


class FinishedSteps(msgspec.Struct, rename=lambda name: f"nonstick/{name}"):
    operation: Annotated[str, msgspec.Meta(min_length=1)]
    finished: Annotated[list[str], msgspec.Meta(min_length=1)]
    undone: list[str] = []
    retry: Literal["same_call", "same_key"] | None = None

    @classmethod
    def before(cls, question: Json) -> "FinishedSteps | None":
        try:
            return msgspec.convert(question["_meta"], cls)
        except msgspec.ValidationError:  # an upstream may send anything
            return None

    @property
    def details(self) -> Json:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value}

    @property
    def note(self) -> str:
        return replies.standing_work(self.details)

    def with_result(self, result: Json) -> Json:
        """A tool error that names no operation came from a middleware or a gateway, which knew nothing of the steps."""
        meta = result.get("_meta", {})
        if not result.get("isError") or "nonstick/operation" in meta:
            return result
        content = [*result.get("content", ()), {"type": "text", "text": self.note}]
        return result | {"content": content, "_meta": meta | replies.as_meta(self.details)}

    def with_error(self, error: ProtocolError) -> ProtocolError:
        if replies.tells_of_steps(error.message):  # its handler's own account is newer
            return error
        return ProtocolError(error.code, f"{error.message} {self.note}", error.data, status=error.status)

    def misleading_reason(self, error: ProtocolError) -> object:
        """The reason of a refusal that tells its reader to call again, where that would repeat the steps."""
        if self.retry is not None or type(error.data) is not dict or replies.tells_of_steps(error.message):
            return None
        reason = error.data.get(ERROR_KEY)
        return reason if reason == INVALID_STATE or error.data.get("retryable") else None
