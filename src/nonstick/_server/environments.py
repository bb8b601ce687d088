"""What a running server lends to the handlers of each of its parts: itself, and each server that it includes."""

import inspect
from collections import ChainMap, Counter
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from .._inbound.service import answering
from .._protocol.messages import Middleware
from .._runtime.runtime import Runtime
from .entries import CatalogueEntry, HandlerEnvironment
from .ignoring import IgnoreArguments
from .registry import Registry


class Environments:
    def __init__(self, registry: Registry, runtime: Runtime) -> None:
        self._registry = registry
        runtime.thread_cleanups = registry.thread_cleanups
        self.by_part = {part: self._make(part, prefix, runtime) for part, prefix in registry.parts().items()}
        self.main = self.by_part[registry]

    def _make(self, part: Registry, prefix: str, runtime: Runtime) -> HandlerEnvironment:
        served = self._registry
        environment = HandlerEnvironment(runtime, served.handle_types.usable[part], part.client_logs)
        environment.confirm_by_link = served.confirm_by_link
        environment.services = served.services
        environment.tool_errors = part.settings.tool_errors
        environment.prefix = prefix
        outermost_first = [each for each in served.parts() if part in each.parts()]
        environment.dependency_overrides = ChainMap(*(each.dependency_overrides for each in outermost_first))
        return environment

    def of(self, entry: CatalogueEntry) -> HandlerEnvironment:
        return self.by_part[self._registry.origin(entry)]

    async def start_lifespans(self, stack: AsyncExitStack) -> None:
        """The served server's come first. A handler gets its own server's value, or else the only one that there is."""
        answering.set(self.main.runtime.settings)  # for the tasks that a lifespan starts
        declared = Counter(lifespan for part in self.by_part for lifespan in set(part.lifespans))
        for part, environment in self.by_part.items():
            for lifespan in part.lifespans:
                opener = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
                value: Any = await stack.enter_async_context(opener())
                environment.provided[lifespan] = value
                if declared[lifespan] == 1:
                    for other in self.by_part.values():
                        other.provided[lifespan] = value

    def middleware(self) -> list[Middleware]:
        """All of the served server's, outermost first."""
        registry = self._registry
        if registry.includes or registry.included_by:
            from .included import composed_middleware

            layers = composed_middleware(registry, self.by_part)
        else:
            layers = own_middleware(registry)
        if registry.rate_limits:
            from .rates import CountCalls

            layers.append(CountCalls(self.main.runtime, registry.rate_limits, registry.tools))
        return layers


def own_middleware(registry: Registry) -> list[Middleware]:
    if not registry.ignored_arguments:
        return list(registry.middleware)
    return [IgnoreArguments(registry.ignored_arguments, registry.tools, registry.prompts), *registry.middleware]
