"""A server's `/metrics`, and the counting of its requests."""

import asyncio
import time
from collections.abc import Callable

from .._inbound.http import HTTPApp
from .._protocol.errors import ProtocolError
from .._protocol.messages import Handler, Json, Request
from .._protocol.methods import ASKING, LISTS
from .._protocol.request_extensions import SpanTags
from .._runtime.metrics import Family
from .._runtime.runtime import Runtime
from .exposition import CONTENT_TYPE, as_text
from .monitor import Monitor
from .pages import ScrapedPages

_LISTEN = "subscriptions/listen"
_TASKS = ("tasks/get", "tasks/update", "tasks/cancel")
_METHODS = {*ASKING, *LISTS, *_TASKS, _LISTEN, "server/discover", "completion/complete"}
_OUTCOME_BY_STATUS = {400: "invalid", 403: "forbidden", 404: "invalid", 429: "rate_limited"}

_REQUESTS = Family("nonstick_requests_total", "counter", "Requests that have ended.", ("method", "tool", "outcome"))
_SECONDS = Family("nonstick_request_seconds", "histogram", "How long requests took.", ("method", "tool"))


def method_label(method: str) -> str:
    return method if method in _METHODS else "other"


def counted(runtime: Runtime, call: Handler, state_reason: Callable[[], str | None]) -> Handler:
    """Start a server's monitor, and give `call` with each of its requests counted."""
    Monitor(runtime, (_REQUESTS, _SECONDS), state_reason).start()
    metrics = runtime.metrics

    async def count(request: Request) -> Json:
        outcome, began = "error", time.perf_counter()
        tags = request.extensions[SpanTags]
        try:
            result = await call(request)
            outcome = "tool_error" if result.get("isError") else "ok"
            return result
        except ProtocolError as error:
            outcome = _OUTCOME_BY_STATUS.get(error.status, "error")
            raise
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            method = method_label(request.method)
            tool = tags.get("gen_ai.tool.name", "")  # it is set once the tool has been found
            metrics.add(_REQUESTS, (method, tool, outcome))
            if method != _LISTEN:
                metrics.observe(_SECONDS, (method, tool), time.perf_counter() - began)

    return count


def with_metrics_page(http: HTTPApp) -> ScrapedPages:
    return ScrapedPages(http, http, {"/metrics": _page}, lambda path: any(each.path == path for each in http.routes))


async def _page(runtime: Runtime) -> tuple[bytes, bytes]:
    monitor = Monitor.of(runtime)
    return CONTENT_TYPE, as_text(await monitor.of_store() | monitor.of_workers())
