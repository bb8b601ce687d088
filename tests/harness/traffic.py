"""Watching the writes of operations, and making some of them fail."""

from nonstick._store.base import Store, StoreError
from nonstick._store.rows import OperationWrite


class Traffic:
    """What goes to the store. `mishaps` say what becomes of the writes that have an entry of some type."""

    def __init__(self, monkeypatch):
        self.writes, self.reads, self.mishaps = [], 0, {}
        write, read = Store.write, Store.operation

        async def watched_write(store, first, *others):
            if not isinstance(first, OperationWrite):
                return await write(store, first, *others)
            types = [entry.type for entry in first.entries]
            mishap = next((self.mishaps[each].pop(0) for each in types if self.mishaps.get(each)), None)
            if mishap != "lost" and (made := await write(store, first, *others)):
                self.writes.append(types)
            if mishap is not None:
                raise StoreError(mishap)
            return made

        async def watched_read(store, id):
            self.reads += 1
            return await read(store, id)

        monkeypatch.setattr(Store, "write", watched_write)
        monkeypatch.setattr(Store, "operation", watched_read)
