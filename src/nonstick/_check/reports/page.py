"""The report as one HTML page, which loads nothing and runs no script."""

import itertools
import re
from html import escape
from importlib.resources import files

from .results import CLIENT, DiagramEvent, Report, Result

_MARKS = {"passed": "✓", "failed": "✕", "warned": "!", "not run": "○"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_DRAWN_EVENTS = 200
_HINT = '<p class="hint">Open a check to see what was sent and answered, and an arrow for its whole message.</p>'


def as_html(report: Report) -> str:
    """Render a report as one HTML page, which loads nothing and runs no script.

    Args:
        report: What `run_checks` returned.

    Returns:
        The text of the page, with each check's evidence, advice and sequence diagram.
    """
    headline, _, reason = report.verdict.partition(". ")
    tone = _overall_tone(report)
    facts = [f"<b>{escape(name)}</b> {escape(url)}" for name, url in report.replicas.items()]
    facts += [escape(report.started.replace("T", " ").replace("+00:00", " UTC")), f"{report.seconds:g} s"]
    counts = [f'<li class="{_tone(s)}"><b>{count}</b> {s}</li>' for s, count in report.counts.items() if count]
    findings = report.failures + [result for result in report.results if result.status == "warned"]
    # The page opens on what went wrong, or else on the scenario that matters most.
    shown = {result.id for result in report.failures} or {"cut-retry"}
    groups = [
        f"<h2>{escape(title)}</h2><section>{''.join(_check(each, each.id in shown) for each in results)}</section>"
        for title, results in itertools.groupby(report.results, lambda result: result.group)
    ]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(report.server or "MCP server")}: nonstick check</title>
<style>{files(__package__).joinpath("page.css").read_text("utf-8")}</style></head>
<body><main><header class="{tone}"><p class="kicker">nonstick check · {escape(report.server or "MCP server")}</p>
<h1>{escape(headline.removesuffix("."))}</h1><p class="facts">{"".join(f"<span>{fact}</span>" for fact in facts)}</p>
<ul class="counts">{"".join(counts)}</ul>
{"".join(f'<p class="limit">{escape(limit)}</p>' for limit in (reason, *report.limits) if limit)}
{"".join(map(_link, findings))}</header>{_HINT}
{"".join(groups)}</main></body></html>
"""


def _overall_tone(report: Report) -> str:
    """The CSS class of the page's header. A pass with gaps or known failures is shown as a warning."""
    if report.failures:
        return "failed"
    if report.obstacle:
        return "not-run"
    if report.limits or report.counts["not run"] or report.counts["failed"]:
        return "warned"
    return "passed"


def _tone(status: str) -> str:
    """The CSS class of a status."""
    return status.replace(" ", "-")


def _link(result: Result) -> str:
    link = f'<a href="#{escape(result.id)}">{escape(result.id)}</a>'
    return f'<p class="jump {_tone(result.status)}">{link}<span>{escape(result.evidence[0])}</span></p>'


def _check(result: Result, opened: bool) -> str:
    first, *rest = [*map(escape, result.evidence)] or [""]
    status = "known failure" if result.known else result.status
    advice = re.sub("`([^`]+)`", r"<code>\1</code>", escape(result.fix))
    fix = f'<p class="fix"><b>Fix</b> {advice}</p>' if advice else ""
    body = "".join(f"<p>{line}</p>" for line in rest) + fix + _sequence_diagram(result.events)
    bare = "" if body else " bare"
    open_attribute = " open" if opened else ""
    return f"""
<details class="check {_tone(result.status)}{bare}" id="{escape(result.id)}"{open_attribute}>
<summary><span class="mark" aria-hidden="true">{_MARKS[result.status]}</span>
<span class="what"><b>{escape(result.title)}</b><span>{first}</span></span>
<span class="side"><b>{status}</b><code>{escape(result.id)}</code></span></summary>
<div class="body">{body}</div></details>"""


def _sequence_diagram(events: tuple[DiagramEvent, ...]) -> str:
    if not events:
        return ""
    replicas = {name for event in events for name in (event.source, event.target)} - {CLIENT}
    # A and B are always drawn, unless the check used only C, the replica that it launched for itself.
    if replicas != {"C"}:
        replicas |= {"A", "B"}
    lanes = [CLIENT, *sorted(replicas)]
    at = _lane_positions(lanes)
    heads = "".join(f'<div class="lane" style="left:{at[lane]:.1f}%"><b>{escape(lane)}</b></div>' for lane in lanes)
    rows = "".join(_row(event, at[event.source], at[event.target]) for event in events[:_MAX_DRAWN_EVENTS])
    more = (
        f"<p>And {len(events) - _MAX_DRAWN_EVENTS} more, in the JSON report.</p>"
        if len(events) > _MAX_DRAWN_EVENTS
        else ""
    )
    return f'<div class="scroll"><div class="sequence">{heads}{rows}</div></div>{more}'


def _lane_positions(lanes: list[str]) -> dict[str, float]:
    """Each lane's place, in percent of the width. The first gap is the widest, since every label starts there."""
    last = len(lanes) - 1
    positions = {lane: 86 - 30 * (last - index) / max(last - 1, 1) for index, lane in enumerate(lanes)}
    positions[CLIENT] = 6
    return positions


def _row(event: DiagramEvent, start: float, end: float) -> str:
    clock, label = f"<time>{event.seconds:.2f} s</time>", escape(event.label)
    if event.kind == "note":
        side = "own" if event.source == CLIENT else "theirs"
        return f'<div class="row">{clock}<span class="note {side}" style="left:{start:.1f}%">{label}</span></div>'
    place = f"left:{min(start, end):.1f}%;width:{abs(end - start):.1f}%"
    classes = f"arrow {event.kind} {'out' if end > start else 'back'}"
    arrow = f'{clock}<span class="{classes}" style="{place}" title="{label}"><span>{label}</span></span>'
    if not event.detail:
        return f'<div class="row">{arrow}</div>'
    return f'<details><summary class="row">{arrow}</summary><pre>{escape(event.detail)}</pre></details>'
