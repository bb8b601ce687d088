"""The service that carries out effects, takes them back and can be asked. Its ledger is the truth."""

from nonstick import ToolError

from .loop import deliver

TIMEOUT = 0.2
_MISHAPS = [
    *["decline"] * 5,
    *["time out", "land late"] * 2,
    *["lose the reply", "be slow", "upset the replica"] * 3,
]
_CHECK_MISHAPS = ["time out"] * 4 + ["be slow"] * 2 + ["upset the replica"]


class DeclinedError(Exception):
    """A service layer's own exception, for `Server(tool_errors=)`."""


class Provider:
    """It honours keys: a request under a known key gets the first one's receipt, or is declined as that one was."""

    def __init__(self, world):
        self._world = world
        self._keys = {}
        self._receipts = 0

    def new_receipt(self):
        self._receipts += 1
        return f"receipt-{self._receipts}"

    def refusal(self):
        return (DeclinedError if self._world.program.own_errors else ToolError)("Declined.")

    def enter(self, run, entry, outcome, receipt=None):
        entry |= {"outcome": outcome, "receipt": receipt}
        entry["n"] = run.order.note("undo" if entry["undoes"] else "provider", **entry)
        run.order.ledger.append(entry)

    def request(self, run, entry):
        def decide(mishap):
            self.enter(run, entry, *self._decide(entry, mishap))
            return entry["receipt"] or self.refusal()

        kind = "declared" if entry["tries"] or entry["undoes"] else "provider"
        return self.exchange(run, run.mishap(kind, _MISHAPS), decide)

    def ask(self, run, entry):
        """The receipt under the entry's key, if there is one by the time that the question arrives."""
        mishap = run.mishap("check", _CHECK_MISHAPS)
        return self.exchange(run, mishap, lambda _: self._check(run, entry, mishap))

    def _check(self, run, entry, mishap):
        receipt = self._keys.get(entry["key"])
        answer = "none" if mishap in ("time out", "lose the reply", "land late") else "yes" if receipt else "no"
        facts = {name: entry[name] for name in ("run", "operation", "effect", "step", "key", "undoes")}
        run.order.note("check", **facts, answer=answer)
        return receipt

    def exchange(self, run, mishap, decide):
        """A request that has left its replica arrives, whatever becomes of that replica."""
        world, reply = self._world, run.replica.loop.create_future()
        slow = world.random.choice([0.4, 0.7, 1.5]) if mishap in ("be slow", "land late") else 0
        there = world.random.choice([0, slow]) if mishap == "be slow" else slow

        def arrive():
            outcome = decide(mishap)
            if mishap == "upset the replica":
                world.upset(run.replica)
            if mishap in ("time out", "lose the reply"):
                world.loop.call_later(TIMEOUT, answer, TimeoutError())
            else:
                world.loop.call_later(slow - there + world.latency(), answer, outcome)

        def answer(outcome):
            run.order.unanswered -= 1
            deliver(reply, outcome)

        run.order.unanswered += 1
        world.loop.call_later(there + world.latency(), arrive)
        if mishap == "land late":
            world.loop.call_later(TIMEOUT, deliver, reply, TimeoutError())
        return reply

    def _decide(self, entry, mishap):
        key = entry["key"]
        if mishap == "time out":
            return "never arrived", None
        if key in self._keys:
            # As a rate limit does, this refusal comes before the key is looked up, and speaks only for this request.
            if self._keys[key] is None or (mishap == "decline" and entry["way"] in ("retry", "tries")):
                return "declined", None
            return "recognised", self._keys[key]
        receipt = None if mishap == "decline" else self.new_receipt()
        # A gateway's upstream declines with a 429, which it does not remember.
        if key is not None and (receipt or self._world.program.host != "gateway"):
            self._keys[key] = receipt
        return "carried out" if receipt else "declined", receipt
