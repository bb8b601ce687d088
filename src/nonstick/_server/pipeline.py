"""What surrounds every call of a service: observation, middleware, and the form of results and errors."""

import logging
from collections.abc import Sequence

from .._protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, ProtocolError, ToolError
from .._protocol.messages import SERVER_INFO_KEY, Handler, Json, Middleware, Prebuilt, Request
from .._state.state import State
from .._store.base import StoreError
from .telemetry import observers
from .tools import failure

log = logging.getLogger("nonstick")


def stamp(result: Json, info: Json) -> Json:
    meta = {SERVER_INFO_KEY: info}
    return {"resultType": "complete", **result, "_meta": result["_meta"] | meta if "_meta" in result else meta}


def pipeline(state: State, info: Json, middleware: Sequence[Middleware], core: Handler) -> Handler:
    """The first middleware is the outermost. The handler that this gives raises nothing but `ProtocolError`."""

    async def thawed(request: Request) -> Json:
        result = await core(request)
        return result.thaw() if type(result) is Prebuilt else result

    inner = _chain(middleware, thawed) if middleware else core

    async def call(request: Request) -> Json:
        try:
            result = await inner(request)
            return result if type(result) is Prebuilt else stamp(result, info)
        except ProtocolError:
            raise
        except StoreError as error:
            raise state.outage(error) from None
        except Exception as error:
            if request.method == "tools/call":
                return stamp(failure(request, error), info)
            if isinstance(error, ToolError):
                raise ProtocolError(INVALID_PARAMS, str(error)) from None
            log.exception("A request failed.")
            raise ProtocolError(INTERNAL_ERROR, "Internal error. The server's log has the details.") from None

    return _chain(observers(), call)


def _chain(middleware: Sequence[Middleware], handler: Handler) -> Handler:
    if not middleware:
        return handler
    first, rest = middleware[0], _chain(middleware[1:], handler)
    return lambda request: first(request, rest)
