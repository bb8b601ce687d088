"""`nonstick audit`: filter and export the audit log."""

import argparse
import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from .._audit.records import OUTCOMES
from .._operations.operators import OperationError, Operations
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._values.invisible import printable
from .main import CommandError
from .ops import open_stores, print_table

_PAGE = 1000
_SHOWN = 100
_NO_RECORD = 'There is no such record. Calls are recorded only with Server(audit=True), or "audit": true in a gateway.'
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_COLUMNS = ("server", "caller", "tool", "outcome")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="URL", help="default: NONSTICK_STORE, else this machine's default stores")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each record")
    parser.add_argument("--server", metavar="NAME", help="only this server's or gateway's")
    parser.add_argument("--caller", metavar="SUBJECT", help="only what this caller or operator did")
    parser.add_argument("--tool", metavar="NAME", help="only this tool's")
    parser.add_argument("--outcome", choices=OUTCOMES, metavar="OUTCOME", help=f"one of: {', '.join(OUTCOMES)}")
    parser.add_argument("--operation", metavar="ID", help="only this operation's")
    parser.add_argument("--search", metavar="TEXT", help="part of a caller, tool or approver, or a whole trace id")
    parser.add_argument("--since", metavar="TIME", help="such as 2026-10-01, 2026-10-01T09:30+02:00, 15m, 2h or 7d")
    parser.add_argument("--until", metavar="TIME", help="likewise. A time without a zone is UTC")
    parser.add_argument("--limit", type=int, metavar="N", help=f"default: the newest {_SHOWN}, or with --json all")


def run(arguments: argparse.Namespace) -> int:
    if arguments.limit is not None and arguments.limit < 1:
        raise CommandError("--limit must be 1 or more.")
    filters = {name: getattr(arguments, name) for name in ("caller", "tool", "outcome", "operation", "search")}
    filters |= {"since": _moment("--since", arguments.since), "until": _moment("--until", arguments.until)}

    async def show() -> None:
        async with open_stores(arguments.store or os.environ.get("NONSTICK_STORE"), arguments.server) as stores:
            if arguments.json:
                async for page in _pages(stores, filters, arguments.limit or sys.maxsize):
                    print("\n".join(map(json.dumps, page)))
            else:
                await _print_tables(stores, filters, arguments.limit or _SHOWN)
        sys.stdout.flush()

    try:
        asyncio.run(show())
    except OperationError as error:
        raise CommandError(printable(str(error)), 1) from None
    except BrokenPipeError:  # the reader has seen enough, as `head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


async def _pages(stores: list[Operations], filters: Json, limit: int) -> AsyncIterator[list[Json]]:
    """Newest first. An id begins with its time, so one cursor serves all of the stores."""
    before = None
    while size := min(limit, _PAGE):
        found = [record for store in stores for record in await store.audit(before=before, limit=size, **filters)]
        if page := sorted(found, key=lambda record: record["id"], reverse=True)[:size]:
            yield page
        if len(page) < size:
            return
        before, limit = page[-1]["id"], limit - size


async def _print_tables(stores: list[Operations], filters: Json, limit: int) -> None:
    count = 0
    async for page in _pages(stores, filters, limit):
        rows = [[f"{each['at'][:19]}Z", *(each[column] for column in _COLUMNS), _details(each)] for each in page]
        print_table([["TIME", *map(str.upper, _COLUMNS), "DETAILS"], *rows])
        count += len(page)
    if count == 0:
        print(_NO_RECORD)
        if filters["tool"]:
            print("--tool takes a whole name, which in a gateway is UPSTREAM/TOOL. --search finds a part of one.")
    elif count == limit:
        print("There may be more. Raise --limit, or export all with --json.")


def _details(record: Json) -> str:
    facts = {name: record[name] for name in ("approver", "operation", "trace") if record[name]} | record["details"]
    return " ".join(f"{name}={value}" for name, value in facts.items())


def _moment(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if ago := re.fullmatch("([0-9]+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise CommandError(f"{flag} is {quoted(text)}. Give a time such as 2026-10-01T09:30, or an age: 2h.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
