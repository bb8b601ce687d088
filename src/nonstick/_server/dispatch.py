"""A server while it runs on one event loop: each method of the protocol, and what it is routed to."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from .._handles.handle import Handle
from .._inbound.service import Service, revisions
from .._protocol.envelope import mapping, string
from .._protocol.errors import INVALID_PARAMS, NotFoundError, ProtocolError, unknown_method
from .._protocol.headers import Mirror
from .._protocol.messages import REVISION, Caller, Handler, Json, Request
from .._protocol.methods import LIST_KINDS
from .._protocol.request_extensions import LockedTools, SpanTags
from .._runtime.runtime import Runtime, Settings
from .catalogue import Catalogue
from .completion import Completing
from .environments import Environments
from .pipeline import pipeline, stamp
from .registry import Registry
from .resources import Resource
from .settings import SettingError
from .subscriptions import listen

if TYPE_CHECKING:
    from .._handles.live import LiveObjects
    from .._operations.operation import Operation


@asynccontextmanager
async def running(
    registry: Registry, settings: Settings, info: Json, instructions: str | None, old_clients: bool
) -> AsyncIterator[Service]:
    registry.check_views()
    registry.warn_of_open_routes()
    _check_stored_results(registry)
    runtime = Runtime(settings)
    environments = Environments(registry, runtime)
    async with AsyncExitStack() as stack:
        await environments.start_lifespans(stack)
        dispatcher = _Dispatcher(registry, environments, info, instructions, old_clients)
        # This comes before the lifespans end, as begun steps and live objects may still need their values.
        stack.push_async_callback(dispatcher.close)
        if registry.confirm_by_link or any(tool.task or tool.once for tool in registry.tools.entries.values()):
            runtime.wake_worker()
        if registry.services:
            from .._credentials.connections import Connections

            Connections(registry.services).start(runtime)
        call = dispatcher.call
        if settings.metrics:
            from .._monitoring.requests import counted

            call = counted(runtime, call, registry.state_reason)
        if settings.webhook is not None:
            from .._monitoring.webhook import start_delivering

            start_delivering(runtime, settings.webhook)
        yield Service(call, dispatcher.mirrors, runtime, old_clients)


def _check_stored_results(registry: Registry) -> None:
    """No dependency runs for a repeat, so one that tells callers apart by a header cannot guard a stored result."""
    if registry.auth is not None:
        return
    for tool in registry.tools.entries.values():
        if tool.once and tool._owner != "server" and tool.depends_on_headers:
            raise SettingError(
                f"A dependency of the once tool {tool.name!r} reads a header. It does not run for a repeat, and "
                "without auth any caller would get the stored result. Check callers with Server(auth=...), or, if "
                'all may share its results, say so with owner="server".'
            )


class _Dispatcher:
    def __init__(
        self,
        registry: Registry,
        environments: Environments,
        info: Json,
        instructions: str | None,
        old_clients: bool,
    ) -> None:
        self._registry = registry
        self._environments = environments
        self._only_environment = None if registry.includes else environments.main  # spares a plain call the look-up
        self._runtime = environments.main.runtime
        self._info = info
        self._building = asyncio.Lock()  # a page of a list
        self._about = {"supportedVersions": list(revisions(old_clients))}
        self._about |= {"instructions": instructions} if instructions else {}  # type: ignore[dict-item]
        resources = (registry.resources, registry.templates)
        self._methods: dict[str, Handler] = {
            "server/discover": self._discover,
            "tools/list": partial(self._list, registry.tools, [registry.tools]),
            "prompts/list": partial(self._list, registry.prompts, [registry.prompts]),
            "resources/list": partial(self._list, registry.resources, resources),
            "resources/templates/list": partial(self._list, registry.templates, resources),
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read,
            "completion/complete": self._complete,
            "subscriptions/listen": self._listen,
            "tasks/get": self._task,
            "tasks/update": self._task,
            "tasks/cancel": self._task,
        }
        self.call = pipeline(self._runtime, info, environments.middleware(), self._route, environments.main)
        self._live = self._start_live_objects()
        self._runtime.spawn(self._start_worker(), daemon=True)

    async def _start_worker(self) -> None:
        await self._runtime.store_wanted.wait()
        from .._operations.worker import Worker

        runs_elsewhere = None if self._live is None else self._runs_elsewhere
        Worker(self._runtime, self.call, self._registry.tools.entries, runs_elsewhere)

    def _start_live_objects(self) -> "LiveObjects | None":
        if not any(kind.live for kind in self._registry.all_kinds()):
            return None
        from .._handles.live import LiveObjects

        live = LiveObjects(self._runtime, self._route)
        for environment in self._environments.by_part.values():
            environment.live = live
        return live

    async def _runs_elsewhere(self, operation: "Operation") -> bool:
        """Whether a task or a kept call needs a live object that another replica holds."""
        from .._operations import kept_calls

        assert self._live is not None
        record = operation.record
        tool = None if record is None else self._registry.tools.entries.get(record.opening.tool)
        if record is None or tool is None or not record.call:
            return False
        call = await kept_calls.load(operation)
        handles: list[Handle[Any]] = []
        try:
            tool.signature.bind(mapping(call.params, "arguments"), handles)
        except Exception:  # the call will meet this again, and report it
            return False
        return await self._live.is_elsewhere(handles, self._environments.of(tool).kinds, call.caller, record)

    async def close(self) -> None:
        if self._live is None:
            await self._runtime.close()
        else:
            await self._live.close_with_runtime()

    def mirrors(self, name: str, caller: Caller) -> Sequence[Mirror]:
        tool = self._registry.tools.entries.get(name)
        if tool is None or not tool.signature.mirrors or not tool.shown_to(caller):
            return ()
        return tool.signature.mirrors

    def _route(self, request: Request) -> Awaitable[Json]:
        return self._methods.get(request.method, _unknown)(request)

    async def _discover(self, request: Request) -> Json:
        return self._about | {"capabilities": self._registry.capabilities()} | self._registry.hints(False)

    async def _list(self, catalogue: Catalogue[Any], family: Sequence[Catalogue[Any]], request: Request) -> Json:
        # Some old clients ask for every list, and take an error for a failed connection.
        if not catalogue.entries and request.revision == REVISION and not any(each.entries for each in family):
            return await _unknown(request)
        if (locked := request.extensions.get(LockedTools)) is not None and "cursor" not in request.params:
            locked.update(catalogue.locked(request.caller))
        return await catalogue.page(request.params.get("cursor"), request.caller, self._completed, self._building)

    def _completed(self, page: Json, varies: bool) -> Json:
        return stamp(page | self._registry.hints(varies), self._info)

    async def _call_tool(self, request: Request) -> Json:
        tool = self._registry.tools.find(string(request.params, "name"), request.caller)
        if (tags := request.extensions.get(SpanTags)) is not None:  # whoever observes calls has made them
            tags["gen_ai.tool.name"] = tool.name
        result = await tool.call(self._only_environment or self._environments.of(tool), request)
        if "taskId" in result:
            self._runtime.wake_worker()
        return result

    async def _get_prompt(self, request: Request) -> Json:
        prompt = self._registry.prompts.find(string(request.params, "name"), request.caller)
        request.extensions[SpanTags]["gen_ai.prompt.name"] = prompt.name
        return await prompt.get(self._environments.of(prompt), request)

    async def _read(self, request: Request) -> Json:
        resource, variables = self._match(string(request.params, "uri"), request.caller)
        resource.authorize(request.caller)
        # Never the values in a template, which are arguments.
        request.extensions[SpanTags]["mcp.resource.uri"] = resource.key
        return await resource.read(self._environments.of(resource), request, variables)

    def _match(self, uri: str, caller: Caller) -> tuple[Resource, Json]:
        """A fixed URI, or else the first template that fits. One that is hidden does not let a later one answer."""
        found = self._registry.match(uri)
        if found is None or not found[0].shown_to(caller):
            raise NotFoundError(uri)
        return found

    async def _complete(self, request: Request) -> Json:
        registry, reference = self._registry, mapping(request.params, "ref")
        entry: Completing
        if not registry.prompts.entries and not registry.templates.entries:
            return await _unknown(request)
        if reference.get("type") == "ref/prompt":
            entry = registry.prompts.find(string(reference, "name"), request.caller)
        elif reference.get("type") == "ref/resource":
            uri = string(reference, "uri")
            entry = (registry.resources if uri in registry.resources.entries else registry.templates).find(
                uri, request.caller
            )
        else:
            raise ProtocolError(INVALID_PARAMS, 'The "ref" needs the type "ref/prompt" or "ref/resource".')
        return await entry.complete(self._environments.of(entry), request)

    async def _listen(self, request: Request) -> Json:
        offered = self._registry.capabilities() if self._registry.changing_lists else {}
        return await listen(self._runtime, request, self.call, [kind for kind in LIST_KINDS if kind in offered])

    async def _task(self, request: Request) -> Json:
        from .._operations import tasks

        act = {"tasks/get": tasks.get, "tasks/update": tasks.update, "tasks/cancel": tasks.cancel}[request.method]
        result = await act(self._runtime, request)
        if request.method != "tasks/get":
            self._runtime.wake_worker()
        return result


async def _unknown(request: Request) -> Json:
    raise unknown_method(request.method)
