"""The author's own database, in place of `nonstick._database.transactions`. Its rows go in the provider's ledger."""

from nonstick._database.receipts import Receipt

from .surroundings import current_run

_MISHAPS = ["time out", "lose the reply", "land late", "be slow", "upset the replica"]


class Session:
    def __init__(self, run):
        self._run = run
        self.written = None

    async def write(self, entry):
        """Nothing of it shows until the commit. Meanwhile its replica may be paused, and another may take over."""
        world = self._run.world
        mishap = self._run.mishap("provider", ["be slow", *["decline", "upset the replica"] * 2])
        await world.provider.exchange(self._run, mishap, lambda _: None)
        if mishap == "decline":
            world.provider.enter(self._run, entry, "declined")
            raise world.provider.refusal()
        self.written = entry, world.provider.new_receipt()
        return self.written[1]


class Transactions:
    """A commit wins unless its key has a receipt, however late it comes."""

    def __init__(self, sessions, *, is_async):
        assert is_async

    async def prepare(self, runtime, keep):
        pass

    async def run(self, runtime, key, work, keep, thread):
        run = current_run()
        world, session = run.world, Session(run)
        if key in world.receipts:
            return world.receipts[key]
        value = await work(session)
        entry, receipt = session.written

        def commit(mishap):
            if mishap == "time out":
                world.provider.enter(run, entry, "never arrived")
            elif key in world.receipts:
                world.provider.enter(run, entry, "shut out")
            else:
                world.receipts[key] = Receipt(value, None)
                world.provider.enter(run, entry, "carried out", receipt)
            return world.receipts.get(key)

        return await world.provider.exchange(run, run.mishap("declared", _MISHAPS), commit)

    async def find(self, runtime, key):
        return await self._ask(key, None)

    async def close(self, runtime, key, error, keep):
        return await self._ask(key, Receipt(None, error))

    async def _ask(self, key, fence):
        run = current_run()
        world = run.world

        def look(mishap):
            if fence is not None and mishap != "time out":
                world.receipts.setdefault(key, fence)
            failed = mishap in ("time out", "lose the reply", "land late")
            run.note("receipt", closing=bool(fence), failed=failed)
            return world.receipts.get(key)

        return await world.provider.exchange(run, run.mishap("check", _MISHAPS), look)
