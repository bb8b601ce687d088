"""`nonstick ops`: show and settle operations whose outcome is unknown."""

import argparse
import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._state import doubts
from .._store.base import Store, StoreError
from .._store.location import check_url, default_folder, default_urls, open_store, sqlite_path
from .main import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    parsers = {}
    for name, action, summary in (
        ("list", _list, "list the operations in doubt"),
        ("show", _show, "show one operation and its steps"),
        ("resolve", _resolve, "record whether an interrupted step happened"),
    ):
        each = parsers[name] = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        each.set_defaults(action=action)
        each.add_argument("--store", metavar="URL", help="default: NONSTICK_STORE, else this machine's default stores")
    for name in ("list", "show"):
        parsers[name].add_argument("--json", action="store_true", help="print JSON")
    for name in ("show", "resolve"):
        parsers[name].add_argument("id", metavar="ID", help="the operation, as `ops list` or the error gave it")
    verdict = parsers["resolve"].add_mutually_exclusive_group(required=True)
    verdict.add_argument("--happened", metavar="VALUE", help="it happened and returned this JSON value or plain text")
    verdict.add_argument("--did-not-happen", action="store_true", help="it did not, so the next call may run it")
    parsers["resolve"].add_argument("--step", metavar="NAME", help="which step, if several are in doubt")


def run(arguments: argparse.Namespace) -> int:
    async def act() -> None:
        async with _stores(arguments.store or os.environ.get("NONSTICK_STORE")) as stores:
            await arguments.action(stores, arguments)

    try:
        asyncio.run(act())
    except StoreError as error:
        raise CommandError(f"The store is unavailable: {error}", 1) from None
    except doubts.ResolveError as error:
        raise CommandError(_printable(str(error)), 1) from None
    return 0


@asynccontextmanager
async def _stores(url: str | None) -> AsyncIterator[list[Store]]:
    try:
        urls = [check_url(url)] if url else default_urls()
    except ValueError as error:
        raise CommandError(str(error)) from None
    if not urls:
        raise CommandError(f"There is no store in {default_folder()}. Name one with --store or NONSTICK_STORE.")
    # Opening a mistyped path would make an empty store, which has nothing in doubt.
    if (path := sqlite_path(urls[0])) and not path.is_file():
        raise CommandError(f"There is no store at {path}. Check --store or NONSTICK_STORE.")
    async with AsyncExitStack() as stack:
        stores = [open_store(each) for each in urls]
        for store in stores:
            stack.push_async_callback(store.close)
        yield stores


async def _list(stores: list[Store], arguments: argparse.Namespace) -> None:
    found = [operation for store in stores for operation in await doubts.in_doubt(store)]
    found.sort(key=lambda operation: operation["since"])
    if arguments.json:
        print(json.dumps(found, indent=2))
    elif not found:
        print("No operation is in doubt.")
    else:
        fields = ("id", "since", "server", "name", "caller")
        rows = [[*(each[field] for field in fields), ", ".join(_unsettled(each))] for each in found]
        _print_table([["ID", "SINCE", "SERVER", "TOOL", "CALLER", "IN DOUBT"], *rows])


async def _show(stores: list[Store], arguments: argparse.Namespace) -> None:
    _, operation = await _find(stores, arguments.id)
    if arguments.json:
        print(json.dumps(operation, indent=2))
        return
    _print_table([[f"{field}:", value] for field, value in operation.items() if field != "steps" and value])
    if rows := [[step["step"], step["status"], step["key"] or ""] for step in operation["steps"]]:
        print()
        _print_table([["STEP", "STATUS", "KEY"], *rows])


async def _resolve(stores: list[Store], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    value = None if arguments.did_not_happen else (_value(arguments.happened),)
    step = await doubts.resolve(store, operation["id"], arguments.step, value)
    verdict = "did not happen. The next call may run it" if value is None else "happened. No call will run it again"
    print(_printable(f"Recorded that {step} of {operation['name']} {verdict}."))


async def _find(stores: list[Store], id: str) -> tuple[Store, Json]:
    if not re.fullmatch("[0-9a-f]{32}", id):
        raise CommandError(f"{quoted(id)} is not an operation id. `nonstick ops list` shows them: 32 hex digits each.")
    for store in stores:
        if operation := await doubts.describe(store, id):
            return store, operation
    raise CommandError(f"There is no operation {id} here. It has expired, or is in another store (--store).", 1)


def _value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except UnicodeError:
        raise CommandError("--happened must be UTF-8 text.") from None
    except msgspec.DecodeError as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise CommandError(f"--happened looks like JSON but is not: {error}.") from None
        return text


def _unsettled(operation: Json) -> list[str]:
    return [step["step"] for step in operation["steps"] if step["status"] == "in doubt"]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _print_table(rows: list[list[str]]) -> None:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
