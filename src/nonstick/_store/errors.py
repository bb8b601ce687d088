"""How a store fails."""


class StoreError(Exception):
    """The store did not answer. A write that fails this way may or may not have been made."""


class RejectedError(StoreError):
    """The store refused a request for its content, or to end a deadlock. It has certainly changed nothing."""


class StoreFullError(Exception):
    """A write's `limit` was reached."""
