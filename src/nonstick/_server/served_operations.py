"""`server.operations`, which follows an included server to the one that serves it."""

from typing import TYPE_CHECKING

from .._operations.operators import Operations
from .served import served

if TYPE_CHECKING:
    from .server import Server


class ServedOperations(Operations):
    __doc__ = Operations.__doc__

    def __init__(self, _owner: "Server") -> None:
        self._owner = _owner
        self._open = _owner._runtime
        self._operator = "operator"

    @property
    def _server(self) -> str:  # type: ignore[override]
        return served(self._owner).name

    def _tool_name(self, tool: str) -> str:
        registry = self._owner._registry
        if tool in registry.tools.entries or tool in registry.prompts.entries:
            return registry.wholes()[served(self._owner)._registry] + tool
        return tool
