"""What an operator is shown of gateways' upstreams, and accepting a changed tool."""

import json

import msgspec

from .._cluster.health import HealthReport, all_health, common_status
from .._cluster.pins import NotAcceptedError, PinRecord, ToolChange, all_pins, pins_topic, update_pins
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._runtime.notifications import Notifications
from .._runtime.runtime import Runtime
from .._store.base import Store
from .._values.comparing import runs
from .._values.invisible import BLANK, printable
from .descriptions import iso_time


async def describe_upstreams(store: Store, server: str | None) -> list[Json]:
    """Those of one gateway, or of all. While a gateway runs, the pins that its config no longer has are left out."""
    reports = sorted(await all_health(store), key=lambda report: report.replica)
    running = {report.server for report in reports}
    pins = {(record.server, record.upstream): record for record in await all_pins(store)}
    names = {(report.server, name) for report in reports for name in report.upstreams}
    names |= {(gateway, name) for gateway, name in pins if gateway not in running}
    return [
        _describe(gateway, name, reports, pins.get((gateway, name)))
        for gateway, name in sorted(names)
        if server in (None, gateway)
    ]


async def accept_change(runtime: Runtime, server: str | None, upstream: str, tool: str, digest: str, by: str) -> str:
    """Accept one version of a tool, and give the name of its gateway. Raises `NotAcceptedError`."""
    records = await all_pins(runtime.store)
    records = [each for each in records if each.upstream == upstream and server in (None, each.server)]
    if not records:
        raise NotAcceptedError(f"There is no pinned upstream {quoted(upstream)} here. `nonstick upstreams` lists them.")
    if len(records) > 1:
        servers = ", ".join(sorted(record.server for record in records))
        raise NotAcceptedError(
            f"Several gateways pin {quoted(upstream)}. Say which with --server or server=: {servers}."
        )
    await update_pins(runtime.store, records[0].server, upstream, lambda record: record.accept(tool, digest, by))
    return records[0].server


async def announce_acceptance(runtime: Runtime, server: str, upstream: str) -> None:
    """The runtime may be a command's, whose own notifications no gateway would hear."""
    await Notifications(runtime.store, server, runtime.limits.stream_buffer).publish(pins_topic(upstream))


def _describe(server: str, upstream: str, reports: list[HealthReport], pins: PinRecord | None) -> Json:
    reports = [report for report in reports if report.server == server and upstream in report.upstreams]
    healths = [report.upstreams[upstream] for report in reports]
    pinned = not healths or any(health.pinned for health in healths)
    replicas = []
    for report, health in zip(reports, healths, strict=True):
        figures = {name: value for name, value in msgspec.structs.asdict(health).items() if name != "pinned"}
        replicas.append({"replica": report.replica, **figures, "reported": iso_time(report.at)})
    changes = []
    if pinned and pins is not None:
        changes = [_describe_change(pins, change) for change in pins.changes]
    return {
        "server": server,
        "upstream": upstream,
        "status": common_status(health.status for health in healths) if healths else "unknown",
        "pinned": pinned,
        "sessions": sum(health.sessions for health in healths),
        "replicas": replicas,
        "changes": changes,
    }


def _describe_change(pins: PinRecord, change: ToolChange) -> Json:
    pinned = (pins.tools or {}).get(change.tool)
    before, after = pinned.definition if pinned else {}, change.definition
    return {
        "tool": change.tool,
        "kind": "changed" if pinned else "new",
        "before": before or None,
        "after": after,
        "digest": change.digest,
        "since": iso_time(change.since),
        "fields": sorted(name for name in before | after if _lines(before.get(name)) != _lines(after.get(name))),
        "diff": _diff(_lines(before), _lines(after)),
    }


def _diff(old: list[str], new: list[str]) -> list[str]:
    """Every line, after the sign that a unified diff gives it."""
    lines = []
    for same, removed, added in runs(old, new):
        if same:
            lines += [f" {line}" for line in added]
        else:
            lines += [f"-{line}" for line in removed] + [f"+{line}" for line in added]
    return lines


def _lines(value: object) -> list[str]:
    """As JSON, with what a model can read and a person cannot see, such as a zero-width space, written out."""
    if not value and isinstance(value, dict):
        return []
    lines = json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
    return [BLANK.sub(lambda blank: ascii(blank[0])[1:-1], printable(line)) for line in lines]
