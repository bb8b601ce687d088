"""`nonstick ops`: see operations, and settle, resume, abandon or approve them."""

import argparse
import asyncio
import getpass
import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import get_args

import msgspec

from .._limits import Limits
from .._operations.events import Kind
from .._operations.machine import Status
from .._operations.operators import NoSuchOperationError, OperationError, Operations, is_id
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._runtime.runtime import Runtime, Settings
from .._store.location import check_url, default_folder, default_urls, sqlite_path
from .._values.invisible import printable
from .main import CommandError

_DEFAULT_LIMIT = 100
_MAX_LIMIT = 10_000
_VALUE_WIDTH = 200
_MESSAGE_WIDTH = 60
_NOT_IN_HEADING = ("name", "steps", "waiting_for", "history", "resumable", "undoable", "revision")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    parsers = {}
    for name, action, summary in (
        ("list", _list, "list the operations in doubt, or those with another status"),
        ("show", _show, "show one operation, its steps and its history"),
        ("resolve", _resolve, "record whether an interrupted step happened"),
        ("resume", _resume, "have a replica go on with a stalled operation at once"),
        ("abandon", _abandon, "undo and close an unfinished operation, so that the next call starts afresh"),
        ("approve", _approve, "say yes to the approval that an operation waits for"),
        ("reject", _reject, "say no to the approval that an operation waits for"),
    ):
        each = parsers[name] = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        each.set_defaults(action=action)
        each.add_argument("--store", metavar="URL", help="default: NONSTICK_STORE, else this machine's default stores")
    for name in ("list", "show"):
        parsers[name].add_argument("--json", action="store_true", help="print JSON")
    for name in ("show", "resolve", "resume", "abandon", "approve", "reject"):
        parsers[name].add_argument("id", metavar="ID", help="the operation, as `ops list` or the error gave it")
    listing = parsers["list"]
    listing.add_argument("--status", choices=[*map(str, Status), "all"], help="default: in_doubt")
    listing.add_argument("--server", metavar="NAME", help="only this server's")
    listing.add_argument("--tool", metavar="NAME", help="only this tool's")
    listing.add_argument("--caller", metavar="SUBJECT", help="only those that this caller took last")
    listing.add_argument("--kind", choices=get_args(Kind), help="only those of this kind")
    listing.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {_DEFAULT_LIMIT} with --status, else {_MAX_LIMIT}"
    )
    listing.add_argument("--after", metavar="ID", help="the last operation of the page before")
    verdict = parsers["resolve"].add_mutually_exclusive_group(required=True)
    verdict.add_argument("--happened", metavar="VALUE", help="it happened and returned this JSON value or plain text")
    verdict.add_argument("--did-not-happen", action="store_true", help="it did not, so the next call may run it")
    parsers["resolve"].add_argument("--step", metavar="NAME", help="which step, if several are in doubt")
    parsers["resolve"].add_argument("--resume", action="store_true", help="also have a replica go on with it at once")
    parsers["abandon"].add_argument("--no-undo", action="store_true", help="leave all its finished steps as they are")
    for name in ("approve", "reject"):
        parsers[name].add_argument("--approval", metavar="NAME", help="which one, as `ops show` names it")


def run(arguments: argparse.Namespace) -> int:
    async def act() -> None:
        url = arguments.store or os.environ.get("NONSTICK_STORE")
        server = getattr(arguments, "server", None)
        async with open_stores(url, server) as stores:
            await arguments.action(stores, arguments)

    try:
        asyncio.run(act())
    except OperationError as error:
        raise CommandError(printable(str(error)), 1) from None
    return 0


@asynccontextmanager
async def open_stores(url: str | None, server: str | None) -> AsyncIterator[list[Operations]]:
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
        runtimes = [Runtime(Settings("ops", Limits(), each)) for each in urls]
        for runtime in runtimes:
            stack.push_async_callback(runtime.close)
        yield [Operations(partial(_use_runtime, runtime), server, operator_name()) for runtime in runtimes]


def operator_name() -> str:
    """Who the history says has decided."""
    try:
        return f"operator {getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "operator"


@asynccontextmanager
async def _use_runtime(runtime: Runtime) -> AsyncIterator[Runtime]:
    """Give `Operations` a runtime that is already open, and that `open_stores` closes."""
    yield runtime


async def _list(stores: list[Operations], arguments: argparse.Namespace) -> None:
    status = arguments.status or "in_doubt"
    limit = _limit(arguments)
    filters = {name: getattr(arguments, name) for name in ("tool", "caller", "kind")}
    after = arguments.after
    if after is not None:  # stores are listed one after another
        last_store, _ = await _find(stores, after)
        stores = stores[stores.index(last_store) :]
    found: list[Json] = []
    for store in stores:
        if room := limit - len(found):
            found += await store.list(status=None if status == "all" else status, after=after, limit=room, **filters)
        after = None
    if arguments.json:
        print(json.dumps(found, indent=2))
    elif not found:
        print("There is no such operation." if status == "all" else f"No operation is {status.replace('_', ' ')}.")
    else:
        fields = ("id", "status", "since", "server", "tool", "caller")
        rows = [[*(each[field] for field in fields), _steps(each)] for each in found]
        print_table([[*map(str.upper, fields), "STEPS"], *rows])
        if len(found) == limit:
            print(f"There may be more. Add: --after {found[-1]['id']}")


def _limit(arguments: argparse.Namespace) -> int:
    if arguments.limit is None:
        return _DEFAULT_LIMIT if arguments.status else _MAX_LIMIT
    if not 0 < arguments.limit <= _MAX_LIMIT:
        raise CommandError(f"--limit must be from 1 to {_MAX_LIMIT}. For more, ask again with --after.")
    return int(arguments.limit)


async def _show(stores: list[Operations], arguments: argparse.Namespace) -> None:
    _, operation = await _find(stores, arguments.id)
    if arguments.json:
        print(json.dumps(operation, indent=2))
        return
    fields = {field: value for field, value in operation.items() if field not in _NOT_IN_HEADING}
    print_table([[f"{field}:", value] for field, value in fields.items() if value])
    if rows := [[step["step"], step["status"], step["key"] or ""] for step in operation["steps"]]:
        print()
        print_table([["STEP", "STATUS", "KEY"], *rows])
    if waits := operation["waiting_for"]:
        print()
        columns = ("name", "until", "scope")
        rows = [[wait["kind"], *(wait.get(column) or "" for column in columns)] for wait in waits]
        print_table([["WAITING FOR", *map(str.upper, columns)], *rows])
        for wait in waits:
            if wait.get("message"):  # indented, so that none of its lines can pass for ours
                print(f"\nApproval {wait['name']} asks:")
                print("\n".join(f"    {printable(line)}" for line in wait["message"].split("\n")))
    print()
    rows = [[each["at"], each["event"].replace("_", " "), _details(each)] for each in operation["history"]]
    print_table([["TIME", "EVENT", "DETAILS"], *rows])


async def _resolve(stores: list[Operations], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    happened = not arguments.did_not_happen
    value = _value(arguments.happened) if happened else None
    step = await store.resolve(
        operation["id"], happened=happened, value=value, step=arguments.step, resume=arguments.resume
    )
    verdict = "happened. No call will run it again" if happened else "did not happen. The next call may run it"
    if arguments.resume:
        verdict = f"{'happened' if happened else 'did not happen'}. A replica will go on from there"
    print(printable(f"Recorded that {step} of {operation['tool']} {verdict}."))


async def _resume(stores: list[Operations], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    await store.resume(operation["id"])
    print(printable(f"A replica of {operation['server']} will go on with this call of {operation['tool']}."))


async def _abandon(stores: list[Operations], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    undone = await store.abandon(operation["id"], undo=not arguments.no_undo)
    what = f"A replica will undo {', '.join(undone)}; then" if undone else "Nothing was undone;"
    print(printable(f"Abandoned this call of {operation['tool']}. {what} the next call starts afresh."))


async def _approve(stores: list[Operations], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    await store.approve(operation["id"], approval=arguments.approval)
    print(printable(f"Approved this call of {operation['tool']} by {operation['caller']}."))


async def _reject(stores: list[Operations], arguments: argparse.Namespace) -> None:
    store, operation = await _find(stores, arguments.id)
    await store.reject(operation["id"], approval=arguments.approval)
    print(printable(f"Rejected this call of {operation['tool']} by {operation['caller']}."))


async def _find(stores: list[Operations], id: str) -> tuple[Operations, Json]:
    if not is_id(id):
        raise CommandError(f"{quoted(id)} is not an operation id. `nonstick ops list` shows them: 32 hex digits each.")
    for store in stores:
        with suppress(NoSuchOperationError):
            return store, await store.show(id)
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


def _steps(operation: Json) -> str:
    """The STEPS column: what it waits for, or else the steps in doubt, or else the last step."""
    if waits := operation["waiting_for"]:
        return ", ".join(
            f"{wait['kind']} {wait.get('message', wait['name'])[:_MESSAGE_WIDTH]}".rstrip() for wait in waits
        )
    steps = [step for step in operation["steps"] if step["status"] == "in doubt"] or operation["steps"][-1:]
    return ", ".join(f"{step['step']} {step['status']}" for step in steps)


def _details(event: Json) -> str:
    facts = [f"{name}={value}" for name, value in event.items() if name not in ("at", "event", "value")]
    if "value" in event:
        text = json.dumps(event["value"], ensure_ascii=False)
        facts.append(text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 3] + "...")
    return " ".join(facts)


def print_table(rows: list[list[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
