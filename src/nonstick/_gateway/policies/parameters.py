"""What goes by a tool's `Mcp-Param-*` headers: the config's `logParams` and `route`."""

from collections.abc import Iterator

from ..._protocol.headers import header_text
from ..._protocol.messages import Json, Needs
from ..._protocol.mirroring import mirrored
from ..._protocol.request_extensions import SpanTags
from ..config import schema
from ..routed import Forward, Routed

_LONGEST_TAG = 100


class TagSpan:
    """Puts the tool's name, and the parameters that the config lists, on the request's span and log line."""

    needs = Needs.NOTHING

    def __init__(self, log_params: list[str]) -> None:
        self._logged = {name.lower() for name in log_params}

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if request.tool is not None:
            tags = request.extensions[SpanTags]
            tags["gen_ai.tool.name"] = request.tool.public
            if self._logged:
                for name, value in _header_parameters(request):
                    if name in self._logged:
                        tags[f"mcp.param.{name}"] = value[:_LONGEST_TAG]
        return await call_next(request)


class RouteByParameter:
    """Chooses the group of the upstream's URLs that a call goes to."""

    needs = Needs.NOTHING

    def __init__(self, route: schema.Route) -> None:
        self._route = route

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        for name, value in _header_parameters(request):
            if name == self._route.param.lower() and value in self._route.urls:
                request.group = value
        return await call_next(request)


def _header_parameters(request: Routed) -> Iterator[tuple[str, str]]:
    """Names in lower case, and values. Only a header that the tool declares counts: no other is tied to the body."""
    if request.tool is None or not request.tool.mirrors:
        return
    if request.verbatim:
        values = {header: request.header(header) for header, _ in request.tool.mirrors}
    else:
        made = mirrored(request.method, request.params, request.tool.mirrors)
        values = {header: made.get(header) for header, _ in request.tool.mirrors}
    for header, value in values.items():
        if value is not None:
            yield header.lower().removeprefix("mcp-param-"), header_text(header, value.encode("latin-1"))
