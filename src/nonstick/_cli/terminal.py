"""Prints what a server said, with control characters escaped so that it cannot take over the terminal."""

import json
import re
import shutil
import sys
from collections.abc import Sequence

from .._outbound.link import member
from .._protocol.messages import Json
from ..client import Progress

_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BAR = 24


def plain(text: object) -> str:
    """The text with its control characters escaped. Line breaks and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def line(text: object) -> str:
    """`plain`, on one line."""
    return plain(" ".join(str(text).split()))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def note(text: str, end: str = "\n") -> None:
    """Tell the user something that is not the command's output."""
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + plain(text), end=end, file=sys.stderr, flush=True)


def table(title: str, rows: Sequence[tuple[object, object, object]]) -> None:
    """Print rows of a name, a summary and details. Details get their own line; a summary is cut to the terminal."""
    print(f"\n{title} ({len(rows)})")
    cells = [[line(cell) for cell in row] for row in rows]
    width = min(max((len(name) for name, _, _ in cells), default=0), 48)
    for name, summary, details in cells:
        room = max(shutil.get_terminal_size().columns - max(width, len(name)) - 4, 30)
        shown = summary[: room - 3] + "..." if sys.stdout.isatty() and len(summary) > room else summary
        first, *rest = [text for text in (shown, details) if text] or [""]
        print(f"  {name.ljust(width)}  {first}".rstrip(), *(f"  {'':{width}}  {text}" for text in rest), sep="\n")


def block(content: Json) -> str:
    """A content block, or a part of a resource, as text. What is not text is described."""
    content = member(content, "resource") or content
    if "text" in content:
        return plain(content["text"])
    encoded = str(content.get("data") or content.get("blob") or "").rstrip("=")
    size = f"{len(encoded) * 3 // 4} bytes" if encoded else None
    facts = [content.get("mimeType") or content.get("type"), content.get("uri"), size]
    return line(f"[{', '.join(str(fact) for fact in facts if fact)}]")


def show_progress(progress: Progress) -> None:
    done, total, message = progress
    amount = "" if done is None else f"{done:g}"
    if done is not None and total:
        share = min(max(done / total, 0), 1)
        amount = f"[{('#' * round(share * _BAR)).ljust(_BAR, '-')}] {share:4.0%}"
    text = f"{amount} {line(message or '')}".strip()
    if sys.stderr.isatty():
        note(text[: shutil.get_terminal_size().columns - 1], end="")
    elif text:
        note(text)
