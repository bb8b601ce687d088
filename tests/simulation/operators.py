"""An operator, who settles doubts from the provider's books and sometimes abandons an operation."""

import json

from nonstick import OperationError

from .replica import server_for
from .surroundings import result_text

OPEN = ("waiting", "stalled", "in_doubt")


class Operator:
    """Its way to the store takes no time and never fails, so that each of its acts has one place in the history."""

    def __init__(self, world):
        self._world = world
        self._operations = server_for(world.program).operations

    async def look(self, when="meanwhile"):
        rows = []
        for row in await self._operations.list(tool="buy"):
            arguments = json.loads(row["arguments"])
            operation = self._world.program.operation(row["caller"], arguments["order"], arguments["cents"])
            shown = {name: row[name] for name in ("id", "status", "caller", "steps", "waiting_for")}
            rows.append(shown | {"operation": operation, "cents": arguments["cents"]})
        self._world.note("listing", when=when, rows=rows)
        return rows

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
        """The ledger's entry for a step, since the operation was last abandoned."""
        standing = {entry["receipt"] for entry in self._world.provider.standing(row["operation"])}
        for record in reversed(self._world.records):
            if record.get("operation") != row["operation"]:
                continue
            if record["type"] == "abandoned":
                break
            if record["type"] == "undo" and record["reference"] == step["key"] and record["receipt"]:
                return record
            if record["type"] == "provider" and record["step"] == step["step"] and record["receipt"] in standing:
                return record
        return None

    async def _resolve(self, row, step, entry, resume=False):
        outcome = {"happened": False}
        if entry is not None:
            value = entry["receipt"]
            if step["step"] == "body":
                value = result_text("Done", entry["amount"], {entry["effect"]: value})
            outcome = {"happened": True, "value": value}
        facts = {"operation": row["operation"], "step": step["step"], **outcome}
        try:
            await self._operations.resolve(row["id"], step=step["step"], resume=resume, **outcome)
            self._world.note("resolved", **facts, resume=resume)
        except OperationError as error:
            self._world.note("not resolved", **facts, why=str(error))

    async def resume(self, row):
        try:
            await self._operations.resume(row["id"])
            self._world.note("resumed", operation=row["operation"])
        except OperationError as error:
            self._world.note("not resumed", operation=row["operation"], status=row["status"], why=str(error))

    async def abandon(self, row, undo=True):
        try:
            to_undo = await self._operations.abandon(row["id"], undo=undo)
            self._world.note("abandoning", operation=row["operation"], status=row["status"], undo=undo, steps=to_undo)
            self._world.abandoning[row["id"]] = row["operation"]
            self._world.note_closings()
        except OperationError as error:
            self._world.note("not abandoned", operation=row["operation"], why=str(error))
