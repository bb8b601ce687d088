"""`Server(rate_limits=)`."""

import logging
from collections.abc import Iterable, Sequence

import msgspec

from .._limits import RateLimit
from .._operations.run_options import WorkerRun
from .._protocol.envelope import string
from .._protocol.messages import Handler, Json, Needs, Request
from .._protocol.request_extensions import SpanTags
from .._protocol.tags import selects
from .._runtime.rates import RateLimiter, counts_completions
from .._runtime.runtime import Runtime
from .catalogue import Catalogue
from .tools import Tool

log = logging.getLogger("nonstick")


def checked_rates(given: RateLimit | Iterable[RateLimit]) -> list[RateLimit]:
    """They are checked as a gateway's config is."""
    rates = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(rate, RateLimit) for rate in rates):
        raise TypeError("rate_limits takes a list such as [RateLimit(calls=60, seconds=60)].")
    try:
        return msgspec.convert([msgspec.structs.asdict(rate) for rate in rates], list[RateLimit])
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}.".replace("`$", "`rate_limits")) from None


class CountCalls:
    """The innermost middleware, so that it counts each call of a script, and none that another layer has refused."""

    needs = Needs.NAME | Needs.STORE

    def __init__(self, runtime: Runtime, rates: Sequence[RateLimit], tools: Catalogue[Tool]) -> None:
        self._limiter = RateLimiter(runtime)
        self._rates = rates
        self._tools = tools
        for rate in rates:
            if not counts_completions(rate) and not any(_covers(rate, tool) for tool in tools.entries.values()):
                log.warning("RateLimit(tools=%r) matches no tool, so it limits nothing.", rate.tools)

    async def __call__(self, request: Request, call_next: Handler) -> Json:
        # A worker's call was counted when it came.
        if request.method == "tools/call" and request.extensions.get(WorkerRun) is None:
            tool = self._tools.find(string(request.params, "name"), request.caller)
            if (tags := request.extensions.get(SpanTags)) is not None:  # so that a refusal is counted under its tool
                tags["gen_ai.tool.name"] = tool.name
            rates = [rate for rate in self._rates if _covers(rate, tool)]
            await self._limiter.charge(rates, request.caller, tool.name)
        elif request.method == "completion/complete":
            await self._limiter.charge_completion(self._rates, request.caller)
        return await call_next(request)


def _covers(rate: RateLimit, tool: Tool) -> bool:
    return selects([rate.tools] if isinstance(rate.tools, str) else rate.tools, tool.name, tool.tags)
