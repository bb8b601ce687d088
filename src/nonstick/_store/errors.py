"""How a store fails."""


class StoreError(Exception):
    """The store did not answer. A write that fails this way may or may not have been made."""


class RejectedError(StoreError):
    """The store refused a request for its content, or to end a deadlock. It has certainly changed nothing."""


class StoreLostError(StoreError):
    """The store was deleted or replaced under this process, which will not use it again."""


class StoreFullError(Exception):
    """A write's `limit` was reached."""
