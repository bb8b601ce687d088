"""What the engine is told about a call. A server needs these from the start, and the engine only when it is used."""

from typing import TYPE_CHECKING

import msgspec

from .._protocol.messages import Json
from .._protocol.request_extensions import NotInherited

if TYPE_CHECKING:
    from .endings import Ending
    from .events import Kind
    from .identity import Identity
    from .kept_calls import KeptCall
    from .operation import Operation
    from .round import Round


class WorkerRun(msgspec.Struct, NotInherited):
    """The request extension of a call that a worker runs without its client, in an operation that it holds."""

    operation: "Operation"
    is_task: bool
    call: "KeptCall | None" = None
    round: "Round | None" = None
    ending: "Ending | None" = None


class RunOptions(msgspec.Struct):
    """How a handler is to be run."""

    name: str
    kind: "Kind" = "tool"
    owner: str = "caller"
    identity: "Identity | None" = None  # set for a `once` call
    arguments: Json | None = None  # to show an operator
    detach: bool = False
    keeps_call: bool = False  # a worker can go on with it, as with any call of the kind "tool"
    scopes: frozenset[str] = frozenset()  # what a request about its task needs
    timeout: float | None = None  # for one run of the handler
    blocking: bool = False  # it runs on a thread, which nothing can interrupt
    effects: bool = True  # false for a tool that only reads
    stepped: bool = False  # its code has steps
    declared: bool = False  # and one has a `@step`, so it never counts as one step itself
    only_steps: bool = False  # its code does nothing but run steps and ask, so it can neither act nor hang between them
    branches: bool = False  # its code starts asyncio tasks
    reads_headers: bool = False  # as far as its code shows
