"""The config's `rateLimits`."""

from ..._operations.run_options import WorkerRun
from ..._protocol.messages import Json, Needs
from ..._runtime.rates import RateLimiter
from ..._runtime.runtime import Runtime
from ..routed import Forward, Routed


class RateLimits:
    """One for all upstreams, since a limit may cover tools of several."""

    needs = Needs.NAME | Needs.STORE

    def __init__(self, runtime: Runtime) -> None:
        self.limiter = RateLimiter(runtime)

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        # A worker's call was counted when it came.
        if request.tool is not None and request.extensions.get(WorkerRun) is None:
            await self.limiter.charge(request.tool.rates, request.caller, request.tool.public)
        return await call_next(request)
