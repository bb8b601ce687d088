"""The workflow file: what to call, what passes between calls, and how to count the side effect."""

import difflib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..._protocol.messages import Json
from ..reports.results import CheckError

BUILT_IN = ("unique", "marker")

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_FILE_BYTES = 2**20

Variables = dict[str, str | int | float]


class _Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the workflow file. Field names are the file's keys, so they are public."""


class Extraction(_Table, frozen=True):
    """Where a saved value is in a result: a dotted path, and a regular expression to apply there."""

    path: str = "text"
    match: str | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.match or "")
        except re.error as error:
            raise ValueError(f"`match` is not a regular expression ({error})") from None


class WorkflowCall(_Table, frozen=True):
    """A tool call: [effect], [change] or [task]."""

    tool: str
    arguments: Json = {}
    headers: dict[str, str] = {}
    meta: Json = {}
    expect: str | None = None

    @property
    def names(self) -> set[str]:
        """The names of the placeholders that it uses."""
        return placeholders([self.arguments, self.headers, self.meta, self.expect])


class Preparation(WorkflowCall, frozen=True):
    """One of the [[calls]] that lead up to the effect. It may save values for later calls."""

    save: dict[str, str | Extraction] = {}


class Count(_Table, frozen=True):
    """[count]: how to find the number of side effects so far."""

    command: str | None = None
    sqlite: str | None = None
    query: str | None = None
    tool: str | None = None
    arguments: Json = {}
    path: str = "text"

    def __post_init__(self) -> None:
        sources = [source for source in (self.command, self.sqlite, self.tool) if source]
        if len(sources) != 1 or bool(self.sqlite) != bool(self.query):
            raise ValueError("Give exactly one of: `command`, `sqlite` with `query`, or `tool`")


class Identities(_Table, frozen=True):
    """[identities]: the environment variables that hold two users' tokens."""

    owner: str | None = None
    stranger: str | None = None
    oauth: bool = True


class Lock(_Table, frozen=True):
    """How long the server keeps the lock of a replica that died."""

    seconds: Annotated[float, Meta(gt=0, le=3600)]


class Lifetime(_Table, frozen=True):
    """How long a handle or requestState lasts, on a replica started with `env`."""

    seconds: Annotated[float, Meta(gt=0, le=3600)]
    env: Variables = {}


class Expiry(_Table, frozen=True):
    """[expiry]: how long the server's handles, states and locks last."""

    handle: Lifetime | None = None
    state: Lifetime | None = None
    lock: Lock | None = None


class Workflow(_Table, frozen=True):
    """The whole workflow file."""

    effect: WorkflowCall
    count: Count
    calls: list[Preparation] = []
    identities: Identities = Identities()
    env: Variables = {}
    handle: str | None = None
    resource: str | None = None
    logs: list[str] = []
    answers: Json = {}
    change: WorkflowCall | None = None
    task: WorkflowCall | None = None
    expiry: Expiry = Expiry()

    @property
    def saved(self) -> list[str]:
        return [name for call in self.calls for name in call.save]

    @property
    def handle_name(self) -> str | None:
        return self.handle or next(iter(self.saved), None)

    @property
    def every_call(self) -> list[WorkflowCall]:
        return [*self.calls, self.effect, *filter(None, (self.change, self.task))]

    @property
    def variables(self) -> set[str]:
        """The environment variables whose values go to the server."""
        used = placeholders([self.answers, self.resource, self.count.arguments])
        return used.union(*(call.names for call in self.every_call)) - {*self.saved, *BUILT_IN}


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_FILE_BYTES + 1)
    except OSError as error:
        raise CheckError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _FILE_BYTES:
        raise CheckError(f"{path} is over 1 MiB. Is it the right file?")
    return text


def load(path: Path) -> Workflow:
    try:
        document = msgspec.to_builtins(tomllib.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise CheckError(f"{path} is not valid TOML: {error}.") from None
    try:
        return msgspec.convert(document, Workflow)
    except msgspec.ValidationError as error:
        problem = (
            str(error)
            .replace("Object missing", "It lacks the")
            .replace("Object contains", "It has the")
            .replace("`$.", "`")
            .replace(" - at ", ", at ")
        )
        if unknown := re.search("unknown field `(.*?)`", problem):
            known = {"save", *(name for table in _Table.__subclasses__() for name in table.__struct_fields__)}
            above = " Write it above the first [table]." if unknown[1] in Workflow.__struct_fields__ else ""
            raise CheckError(f"{path}: {problem}.{above or suggestion(unknown[1], known - {unknown[1]})}") from None
        raise CheckError(f"{path}: {problem}. `nonstick check URL --init` writes a starter.") from None


def verify(workflow: Workflow, env: Collection[str]) -> None:
    """Every `${name}` must have a value by the time it is used."""
    _require_defined(placeholders([workflow.logs, workflow.count.sqlite, workflow.count.arguments]), env)
    known = {*env, *BUILT_IN}
    for call in workflow.calls:
        _require_defined(call.names, known)
        known |= set(call.save)
    _require_defined(placeholders([workflow.answers, workflow.resource]), known)
    _require_defined((name for call in workflow.every_call for name in call.names), known)
    if workflow.handle and workflow.handle not in workflow.saved:
        raise CheckError(f"The workflow's handle is {workflow.handle!r}, which none of its calls saves.")


def environment(defaults: Variables, known: Mapping[str, str]) -> dict[str, str]:
    """Expand the [env] table. Each variable may use those in `known`, and those above it."""
    made: dict[str, str] = {}
    for name, value in defaults.items():
        _require_defined(placeholders(value), {*known, *made})
        made[name] = fill(str(value), made | dict(known))
    return made


def _require_defined(names: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(names):
        if name not in known:
            fix = suggestion(name, known) or " Save it in an earlier call, or set it in the environment."
            raise CheckError(f"The workflow uses ${{{name}}}, which has no value there.{fix}")


def suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, list(known), 1, 0.7))


def placeholders(value: Any) -> set[str]:
    return set(_PLACEHOLDER.findall(json.dumps(value)))


def fill(value: Any, values: Mapping[str, Any]) -> Any:
    """Replace the placeholders in a value. A string that is just one placeholder takes that value's own type."""
    if isinstance(value, dict):
        return {key: fill(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, values) for item in value]
    if not isinstance(value, str):
        return value
    if whole := _PLACEHOLDER.fullmatch(value):
        return values[whole[1]]
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), value)
