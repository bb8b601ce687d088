"""An author's own HTTP routes: how one is declared, which paths it may have, and which one a request is for."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.routing import Route

from .._protocol.overlap import overlap
from .paths import ENDPOINT

_METHOD = re.compile(r"[A-Za-z-]+")


class AuthorRoute(Route):
    """Starlette's class reads the path, and `request.url_for` writes it. `serving_routes` calls the handler."""

    methods: set[str]

    def __init__(
        self,
        path: str,
        handler: Callable[..., Any],
        methods: str | Iterable[str],
        name: str | None,
        *,
        guarded: bool | None,
        scopes: frozenset[str],
    ) -> None:
        if not path.startswith("/") or "?" in path:
            raise ValueError("a route's path starts with '/' and has no query, as in '/hooks/{id}'")
        methods = [methods] if isinstance(methods, str) else list(methods)
        if not methods or not all(isinstance(each, str) and _METHOD.fullmatch(each) for each in methods):
            raise ValueError("methods is a list of HTTP methods, such as ['GET', 'POST']")
        _check_handler(handler)
        try:
            super().__init__(path, handler, methods=methods, name=name)
        except AssertionError as error:  # which is how Starlette refuses an unknown convertor
            raise ValueError(str(error)) from None
        self.guarded = guarded  # it needs a token. None if its author has not said, which leaves it open
        self.scopes = scopes

    def check_beside(self, others: Iterable["AuthorRoute"]) -> None:
        """Refuse a second route for the same requests."""
        for other in others:
            if self.methods & other.methods and _shape(self.path) == _shape(other.path):
                method = min(self.methods & other.methods)
                raise ValueError(f"there is already a route for {method} {other.path}; change the path of one of them")

    def check_apart(self, others: Iterable["AuthorRoute"]) -> None:
        """Refuse a pattern that shares a path with another server's, since the order of includes would pick one."""
        for other in others:
            both_patterns = self.param_convertors and other.param_convertors
            if both_patterns and self.methods & other.methods and overlap(self.path, other.path):
                raise ValueError(f"the routes {self.path} and {other.path} fit the same paths; change one of them")

    def check_reachable(self, reserved: tuple[str, ...]) -> None:
        """`reserved` is how the paths of the server's pages begin."""
        if self.path == ENDPOINT or self.path.startswith((ENDPOINT + "/", *reserved)):
            raise ValueError(f"the server itself answers at {self.path}; give the route another path")


def _check_handler(handler: Callable[..., Any]) -> None:
    if inspect.isclass(handler) or inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("a route is a function that returns a Response; to stream, return a StreamingResponse")
    try:
        inspect.signature(handler).bind("request")
    except TypeError:
        raise TypeError("a route takes one argument, the request; read the rest from request.path_params") from None


def _shape(path: str) -> str:
    """A path without the names of its parameters."""
    return re.sub(r"\{\w+(:str(?=\}))?", "{", path)


@dataclass(frozen=True, slots=True)
class RouteMatch:
    route: AuthorRoute
    parameters: dict[str, Any]


def matching(routes: Sequence[AuthorRoute], path: str) -> list[RouteMatch]:
    """The routes for a path, whatever their methods: fixed paths first, and then patterns as they were declared.

    A closing slash counts only if a route fits as it is. A webhook's sender would not follow a redirect.
    """
    other_form = path.removesuffix("/") if path.endswith("/") else path + "/"
    found = _fitting(routes, path) or _fitting(routes, other_form)
    return sorted(found, key=lambda match: bool(match.parameters))


def _fitting(routes: Sequence[AuthorRoute], path: str) -> list[RouteMatch]:
    found = []
    for route in routes:
        if (match := route.path_regex.fullmatch(path)) is None:
            continue
        try:
            parameters = {name: route.param_convertors[name].convert(text) for name, text in match.groupdict().items()}
        except ValueError:  # such as a number with too many digits
            continue
        found.append(RouteMatch(route, parameters))
    return found
