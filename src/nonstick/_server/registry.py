"""Everything that a server offers: what its author has declared on it, and on the servers that it includes.

The catalogues hold both, under the names that clients see. So whatever is declared is added to this registry and to
each one that includes it, or else, if any of them has a clash, to none.
"""

import logging
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .._auth.resource import WELL_KNOWN
from .._auth.verifier import Auth
from .._handles.handle import Kind
from .._limits import RateLimit, seconds
from .._pages.sections import PageSection
from .._protocol.messages import APPS, TASKS, Json, Middleware, Needs, needs_of
from .._protocol.templates import normalized
from .._runtime.runtime import Settings
from . import apps
from .catalogue import Catalogue, VisibilityRule, prefixed, restricted
from .entries import CatalogueEntry
from .handle_types import HandleTypes
from .prompts import Prompt
from .resources import CacheScope, Resource, cache_hints
from .settings import SettingError
from .tools import Tool

if TYPE_CHECKING:
    from .._credentials.services import ThirdParty
    from .._inbound.routes import AuthorRoute

Change = Callable[[], None]  # one that has been checked, and cannot fail

log = logging.getLogger("nonstick")

# Pages that a server may come to have after a route was declared.
_ACCOUNT_PAGES = ("/account/connect", "/account/confirm/")
DEFAULT_TTL = 60


class Registry:
    def __init__(self, settings: Settings, auth: Auth | None, ttl: float | timedelta, scope: CacheScope | None) -> None:
        cache_hints(ttl, scope or "private")
        self.settings = settings
        self.auth = auth
        page_size = settings.limits.page_size
        self.tools = Catalogue[Tool]("tool", "tools", page_size)
        self.prompts = Catalogue[Prompt]("prompt", "prompts", page_size)
        self.resources = Catalogue[Resource]("resource", "resources", page_size)
        self.templates = Catalogue[Resource]("resource template", "resourceTemplates", page_size)
        self.fixed_uris: dict[str, Resource] = {}  # the resources again, by their normalized URIs
        self.services: dict[str, ThirdParty] = {}
        self.routes: list[AuthorRoute] = []
        self.sections: list[PageSection] = []
        self.thread_cleanups: list[Callable[[], object]] = []
        self.handle_types = HandleTypes(self)
        self.kinds = self.handle_types.usable[self]

        self.includes: dict[Registry, str] = {}  # each with its prefix
        self.included_by: list[Registry] = []
        self._origins: dict[int, Registry] = {}  # of included entries and routes, by their ids

        # These are its own alone.
        self.lifespans: list[Callable[[], Any]] = []
        self.middleware: list[Middleware] = []
        # Its one map is `server.dependency_overrides`, which a test may replace while the server runs.
        self.dependency_overrides = ChainMap[Callable[..., Any], Callable[..., Any]]()
        self.visible: VisibilityRule | None = None
        self.instructions: str | None = None
        self.changing_lists = False
        self.client_logs = False
        self.confirm_by_link = False
        self.rate_limits: Sequence[RateLimit] = ()
        self.ignored_arguments: tuple[str, ...] = ()
        self._ttl = ttl
        self._scope = scope

    @property
    def catalogues(self) -> Sequence[Catalogue[Any]]:
        return self.tools, self.prompts, self.resources, self.templates

    def parts(self) -> dict["Registry", str]:
        """This registry and all that it includes, at any depth, each with the whole prefix that it has here."""
        found = {self: ""}
        for inner, prefix in self.includes.items():
            found |= {part: prefix + further for part, further in inner.parts().items()}
        return found

    def wholes(self) -> dict["Registry", str]:
        """This registry and all that include it, at any depth, each with the whole prefix that it has there."""
        found = {self: ""}
        for outer in self.included_by:
            found |= {whole: further + outer.includes[self] for whole, further in outer.wholes().items()}
        return found

    def origin(self, declared: "CatalogueEntry | AuthorRoute") -> "Registry":
        """The registry of the server on which it was declared."""
        return self._origins.get(id(declared), self)

    def all_kinds(self) -> list[Kind]:
        return [kind for kind, _ in self.handle_types.declared.values()]

    def all_instructions(self) -> str:
        """Its own, and then those of its parts, which know their tools by the names without a prefix."""
        notes = []
        for part, prefix in self.parts().items():
            if part.instructions and prefix:
                notes.append(f"About the tools and prompts whose names begin with {prefix}:\n{part.instructions}")
            elif part.instructions:
                notes.append(part.instructions)
        return "\n\n".join(dict.fromkeys(notes))

    def add(self, entry: CatalogueEntry) -> None:
        for model in entry.signature.handles:
            self.handle_types.require(model)
        if entry.scopes and self.auth is None:
            raise ValueError("scopes are granted by tokens, so the server needs auth: Server(name, auth=...)")
        _apply(list(self._offering(entry, self)))

    def add_kind(self, kind: Kind) -> None:
        _apply([whole._adding_kind(kind, prefix, self) for whole, prefix in self.wholes().items()])

    def add_service(self, service: "ThirdParty") -> None:
        _apply([whole._adding_service(service) for whole in self.wholes()])

    def add_route(self, route: "AuthorRoute") -> None:
        if route.guarded and self.auth is None:
            raise ValueError("it requires a token, so the server needs auth: Server(name, auth=...)")
        _apply([whole._adding_route(route, self) for whole in self.wholes()])

    def add_thread_cleanup(self, function: Callable[[], object]) -> None:
        for whole in self.wholes():
            if function not in whole.thread_cleanups:
                whole.thread_cleanups.append(function)

    def add_middleware(self, middleware: Middleware) -> None:
        if self.included_by:
            _check_includable(middleware)
        self.middleware.append(middleware)

    def include(self, inner: "Registry", prefix: str) -> None:
        for part in inner.parts():
            for middleware in part.middleware:
                _check_includable(middleware)
        changes = [each for whole, outer in self.wholes().items() for each in whole._including(inner, outer + prefix)]
        for catalogue in inner.catalogues:
            for entry in catalogue.entries.values():
                changes += self._offering(prefixed(entry, prefix), inner.origin(entry))
        self.includes[inner] = prefix
        inner.included_by.append(self)
        _apply(changes)
        for function in inner.thread_cleanups:
            self.add_thread_cleanup(function)
        for whole in self.wholes():
            whole.changing_lists |= inner.changing_lists
            whole._share_kinds()
            for catalogue in whole.catalogues:
                catalogue.forget()

    def _including(self, inner: "Registry", prefix: str) -> Iterator[Change]:
        for kind, origin in inner.handle_types.declared.values():
            yield self._adding_kind(kind, prefix, origin)
        for service in inner.services.values():
            yield self._adding_service(service)
        for route in inner.routes:
            yield self._adding_route(route, inner.origin(route))

    def _offering(self, entry: CatalogueEntry, origin: "Registry") -> Iterator[Change]:
        if self.visible is not None:
            entry = restricted(entry, self.visible)
        yield self._adding(entry, origin)
        for outer in self.included_by:
            yield from outer._offering(prefixed(entry, outer.includes[self]), origin)

    def _adding(self, entry: CatalogueEntry, origin: "Registry") -> Change:
        catalogue = self._catalogue_for(entry)
        catalogue.check(entry)
        if isinstance(entry, Resource) and (self.includes or origin is not self):
            self._check_apart(entry, origin)

        def add() -> None:
            catalogue.add(entry)
            if origin is not self:
                self._origins[id(entry)] = origin
            if isinstance(entry, Resource) and not entry.template.variables:
                self.fixed_uris.setdefault(normalized(entry.key), entry)

        return add

    def _catalogue_for(self, entry: CatalogueEntry) -> Catalogue[Any]:
        if isinstance(entry, Resource):
            return self.templates if entry.template.variables else self.resources
        return self.tools if isinstance(entry, Tool) else self.prompts

    def _check_apart(self, resource: Resource, origin: "Registry") -> None:
        """Which server answers for a URI must not depend on the order of includes."""
        from .._protocol.overlap import overlap

        if resource.template.variables:
            rivals = [each for each in self.templates.entries.values() if overlap(each.key, resource.key)]
        else:
            rivals = [each] if (each := self.fixed_uris.get(normalized(resource.key))) else []
        for rival in rivals:
            if self.origin(rival) is not origin:
                raise ValueError(f"{resource.key!r} and {rival.key!r} fit the same URIs; change one of them")

    def _adding_kind(self, kind: Kind, prefix: str, origin: "Registry") -> Change:
        if prefix:
            kind = replace(kind, name=prefix + kind.name)
        entries = (entry for catalogue in self.catalogues for entry in catalogue.entries.values())
        self.handle_types.check(kind, origin, (entry for entry in entries if self.origin(entry) is self))

        def add() -> None:
            self.handle_types.declared[kind.name] = kind, origin
            self._share_kinds()

        return add

    def _share_kinds(self) -> None:
        for part in self.parts():
            self.handle_types.share(part, part.parts())

    def _adding_service(self, service: "ThirdParty") -> Change:
        from .._credentials.connections import Connections

        if self.services.get(service.name, service) != service:
            raise ValueError(f"there is already another service named {service.name!r}")

        def add() -> None:
            if not self.services:
                self.sections.append(Connections(self.services))
            self.services[service.name] = service

        return add

    def _adding_route(self, route: "AuthorRoute", origin: "Registry") -> Change:
        reserved = (*_ACCOUNT_PAGES, *(prefix for section in self.sections for prefix in section.prefixes))
        route.check_reachable((*reserved, WELL_KNOWN) if self.auth else reserved)
        route.check_beside(self.routes)
        route.check_apart(each for each in self.routes if self.origin(each) is not origin)

        def add() -> None:
            self.routes.append(route)
            self._origins[id(route)] = origin

        return add

    def match(self, uri: str) -> tuple[Resource, Json] | None:
        """A fixed URI, or else the first template that fits, with its variables."""
        found = self._first_fit(uri)
        if found is None and "#" in uri:
            return self._first_fit(uri.partition("#")[0])
        return found

    def _first_fit(self, uri: str) -> tuple[Resource, Json] | None:
        if fixed := self.resources.entries.get(uri) or self.fixed_uris.get(normalized(uri)):
            return fixed, {}
        for resource in self.templates.entries.values():
            if (variables := resource.template.match(uri)) is not None:
                return resource, variables
        return None

    def check_views(self) -> None:
        for tool in self.tools.entries.values():
            if (uri := tool.view) is None or uri in self.resources.entries:
                continue
            if all(each.template.match(uri) is None for each in self.templates.entries.values()):
                raise SettingError(f"The tool {tool.name!r} names a missing view. Add @server.resource({uri!r}).")

    def warn_of_open_routes(self) -> None:
        for route in self.routes:
            if self.auth is not None and route.guarded is None:
                log.warning(
                    "The route %s is open to anyone, though the server has auth. "
                    "Give it auth=True to require a token, or auth=False if it is meant to be open.",
                    route.path,
                )

    def hints(self, varies: bool) -> Json:
        """A list may go in a shared cache only if nothing could make it differ between callers."""
        parts = self.parts()
        ttl = min(seconds(part._ttl) for part in parts if part is self or part._ttl != DEFAULT_TTL)
        if varies or any(part._is_private for part in parts):
            return cache_hints(ttl, "private")
        return cache_hints(ttl, "public")

    @property
    def _is_private(self) -> bool:
        if self._scope is not None:
            return self._scope == "private"
        return self.auth is not None or bool(self.middleware)

    def capabilities(self) -> Json:
        changes = {"listChanged": True} if self.changing_lists else {}
        may_detach = any(tool.task or tool.signature.uses_context for tool in self.tools.entries.values())
        extensions: Json = {TASKS: {}} if may_detach else {}
        if any(tool.view for tool in self.tools.entries.values()):
            extensions[APPS] = {"mimeTypes": [apps.MIME_TYPE]}
        offers = {
            "tools": (self.tools.entries, changes),
            "prompts": (self.prompts.entries, changes),
            "resources": (self.resources.entries or self.templates.entries, changes | {"subscribe": True}),
            "completions": (self.prompts.entries or self.templates.entries, {}),
            "logging": (any(part.client_logs for part in self.parts()), {}),
            "extensions": (extensions, extensions),
        }
        return {name: details for name, (offered, details) in offers.items() if offered}

    def scopes(self) -> frozenset[str]:
        """All that its entries need."""
        return frozenset().union(*(entry.scopes for each in self.catalogues for entry in each.entries.values()))

    def state_reason(self) -> str | None:
        """Why replicas of this server need a shared store, if that can be known before it runs."""
        reasons = [f"the handle type {name}" for name in self.handle_types.declared]
        reasons += [f"the tool {tool.name}" for tool in self.tools.entries.values() if tool.once or tool.task]
        reasons += [_name(each) for part in self.parts() for each in part.middleware if Needs.STORE in needs_of(each)]
        reasons += [f"the service {name}" for name in self.services]
        if self.confirm_by_link:
            reasons.append("confirming by link")
        if self.rate_limits:
            reasons.append("a rate limit")
        return reasons[0] if reasons else None


def _apply(changes: list[Change]) -> None:
    for change in changes:
        change()


def _name(middleware: Middleware) -> str:
    return getattr(middleware, "__name__", type(middleware).__name__)


def _check_includable(middleware: Middleware) -> None:
    if getattr(middleware, "_whole_server", False):
        raise ValueError(f"{_name(middleware)} acts on a whole endpoint, so add it to the server that is served")
