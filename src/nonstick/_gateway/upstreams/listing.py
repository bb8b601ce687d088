"""One list of one upstream."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..._protocol.messages import Json
from ..routed import UpstreamTool
from .errors import NotConnectedError

# For each list: its member in a result, and the member that tells its items apart.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "skills/list": ("skills", "uri"),
}

FRESH_FOR = 60  # how long a list is routed by without fetching it again
BORROWED = "nonstick/borrowed"  # marks a page that came from the catalogue, and not from the caller's own child

# From an upstream's tools by name to those that exist for callers.
Admit = Callable[[dict[str, Json]], dict[str, UpstreamTool]]


@dataclass(slots=True)
class Listing:
    """All pages of one list, or the result of discovery. `tools` are those of `items` that the config admits."""

    items: dict[str, Json] = field(default_factory=dict)
    tools: dict[str, UpstreamTool] = field(default_factory=dict)
    withheld: frozenset[str] = frozenset()  # the tools that would be among them, if their pins were accepted
    borrowed: bool = False  # another caller's child gave it, so nothing is routed by it
    received: list[Json] = field(default_factory=list)  # the items as the upstream wrote them
    ttl: int = FRESH_FOR * 1000
    public: bool = True
    offered: bool = True
    not_connected: NotConnectedError | None = None  # why this only stands in for the upstream's own
    at: float = field(default_factory=time.monotonic)

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self.at + FRESH_FOR

    def is_overtaken_by(self, other: "Listing | None") -> bool:
        """Whether the upstream has already given `other`, though it was asked for this list first."""
        return other is not None and other.offered and not other.borrowed and self.at < other.at
