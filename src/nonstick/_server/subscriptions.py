"""`subscriptions/listen`. The stream ends whenever an event may have been missed, so that the client fetches again."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from .._inbound.service import check_followable
from .._protocol.envelope import mapping
from .._protocol.errors import INVALID_PARAMS, ProtocolError
from .._protocol.messages import SUBSCRIPTION_KEY, Handler, Json, Request
from .._protocol.methods import ACKNOWLEDGED, UPDATED
from .._protocol.request_extensions import ResumeAfter
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .context import resource_topic

_MOST = 1000


def list_topic(kind: str) -> str:
    return f"list {kind}"


async def listen(runtime: Runtime, request: Request, call: Handler, changing: Collection[str]) -> Json:
    """`call` is the whole server: a caller may follow a resource only if reading it succeeds."""
    from .._operations import tasks
    from .._operations.layout import task_topic

    wanted = mapping(request.params, "notifications")
    lists = [kind for kind in changing if wanted.get(f"{kind}ListChanged") is True]
    uris, ids = await _permitted(runtime, request, call, wanted)
    agreed: Json = {f"{kind}ListChanged": True for kind in lists}
    agreed |= {name: values for name, values in (("resourceSubscriptions", uris), ("taskIds", ids)) if values}
    notices: dict[str, tuple[str, Json]] = {
        **{list_topic(kind): (f"notifications/{kind}/list_changed", {}) for kind in lists},
        **{resource_topic(uri): (UPDATED, {"uri": uri}) for uri in uris},
        **{task_topic(id): ("notifications/tasks", {"taskId": id}) for id in ids},
    }
    mark = {"_meta": {SUBSCRIPTION_KEY: request.id}}

    async def tell(method: str, params: Json) -> None:
        if "taskId" in params:
            if (found := await tasks.find(runtime, params["taskId"])) is None:
                return
            params = await tasks.detailed(runtime, found, request.caller)
        await request.notify(method, params | mark)

    if not notices:
        await tell(ACKNOWLEDGED, {"notifications": agreed})
        return mark
    expires = request.caller.expires_at
    resumed = request.extensions.get(ResumeAfter)
    with (
        await runtime.notifications.subscribe(notices, resumed.position if resumed else None) as feed,
        suppress(TimeoutError, StoreError),
    ):
        async with asyncio.timeout(expires and expires - time.time()):
            await tell(ACKNOWLEDGED, {"notifications": agreed})
            for id in ids:  # it may have moved on since the client last looked
                await tell(*notices[task_topic(id)])
            while event := await feed.next():
                await tell(*notices[event.topic])
    return mark


async def _permitted(runtime: Runtime, request: Request, call: Handler, wanted: Json) -> tuple[list[str], list[str]]:
    """The resources and tasks that the caller may follow. If that is none of those asked for, the reason why."""
    from .._operations import tasks

    uris, ids, refusals = [], [], []
    for uri in strings(wanted, "resourceSubscriptions"):
        try:
            await check_followable(call, request, uri)
            uris.append(uri)
        except ProtocolError as error:
            refusals.append(error)
    for id in strings(wanted, "taskIds"):
        try:
            ids.append((await tasks.owned(runtime, request, id)).task.id)
        except ProtocolError as error:
            refusals.append(error)
    for refusal in refusals:
        if refusal.code != INVALID_PARAMS or not (uris or ids):
            raise refusal
    return uris, ids


def strings(wanted: Json, name: str) -> list[str]:
    values = wanted.get(name) or []
    if type(values) is not list or len(values) > _MOST or not all(type(value) is str for value in values):
        raise ProtocolError(INVALID_PARAMS, f'"{name}" must be a list of at most {_MOST} strings.')
    return list(dict.fromkeys(values))
