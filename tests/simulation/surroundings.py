"""What a generated handler can call besides Nonstick. Each function tells the history what the handler did."""

import asyncio
import json
import logging
from contextlib import nullcontext
from contextvars import ContextVar

from pydantic import BaseModel

from nonstick import ToolError, step

from .programs import PEOPLE, SERVICE, TIMEOUT, UNDO_TRIES
from .provider import DeclinedError

_run = ContextVar("run")


class Basket(BaseModel):
    seats: list[str] = []


class Row:
    """As an ORM gives it: an object without a JSON form."""

    def __init__(self, effect):
        self.effect = effect


class Run:
    """One execution of a handler, and the receipts that its steps have given it."""

    def __init__(self, ctx, request, order, cents):
        self.replica = replica = asyncio.get_running_loop().process
        self.world, self.order, self.ctx = replica.world, replica.world.order(order), ctx
        self.topic = topic(order)
        self.caller, self.cents, self.price = request.caller.subject, cents, self.order.outside["price"]
        self.operation = replica.program.operation(self.caller, order, cents)
        self.receipts = {}
        self.desk = None  # the live object, if its handler has one. Each request to the provider is made at it
        self.number = self.order.note(
            "run",
            replica=replica.name,
            deploy=replica.program.deploy,
            operation=self.operation,
            caller=self.caller,
            cents=cents,
            request=request.id,
        )
        self._timer = None
        if replica.program.timeout:
            self._deadline = replica.loop.time() + TIMEOUT
            self._timer = replica.loop.call_at(self._deadline, self._stop_timer)
        if "body" in replica.program.kinds:
            self.refusal = result_text("Not ordered", cents, {})
            self.log = logging.Logger("shop")
            self.log.addFilter(self._report_instead)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self._stop_timer()
        if isinstance(error, Exception):
            self.note("raised", refusal=isinstance(error, ToolError | DeclinedError))

    def _stop_timer(self):
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            if self.replica.loop.time() >= self._deadline:
                self.note("overran")

    def __setitem__(self, effect, receipt):
        self.receipts[effect] = receipt
        self.note("received", receipt=receipt)

    def note(self, type, **facts):
        self.order.note(type, run=self.number, operation=self.operation, **facts)

    def mishap(self, kind, choices):
        return self.order.mishap(self.operation, kind, choices)

    async def token(self):
        await ask_for_token(self.ctx, self.order, run=self.number, operation=self.operation)

    async def race(self, race, seconds):
        """Whether a signal came before the time was up."""
        self.note("races", race=race, seconds=seconds)
        word = asyncio.ensure_future(self.ctx.wait_for(race_topic(self.topic, race), str))
        nap = asyncio.ensure_future(self.ctx.sleep(seconds))
        try:
            done, _ = await asyncio.wait([word, nap], return_when=asyncio.FIRST_COMPLETED)
        finally:
            word.cancel()
            nap.cancel()
        value = word.result() if word in done else nap.result()
        self.note("raced", race=race, name=race_topic(self.topic, race), value=value)
        return value is not None

    async def wait_for(self, wait, seconds):
        self.note("waits", wait=wait, name=self.topic, seconds=seconds)
        value = await self.ctx.wait_for(self.topic, str, timeout=seconds)
        self.note("woken", wait=wait, value=value)
        return value

    async def sleep(self, wait, seconds):
        self.note("waits", wait=wait, name=None, seconds=seconds)
        await self.ctx.sleep(seconds)
        self.note("woken", wait=wait, value=None)

    def entry(self, effect, turn=1, amount=None, key=None):
        """A request for an effect, with what its author meant by it."""
        program = self.replica.program
        meaning = program.meanings[effect]
        return {
            "run": self.number,
            "sent": len(self.world.records),
            "operation": self.operation,
            "effect": effect,
            "step": f"{meaning.step}#{turn}" if meaning.step else "body",
            "amount": amount,
            "key": key,
            "way": meaning.way,
            "tries": meaning.tries,
            "undo": meaning.undo,
            "undoes": None,
            "questions": [text.format(cents=self.cents, price=self.price) for text in meaning.questions],
            "approvals": [text.format(cents=self.cents) for text in meaning.approvals],
            "beside": meaning.beside,
            "choice": meaning.choice is not None and program.blocks[meaning.choice].steps[0].effect,
            "refusal": meaning.refusal,
        }

    def undo_entry(self, receipt, *args, **kwargs):
        """An undo without a way out of doubt gives its key only as a reference, by which an operator can find it."""
        entry, key = self.entry(*args, **kwargs), self.ctx.key("undo")
        way = None if entry["undo"] == "plain" else entry["undo"]
        kept = {name: entry[name] for name in ("run", "sent", "operation", "effect", "step")}
        return kept | {"undoes": receipt, "way": way, "tries": way and UNDO_TRIES, "key": way and key, "reference": key}

    async def send(self, entry, session):
        try:
            with self.desk.used(self.ctx.request, self.number) if self.desk else nullcontext():
                receipt = await (session.write(entry) if session else self.world.provider.request(self, entry))
        except (ToolError, DeclinedError):
            self.note("answered", entry=entry["n"], replica=self.replica.name)
            raise
        if session is None:
            self.note("answered", entry=entry["n"], replica=self.replica.name)
        return receipt

    def seat(self, number):
        return f"{self.operation}, seat {number}"

    def timed_out(self):
        self.note("timed out")

    def report(self, says):
        """One that says "Declined" quotes no step's value, so that the steps before its No are to be undone."""
        self.note("returned", says=says)
        work = {effect: receipt for effect, receipt in self.receipts.items() if not effect.startswith("log ")}
        return result_text(says, self.cents, {} if says == "Declined" else work)

    def _report_instead(self, record):
        self.report(record.msg)
        return False


async def ask_for_token(ctx, order, **facts):
    """And for another, if the bank answers 401."""
    caller, refused = ctx.caller.subject, None
    for _ in range(2):
        order.note("wants a token", **order.account(caller), **facts)
        refused = await ctx.token(SERVICE, refused=refused)
        order.note("token", caller=caller, value=refused, **facts)
        if not order.world.issuer.has_revoked(refused):
            break


def result_text(says, cents, receipts):
    return json.dumps({"says": says, "cents": cents, "receipts": receipts})


def watch(ctx, order, cents):
    run = Run(ctx, ctx.request, order, cents)
    _run.set(run)
    return run


def current_run():
    return _run.get()


def topic(order):
    """Two users' operations wait for the same name."""
    return f"word on {order}"


def race_topic(topic, race):
    return f"{topic}, race {race}"


def outside(name):
    return _run.get().order.outside[name]


def rows_without(effect):
    """SELECT ... WHERE NOT paid."""
    run = _run.get()
    done = {entry["effect"] for entry in run.order.standing(run.operation)}
    return [Row(f"{effect} {who}") for who in PEOPLE if f"{effect} {who}" not in done]


async def provide(*args, session=None, **kwargs) -> str:
    run = _run.get()
    return await run.send(run.entry(*args, **kwargs), session)


async def check_provide(*args, **kwargs):
    run = _run.get()
    return await run.world.provider.ask(run, run.entry(*args, **kwargs))


async def take_back(*args, session=None, **kwargs) -> str:
    run = _run.get()
    return await run.send(run.undo_entry(*args, **kwargs), session)


async def check_take_back(*args, **kwargs):
    run = _run.get()
    return await run.world.provider.ask(run, run.undo_entry(*args, **kwargs))


@step(read_only=True)
async def read_price() -> int:
    run = _run.get()
    mishap = run.mishap("provider", ["time out", "be slow", "upset the replica"])
    try:
        return await run.world.provider.exchange(run, mishap, lambda _: run.order.outside["price"])
    except TimeoutError:
        run.note("raised", refusal=False)
        raise


async def provide_row(row: Row, turn: int) -> str:
    return await provide(row.effect, turn)
