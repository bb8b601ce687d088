"""An included server's middleware, as one middleware of the server that includes it.

It sees only the requests for its own entries, under the names that it knows. Its `call_next` puts the prefix back, so
handlers, sealed state and the store know only the names that clients use.
"""

from collections.abc import Awaitable, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from .._inbound.service import answering
from .._operations.run_options import WorkerRun
from .._protocol.errors import NotFoundError, ProtocolError, ToolError, unknown_name
from .._protocol.messages import APPS, Handler, Json, Middleware, Needs, Prebuilt, Request, declares
from .._protocol.paging import read_cursor
from .._runtime.pacing import paced
from .._runtime.runtime import Settings
from .catalogue import Catalogue
from .entries import CatalogueEntry, HandlerEnvironment
from .environments import own_middleware
from .pipeline import layered
from .registry import Registry

# The catalogue that each list shows, and what its items are sorted by.
_LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("templates", "uriTemplate"),
}
_REFUSALS = (400, 401, 403, 404)  # of a caller, and not of a moment


def composed_middleware(served: Registry, environments: Mapping[Registry, HandlerEnvironment]) -> list[Middleware]:
    first: list[Middleware] = [_Answering(served.settings)]
    if any(tool.view and served.origin(tool) is not served for tool in served.tools.entries.values()):
        first.append(_CallsFromViews(served))
    return first + _middleware(served, environments)


def _middleware(registry: Registry, environments: Mapping[Registry, HandlerEnvironment]) -> list[Middleware]:
    layers = own_middleware(registry)
    for inner in registry.includes:
        if further := _middleware(inner, environments):
            layers.append(_Included(registry, inner, further, environments))
    return layers


class _Answering:
    """Says which server is answering, since the one that a handler knows may be a part of several."""

    needs = Needs.NOTHING

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def __call__(self, request: Request, call_next: Handler) -> Json:
        token = answering.set(self._settings)
        try:
            return await call_next(request)
        finally:
            answering.reset(token)


class _CallsFromViews:
    """A view may call a tool by the name that its own server knows. Middleware then sees the name with its prefix."""

    needs = Needs.PARAMS

    def __init__(self, served: Registry) -> None:
        self._served = served

    def __call__(self, request: Request, call_next: Handler) -> Awaitable[Json]:
        name, tools = request.params.get("name"), self._served.tools.entries
        from_view = request.method == "tools/call" and declares(request.capabilities, "extensions", APPS)
        if from_view and type(name) is str and name not in tools and request.extensions.get(WorkerRun) is None:
            with_views = {self._served.origin(tool) for tool in tools.values() if tool.view}
            parts = self._served.parts()
            names = {parts[part] + name for part in with_views if name in part.tools.entries}
            # Mirrored headers are checked by the name that was sent, so those of such a tool would go unchecked.
            if len(names) == 1 and not tools[name := names.pop()].signature.mirrors:
                request = _renamed(request, name)
        return call_next(request)


class _Included:
    needs = Needs.NAME | Needs.PARAMS | Needs.RESULT

    def __init__(
        self,
        outer: Registry,
        inner: Registry,
        middleware: list[Middleware],
        environments: Mapping[Registry, HandlerEnvironment],
    ) -> None:
        self._outer = outer
        self._inner = inner
        self._prefix = outer.includes[inner]
        self._parts = inner.parts()
        self._middleware = middleware
        self._environment = environments[inner]

    async def __call__(self, request: Request, call_next: Handler) -> Json:
        if request.method in _LISTS:
            return await self._list(request, await call_next(request))
        if not self._claims(request):
            return await call_next(request)
        if (name := _name_in(request)) is not None:
            request = _renamed(request, name.removeprefix(self._prefix))
        return await self._through_middleware(request, partial(self._pass_on, call_next))

    def _claims(self, request: Request) -> bool:
        """A name that nobody has is its to answer if it has its prefix, since its middleware may offer tools."""
        if (entry := _target(self._outer, request)) is not None:
            return self._owns(entry)
        name = _name_in(request)
        return name is not None and name.startswith(self._prefix) and bool(_named(self._inner, request).entries)

    def _owns(self, entry: CatalogueEntry | None) -> bool:
        return entry is not None and self._outer.origin(entry) in self._parts

    async def _through_middleware(self, request: Request, core: Handler) -> Json:
        before = request.extensions.get(HandlerEnvironment)
        request.extensions.add(self._environment)  # for `run_operation`
        try:
            return await layered(self._middleware, core)(request)
        except Exception as error:
            self._environment.raise_if_tool_error(error)
            raise
        finally:
            request.extensions.add(before)

    async def _pass_on(self, call_next: Handler, request: Request) -> Json:
        """The middleware may have changed the request. It still gets no further than its own server's entries."""
        if request.method in _LISTS:
            return await self._own_list(request)
        if (name := _name_in(request)) is not None:
            request = _renamed(request, self._prefix + name)
        if (entry := _target(self._outer, request)) is None or self._owns(entry):
            return await call_next(request)
        if name is None:
            raise NotFoundError(entry.key)
        raise unknown_name(entry.kind, name)

    async def _own_list(self, request: Request) -> Json:
        """Whole, in one page."""
        catalogue: Catalogue[Any] = getattr(self._inner, _LISTS[request.method][0])
        shown = sorted(catalogue.shown(request.caller), key=lambda entry: entry.key)
        listed = [entry.listing() async for entry in paced(shown)]
        return Prebuilt({catalogue.member: listed} | self._inner.hints(catalogue.varies))

    async def _list(self, request: Request, page: Json) -> Json:
        """Replace its entries on a page by what its middleware makes of its list, within that page's range of keys."""
        attribute, key = _LISTS[request.method]
        if not getattr(self._inner, attribute).entries:
            return page
        catalogue: Catalogue[Any] = getattr(self._outer, attribute)
        page = page.thaw() if type(page) is Prebuilt else page
        items = [item for item in page[catalogue.member] if not self._owns(catalogue.entries.get(item[key]))]
        after, last = read_cursor(request.params.get("cursor")), read_cursor(page.get("nextCursor"))
        for item in await self._listed(request, catalogue.member):
            if key == "name":
                item = item | {"name": self._prefix + item["name"]}
            entry = catalogue.entries.get(item[key])
            may_show = entry is None or (self._owns(entry) and entry.shown_to(request.caller))
            if may_show and after < item[key] and (not last or item[key] <= last):
                items.append(item)
        return page | {catalogue.member: sorted(items, key=itemgetter(key))}

    async def _listed(self, request: Request, member: str) -> list[Json]:
        """A caller whom its middleware refuses sees none of its entries, and still sees the others."""
        params = {name: value for name, value in request.params.items() if name != "cursor"}
        try:
            listed = await self._through_middleware(replace(request, params=params), self._own_list)
        except ToolError:
            return []
        except ProtocolError as error:
            if error.status not in _REFUSALS:
                raise
            return []
        items: list[Json] = Prebuilt(listed).thaw().get(member, [])  # a copy, which outer middleware may change
        return items


def _reference(request: Request) -> Json:
    """What holds the name or the URI that a request is about."""
    if request.method != "completion/complete":
        return request.params
    reference = request.params.get("ref")
    return reference if isinstance(reference, dict) else {}


def _name_in(request: Request) -> str | None:
    """That of the tool or prompt which it is about."""
    reference = _reference(request)
    completes_prompt = request.method == "completion/complete" and reference.get("type") == "ref/prompt"
    if (completes_prompt or request.method in ("tools/call", "prompts/get")) and isinstance(reference.get("name"), str):
        return str(reference["name"])
    return None


def _renamed(request: Request, name: str) -> Request:
    if request.method == "completion/complete":
        return replace(request, params=request.params | {"ref": request.params["ref"] | {"name": name}})
    return replace(request, params=request.params | {"name": name})


def _named(registry: Registry, request: Request) -> Catalogue[Any]:
    return registry.tools if request.method == "tools/call" else registry.prompts


def _target(registry: Registry, request: Request) -> CatalogueEntry | None:
    """The entry that would answer a request."""
    if (name := _name_in(request)) is not None:
        return _named(registry, request).entries.get(name)
    if not isinstance(uri := _reference(request).get("uri"), str):
        return None
    if request.method == "completion/complete":
        return registry.resources.entries.get(uri) or registry.templates.entries.get(uri)
    if request.method == "resources/read" and (found := registry.match(uri)) is not None:
        return found[0]
    return None
