"""What tool search and code mode share: a short list in front of the catalogue, and `search_tools`."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from .._operations.run_options import WorkerRun
from .._protocol.envelope import encode, mapping
from .._protocol.errors import INVALID_PARAMS, ProtocolError, ToolError, error_result
from .._protocol.messages import Handler, Json, Needs, Request, structured_result
from .._protocol.request_extensions import SpanTags
from .._runtime.runtime import Runtime
from .._server.signature import Signature
from .text import first_sentence, prose
from .view import View, Views, read_only

if TYPE_CHECKING:
    from .meaning import Model

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
SEARCH = "search_tools"


class OwnTool:
    """A tool of the middleware itself. `parameters` is a function that has its parameters, and is never called."""

    def __init__(self, name: str, description: str, parameters: Any, **rest: Json) -> None:
        self.name = name
        self._signature = Signature(parameters, None)
        self.listing = {"name": name, "description": description, "inputSchema": self._signature.schema} | rest

    def arguments(self, request: Request) -> Json:
        return self._signature.bind(mapping(request.params, "arguments"), [])


def _search_parameters(
    query: Annotated[str, Field(max_length=1000, description="What you want to do, in a few words, or tool names.")],
    limit: Annotated[int, Field(ge=1, le=50)] = 5,
    detail: Annotated[Literal["full", "brief"], Field(description="brief leaves out the schemas.")] = "full",
) -> None: ...


def search_tool(then: str) -> OwnTool:
    description = (
        "Find tools. This server has more than are listed, so search before you decide that something cannot be done. "
        f"Gives the best matches first; if none fits, try other words. {then}"
    )
    return OwnTool(SEARCH, description, _search_parameters, annotations={"readOnlyHint": True, "openWorldHint": False})


class SearchFacade:
    """Middleware that lists a few tools of its own in place of the catalogue."""

    needs = Needs.NAME | Needs.PARAMS | Needs.RESULT
    _whole_server = True  # so an included server cannot have it

    def __init__(
        self,
        own: Sequence[OwnTool],
        pinned: str | Iterable[str],
        semantic: bool,
        model: str | os.PathLike[str],
        apps: bool = True,
    ) -> None:
        self._apps = apps
        self._own = {tool.name: tool for tool in own}
        self._pinned = (pinned,) if isinstance(pinned, str) else tuple(pinned)
        if not all(isinstance(name, str) for name in self._pinned):
            raise ValueError('pinned takes the names of tools, or patterns such as "files_*".')
        if not semantic and model != DEFAULT_MODEL:
            raise ValueError("A model is used only by semantic search. Turn that on too, or leave the model out.")
        self._model = _load(model) if semantic else None

    async def __call__(self, request: Request, call_next: Handler) -> Json:
        if (runtime := request.extensions.get(Runtime)) is None:
            raise TypeError(f"{type(self).__name__} works only inside a server: server.middleware(...).")
        views = runtime.local(self, lambda: Views(self._pinned, self._apps, self._model, runtime))
        if request.method == "tools/list":
            if request.params.get("cursor") not in (None, ""):
                raise ProtocolError(INVALID_PARAMS, "This list has one page. List again without a cursor.")
            view, hints = await views.of(request, call_next)
            if self._model is not None:
                _ = view.index  # a search is likely to follow, and embedding takes a while
            kept = [tool for tool in view.kept if tool["name"] not in self._own]
            return {"tools": [*(tool.listing for tool in self._own.values()), *kept]} | hints
        name = request.params.get("name") if request.method == "tools/call" else None
        # A worker has the call that reached its tool, even if that tool has the name of one of ours.
        if type(name) is not str or name not in self._own or request.extensions.get(WorkerRun) is not None:
            return await call_next(request)
        request.extensions[SpanTags]["gen_ai.tool.name"] = name
        try:
            arguments = self._own[name].arguments(request)
        except ToolError as error:
            return error_result(str(error))
        view, _ = await views.of(request, call_next)
        if name == SEARCH:
            return await self._search(view, **arguments)
        return await self._call_own_tool(runtime, view, request, arguments, call_next)

    async def _search(self, view: View, query: str, limit: int, detail: str) -> Json:
        tools = [self._search_entry(view, tool, detail == "brief") for tool in await view.search(query, limit)]
        found: Json = {"tools": tools}
        if not tools:
            found["advice"] = f"None of the {len(view.offered)} tools matches. Try other words."
        return structured_result(encode(found))

    def _search_entry(self, view: View, tool: Json, brief: bool) -> Json:
        entry = {"name": tool["name"], "description": tool.get("description", ""), "readOnly": read_only(tool)}
        if brief:
            return entry | {"description": first_sentence(prose(tool, "description"))[:200]}
        return entry | {"inputSchema": tool.get("inputSchema", {"type": "object"})}

    async def _call_own_tool(
        self, runtime: Runtime, view: View, request: Request, arguments: Json, call_next: Handler
    ) -> Json:
        """Serve a call of one of the other own tools."""
        raise NotImplementedError


def _load(source: str | os.PathLike[str]) -> "Model":
    try:
        from .meaning import Model
    except ImportError as error:
        raise ImportError(f"Semantic search cannot import {error.name}. Run: pip install 'nonstick[search]'") from None
    return Model(source)
