"""The service that carries out effects. Its ledger is the truth about what happened."""

from nonstick import ToolError

from .loop import deliver

_TIMEOUT = 0.2
_MISHAPS = ["decline"] * 5 + ["time out"] * 2 + ["lose the reply"] * 3 + ["be slow"] * 3 + ["upset the replica"] * 3


class Provider:
    """It honours keys: a request under a known key gets the first one's receipt, or is declined as that one was."""

    def __init__(self, world):
        self._world = world
        self._keys = {}
        self.ledger = []
        self.unanswered = 0

    def effects(self, operation):
        return {entry["effect"] for entry in self.ledger if entry["operation"] == operation and entry["receipt"]}

    def request(self, run, effect, turn, amount, key):
        """A request that has left its replica arrives, whatever becomes of that replica."""
        world, meaning = self._world, run.replica.program.meanings[effect]
        entry = {
            "run": run.number,
            "operation": run.operation,
            "effect": effect,
            "step": f"{meaning.step}#{turn}" if meaning.step else "body",
            "amount": amount,
            "key": key,
            "retry": meaning.retry,
            "questions": [text.format(cents=run.cents, price=run.price) for text in meaning.questions],
            "choice": meaning.choice is not None and run.replica.program.blocks[meaning.choice].steps[0].effect,
            "refusal": meaning.refusal,
        }
        reply = run.replica.loop.create_future()
        mishap = world.mishap("provider", _MISHAPS)
        delay = world.random.choice([0.4, 1.5]) if mishap == "be slow" else world.latency()
        self.unanswered += 1
        world.loop.call_later(delay, self._arrive, run.replica, entry, mishap, reply)
        return reply

    def _arrive(self, replica, entry, mishap, reply):
        world = self._world
        outcome, receipt = self._decide(entry, mishap)
        entry |= {"outcome": outcome, "receipt": receipt}
        entry["n"] = world.note("provider", **entry)
        self.ledger.append(entry)
        if mishap == "upset the replica":
            world.upset(replica)
        if mishap in ("time out", "lose the reply"):
            world.loop.call_later(_TIMEOUT, self._answer, reply, TimeoutError())
        else:
            world.loop.call_later(world.latency(), self._answer, reply, receipt or ToolError("Declined."))

    def _decide(self, entry, mishap):
        key = entry["key"]
        if mishap == "time out":
            return "never arrived", None
        if key in self._keys:
            # As a rate limit does, this refusal comes before the key is looked up, and speaks only for this request.
            if self._keys[key] is None or (mishap == "decline" and entry["retry"]):
                return "declined", None
            return "recognised", self._keys[key]
        receipt = None if mishap == "decline" else f"receipt-{len(self.ledger) + 1}"
        if key is not None:
            self._keys[key] = receipt
        return "carried out" if receipt else "declined", receipt

    def _answer(self, reply, outcome):
        self.unanswered -= 1
        deliver(reply, outcome)
