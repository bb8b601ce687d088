"""The gateway's own metrics, and its two pages for operators. Both describe all of the replica's workers."""

from collections.abc import Awaitable, Callable, Mapping

from ..._cluster.health import common_status
from ..._inbound.exchange import Emit, Receive, Scope
from ..._inbound.http import HTTPApp
from ..._monitoring.exposition import CONTENT_TYPE, as_text
from ..._monitoring.monitor import Monitor
from ..._monitoring.pages import ScrapedPages
from ..._monitoring.requests import method_label
from ..._protocol.envelope import encode
from ..._protocol.messages import Json
from ..._runtime.metrics import CONFIG_RELOADED, INCIDENTS, WITHHELD_TOOLS, Family, Metrics
from ..._runtime.runtime import Runtime
from ..routed import LISTEN, Routed

_STATUSES = ("up", "degraded", "down", "untried")
_UNTRIED = -1  # as a worker's count of the replicas that are up


def _least_of_those_who_tried(counts: list[float]) -> float:
    return min((count for count in counts if count != _UNTRIED), default=0)


_REQUESTS = Family(
    "nonstick_gateway_requests_total",
    "counter",
    "Requests for an upstream, refused ones included.",
    ("upstream", "method", "tool", "outcome"),
)
_SECONDS = Family(
    "nonstick_gateway_request_seconds", "histogram", "How long requests for an upstream took.", ("upstream",)
)
_UP = Family(
    "nonstick_gateway_upstream_up",
    "gauge",
    "Replicas of an upstream that answered when last tried, by the worker that fared worst.",
    ("upstream",),
    _least_of_those_who_tried,
)
_DOWN = Family("nonstick_gateway_upstream_down", "gauge", "Replicas of an upstream that did not.", ("upstream",), max)
_SESSIONS = Family(
    "nonstick_gateway_upstream_sessions",
    "gauge",
    "Children and sessions of an upstream that the workers hold for callers.",
    ("upstream",),
)
_WORKERS = Family(
    "nonstick_gateway_upstream_workers",
    "gauge",
    "Workers that see an upstream in this status.",
    ("upstream", "status"),
)
_BY_UPSTREAM = (_UP, _DOWN, _SESSIONS, _WORKERS)
_INCIDENTS_AS_IN_0_1 = INCIDENTS._replace(name="nonstick_gateway_operation_incidents_total")


def count_request(metrics: Metrics, upstream: str, request: Routed, outcome: str, seconds: float) -> None:
    method = method_label(request.method)
    metrics.add(_REQUESTS, (upstream, method, request.tool.name if request.tool else "", outcome))
    if method != LISTEN:
        metrics.observe(_SECONDS, (upstream,), seconds)


def start_monitor(runtime: Runtime, health: Callable[[], Json], state_reason: Callable[[], str | None]) -> None:
    """`health` gives that of each upstream in the config that is in force, as this worker sees it."""
    families = (_REQUESTS, _SECONDS, *_BY_UPSTREAM, WITHHELD_TOOLS, CONFIG_RELOADED)
    Monitor(runtime, families, state_reason, lambda: _sample(runtime.metrics, health())).start()
    runtime.metrics.set(CONFIG_RELOADED, (), 1)


def with_pages(
    app: Callable[[Scope, Receive, Emit], Awaitable[None]], http: HTTPApp, is_taken: Callable[[str], bool]
) -> ScrapedPages:
    return ScrapedPages(app, http, {"/metrics": _metrics_page, "/upstreams": _upstreams_page}, is_taken)


def _sample(metrics: Metrics, upstreams: Mapping[str, Json]) -> None:
    for name, health in upstreams.items():
        metrics.set(_UP, (name,), health["up"] if health["up"] or health["down"] else _UNTRIED)
        metrics.set(_DOWN, (name,), health["down"])
        metrics.set(_SESSIONS, (name,), health["sessions"])
        for status in _STATUSES:
            metrics.set(_WORKERS, (name, status), int(status == health["status"]))
    for family in _BY_UPSTREAM:
        metrics.keep_only(family, upstreams)
    metrics.keep_only(WITHHELD_TOOLS, {name for name, health in upstreams.items() if health["pinned"]})


async def _metrics_page(runtime: Runtime) -> tuple[bytes, bytes]:
    monitor = Monitor.of(runtime)
    totals = await monitor.of_store() | monitor.of_workers()
    return CONTENT_TYPE, as_text(totals | {_INCIDENTS_AS_IN_0_1: totals[INCIDENTS]})


async def _upstreams_page(runtime: Runtime) -> tuple[bytes, bytes]:
    totals = Monitor.of(runtime).of_workers()

    def total(family: Family, *labels: str) -> int:
        return int(totals[family].get(labels, [0])[0])

    page: Json = {}
    for (name,) in totals[_UP]:
        seen = [status for status in _STATUSES if total(_WORKERS, name, status)]
        counts = {"up": total(_UP, name), "down": total(_DOWN, name), "sessions": total(_SESSIONS, name)}
        page[name] = {"status": common_status(seen), **counts}
    return b"application/json", encode(page)
