"""What a generated handler can call besides Nonstick. Each function tells the history what the handler did."""

import asyncio
import json
import logging
from contextvars import ContextVar

from pydantic import BaseModel

from .programs import PEOPLE

_run = ContextVar("run")


class Basket(BaseModel):
    seats: list[str] = []


class Row:
    """As an ORM gives it: an object without a JSON form."""

    def __init__(self, effect):
        self.effect = effect


class Run:
    """One execution of a handler, and the receipts that its steps have given it."""

    def __init__(self, replica, ctx, order, cents):
        self.replica, self.world = replica, replica.world
        self.caller, self.cents, self.price = ctx.caller.subject, cents, self.world.outside["price"]
        self.operation = replica.program.operation(self.caller, order, cents)
        self.receipts = {}
        self.refusal = result_text("Not ordered", cents, {})
        self.log = logging.Logger("shop")
        self.log.addFilter(self._report_instead)
        self.number = self.world.note(
            "run",
            replica=replica.name,
            operation=self.operation,
            caller=self.caller,
            cents=cents,
            request=ctx.request.id,
        )

    def __setitem__(self, effect, receipt):
        self.receipts[effect] = receipt
        self.world.note("received", run=self.number, operation=self.operation, receipt=receipt)

    def seat(self, number):
        return f"{self.operation}, seat {number}"

    def timed_out(self):
        self.world.note("timed out", run=self.number, operation=self.operation)

    def report(self, says):
        self.world.note("returned", run=self.number, operation=self.operation, says=says)
        work = {effect: receipt for effect, receipt in self.receipts.items() if not effect.startswith("log ")}
        return result_text(says, self.cents, work)

    def _report_instead(self, record):
        self.report(record.msg)
        return False


def result_text(says, cents, receipts):
    return json.dumps({"says": says, "cents": cents, "receipts": receipts})


def watch(ctx, order, cents):
    run = Run(asyncio.get_running_loop().process, ctx, order, cents)
    _run.set(run)
    return run


def outside(name):
    return _run.get().world.outside[name]


def rows_without(effect):
    """SELECT ... WHERE NOT paid."""
    run = _run.get()
    done = run.world.provider.effects(run.operation)
    return [Row(f"{effect} {who}") for who in PEOPLE if f"{effect} {who}" not in done]


async def provide(effect: str, turn: int = 1, amount: int | None = None, key: str | None = None) -> str:
    run = _run.get()
    return await run.world.provider.request(run, effect, turn, amount, key)


async def provide_row(row: Row, turn: int) -> str:
    return await provide(row.effect, turn)
