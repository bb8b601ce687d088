"""A function as a tool."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Literal, get_args, get_origin

from msgspec.structs import replace

from .._confirming.section import offer_link
from .._handles.handle import Handle, Kind
from .._limits import seconds
from .._operations.errors import Refusal
from .._operations.identity import Identity, Sent, given, identify
from .._operations.run_options import RunOptions, WorkerRun
from .._protocol.envelope import mapping
from .._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, ToolError, error_result, missing_capability
from .._protocol.messages import RETRY_SAFE_KEY, TASKS, Json, Request, declares
from .._protocol.request_extensions import SpanTags
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._values.codec import components
from .._values.digest import digest
from .._values.json_data import well_formed
from .._values.owners import check_rule, narrowest
from .apps import tool_view
from .content import ToolOutput, wire
from .entries import MISLEADING, CatalogueEntry, HandlerEnvironment, Options, unexpected

_HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}

log = logging.getLogger("nonstick")


class ToolOptions(Options, total=False):
    once: bool | str | tuple[str, ...]
    task: bool | Literal["required"]
    timeout: float | timedelta | None
    owner: str
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    annotations: Any
    input_schema: Json
    output_schema: Json
    structured_output: bool | None


class Tool(CatalogueEntry):
    kind = "tool"

    def __init__(self, function: Callable[..., Any], options: ToolOptions, kinds: Mapping[type, Kind]) -> None:
        super().__init__(function, options, options.get("input_schema"))
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", self.name):
            raise ValueError("a tool's name is 1 to 128 letters, digits, '_', '-' or '.'; give one with name=")
        self.task = options.get("task", False)
        if self.task not in (True, False, "required"):
            raise ValueError('task must be True, False or "required"')
        self.once = options.get("once", False) is not False
        self._names = self._identifying_names(options)
        self._owner = check_rule(options.get("owner") or self._default_owner(kinds))
        self._timeout = _checked_timeout(options.get("timeout"))
        self._plain = self._plain and not self.once and not self.task and self._timeout is None
        structured = options.get("structured_output") is not False
        self._output = ToolOutput(self.signature.returns, options.get("output_schema"), structured=structured)
        chosen: Mapping[str, Any] = options
        hints = {hint: chosen[name] for name, hint in _HINTS.items() if name in chosen}
        self._listing["annotations"] = wire(options.get("annotations", {})) | hints
        self.view = tool_view(self._listing["_meta"]) if "meta" in options else None
        if self.once:
            self._listing["_meta"][RETRY_SAFE_KEY] = True

    def _identifying_names(self, options: ToolOptions) -> tuple[str, ...]:
        """The parameters that `once` names."""
        once = options.get("once", False)
        if isinstance(once, bool):
            return ()
        names = (once,) if isinstance(once, str) else tuple(once)
        known = options["input_schema"].get("properties", {}) if "input_schema" in options else self.signature.fields
        if not names or not set(names) <= set(known):
            raise ValueError(
                f"once={once!r} must name the parameters that identify an operation, out of: "
                f"{', '.join(known) or '(it has none)'}; or use once=True to go by the client's key"
            )
        return names

    def _default_owner(self, kinds: Mapping[type, Kind]) -> str:
        """Everyone who shares a handle shares the operation that it names, or each could check out the same basket."""
        named = components([self.signature.fields.get(name) for name in self._names])
        models = [get_args(part)[0] for part in named if get_origin(part) is Handle]
        return narrowest([kinds[model].owner for model in models if model in kinds] or ["caller"])

    def listing(self) -> Json:
        output = {"outputSchema": self._output.schema} if self._output.schema else {}
        return super().listing() | {"inputSchema": self.signature.schema} | output

    async def call(self, environment: HandlerEnvironment, request: Request) -> Json:
        arguments = mapping(request.params, "arguments")
        if self.task == "required" and not declares(request.capabilities, "extensions", TASKS):
            raise missing_capability("extensions", TASKS)
        try:
            if self._plain and not self._blocking:
                handles: list[Handle[Any]] = []
                values, _ = self.signature.accept(arguments, handles)
                if not handles:  # one inside a dataclass or an alias is seen only now
                    try:
                        returned = await self._function(**values)
                    except Exception as error:
                        environment.raise_if_tool_error(error)
                        raise
                    return self._output.result(returned)
            if (
                environment.confirm_by_link
                and self.signature.uses_context
                and request.extensions.get(WorkerRun) is None
            ):
                offer_link(environment.runtime, request)
            options = partial(self._run_options, environment.runtime, request)
            return await self._run(environment, request, arguments, self._output.result, options)
        except MISLEADING as error:
            return failure(request, unexpected(error))
        except (ProtocolError, StoreError):
            raise
        except Exception as error:
            return failure(request, error)

    def _run_options(
        self, runtime: Runtime, request: Request, options: RunOptions, values: Json, sent: Json
    ) -> RunOptions:
        options.owner, options.scopes, options.detach = self._owner, self.scopes, bool(self.task)
        options.timeout = self._timeout
        options.effects = self._listing["annotations"].get("readOnlyHint") is not True
        if self.once:
            options.identity = self._identify(runtime, request, values, sent)
        return options

    @cached_property
    def _schema_digest(self) -> str:
        return digest(self.signature.bare_schema)

    def _identify(self, runtime: Runtime, request: Request, values: Json, sent: Json) -> Identity:
        """What the client left out identifies nothing, unless it has a default that means something."""
        identity = partial(identify, runtime, request, self.name, self._owner)
        defaults = self.signature.defaults
        chosen = defaults.chosen(values, sent)
        names: Sequence[str] = self._names
        if names:
            names = given(names, {name: value for name, value in chosen.items() if name in sent or value})
        now = identity(names, chosen, Sent(sent, defaults, self._schema_digest))
        if names == self._names and not defaults.has_untracked_factory:
            return now
        return replace(now, formerly=identity(self._names, values))


def _checked_timeout(timeout: float | timedelta | None) -> float | None:
    if timeout is None:
        return None
    is_duration = isinstance(timeout, int | float | timedelta) and not isinstance(timeout, bool)
    if not is_duration or not 0 < seconds(timeout) < math.inf:
        raise ValueError("timeout must be above zero, in seconds or as a timedelta; for no limit, leave it out")
    return seconds(timeout)


def failure(request: Request, error: Exception) -> Json:
    """The result of a call that raised. In a task, an unexpected exception makes the task fail instead."""
    run = request.extensions.get(WorkerRun)
    in_task = run is not None and run.is_task
    if isinstance(error, ExceptionGroup) and all(type(each) is ToolError for each in error.exceptions):
        error = error.exceptions[0]  # from a task group
    if isinstance(error, Refusal):
        if in_task and error.crashed:
            raise ProtocolError(INTERNAL_ERROR, str(error), {ERROR_KEY: error.reason} | error.details)
        return error.result()
    if isinstance(error, ToolError):
        return error_result(well_formed(str(error)))
    log.error("Tool %r failed.", request.params.get("name"), exc_info=error)
    request.extensions[SpanTags]["error.type"] = type(error).__name__
    masked = "The tool failed with an internal error. The server's log has the details."
    if in_task:
        raise ProtocolError(INTERNAL_ERROR, masked)
    return error_result(masked)
