"""An operator, who settles doubts from the provider's books and sometimes abandons an operation."""

import json
import time

from nonstick import OperationError

from .programs import FORWARDED
from .surroundings import result_text

OPEN = ("waiting", "stalled", "in_doubt")


class Operator:
    """It looks after the operations of one order."""

    def __init__(self, order, operations):
        self._order, self._world, self._operations = order, order.world, operations
        self._read = {}  # by id, how the store had an operation when it was last listed, and its row then
        self.last_seen = []

    async def look(self, when="meanwhile"):
        """To save time, only a caller with an operation that has changed is listed anew."""
        now, order = time.time(), self._order
        stored = [each for each in self._world.database.operations.values() if each.caller in order.people]
        states = {each.id: (each.version, each.lease > now, each.expires > now) for each in stored}
        changed = [each for each in stored if self._read.get(each.id, [None])[0] != states[each.id]]
        self._read |= {each.id: (states[each.id], None) for each in changed}
        for caller in sorted({each.caller for each in changed}):
            for row in await self._operations.list(caller=caller):
                self._read[row["id"]] = states[row["id"]], self._row(row)
        self.last_seen = rows = [row for each in stored if (row := self._read[each.id][1])]
        order.ids.update(states)
        order.note("listing", when=when, rows=rows)
        return rows

    def _row(self, row):
        arguments = json.loads(row["arguments"])
        order, cents = arguments.get("order") or arguments["once"], arguments.get("cents")
        shown = {name: row[name] for name in ("id", "status", "caller", "steps", "waiting_for")}
        return shown | {"operation": self._world.program.operation(row["caller"], order, cents), "cents": cents}

    async def resolve(self, row, resume=False):
        """As the manual says, only when no replica can still be at work on the step."""
        doubts = [step for step in row["steps"] if row["status"] == "in_doubt" and step["status"] == "in doubt"]
        for step in doubts:
            await self._resolve(row, step, self._entry(row, step), resume and step is doubts[-1])

    async def resolve_in_haste(self, row):
        """Without that care. A replica may yet carry the step out, so only its key can prevent a second effect."""
        meanings = self._world.program.meanings.values()
        safe = {meaning.step for meaning in meanings if meaning.keyed and meaning.way in (None, "check")}
        for step in row["steps"]:
            doubtful = row["status"] == "in_doubt" and step["status"] == "in doubt"
            if doubtful and step["step"].partition("#")[0] in safe:
                await self._resolve(row, step, self._entry(row, step))

    def _entry(self, row, step):
        """The ledger's entry for a step, since the operation last became a new one."""
        name, order = row["operation"], self._order
        standing = {entry["receipt"] for entry in order.standing(name)}
        for entry in reversed(order.ledger):
            if entry["operation"] != name or entry["n"] < order.born.get(name, 0):
                continue
            if entry["undoes"] and entry["reference"] == step["key"] and entry["receipt"]:
                return entry
            if not entry["undoes"] and entry["step"] == step["step"] and entry["receipt"] in standing:
                return entry
        return None

    async def _resolve(self, row, step, entry, resume=False):
        outcome = {"happened": False}
        if entry is not None:
            value = entry["receipt"]
            if step["step"] in ("body", f"{FORWARDED}#1"):
                value = result_text("Done", entry["amount"], {entry["effect"]: value})
            outcome = {"happened": True, "value": value}
        facts = {"operation": row["operation"], "step": step["step"], **outcome}
        try:
            await self._operations.resolve(row["id"], step=step["step"], resume=resume, **outcome)
            self._order.note("resolved", **facts, resume=resume)
        except OperationError as error:
            self._order.note("not resolved", **facts, why=str(error))

    async def resume(self, row):
        try:
            await self._operations.resume(row["id"])
            self._order.note("resumed", operation=row["operation"])
        except OperationError as error:
            self._order.note("not resumed", operation=row["operation"], status=row["status"], why=str(error))

    async def abandon(self, row, undo=True):
        # If this is a second time, its closing must not be noted before the act that has closed it.
        is_watched = self._world.abandoning.pop(row["id"], None) is not None
        try:
            to_undo = await self._operations.abandon(row["id"], undo=undo)
            self._order.note("abandoning", operation=row["operation"], status=row["status"], undo=undo, steps=to_undo)
            is_watched = True
        except OperationError as error:
            self._order.note("not abandoned", operation=row["operation"], why=str(error))
        if is_watched:
            self._world.abandoning[row["id"]] = self._order, row["operation"]
            self._world.note_closings()
