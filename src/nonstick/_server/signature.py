"""A typed function's parameters: their schema, and a client's JSON as their values."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from .._handles.handles import Handle
from .._protocol.envelope import decode, encode
from .._protocol.errors import ProtocolError, ToolError
from .._protocol.headers import Mirror, find_mirrors
from .._protocol.messages import Json
from .._values.codec import components, problems
from .._values.digest import varies
from .context import Context
from .schemas import Header, RawSchema, schema_of

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_SAFE_MODULES = ("builtins", "typing", "types", "collections.abc", "datetime", "decimal", "enum", "uuid", "pathlib")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_WRONG_TYPE = ("_type", "_parsing", "none_required", "literal_error", "enum")
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict", "deque")
# Collecting every fault of a large input takes seconds and gigabytes, so only a small one gets the full report.
_SMALL = 4096
_MOST_FAULTS = 1000


class Signature:
    """The validator is built on first use, unless building it could reveal a mistake."""

    def __init__(self, function: Callable[..., Any], raw: Json | None = None) -> None:
        parameters = inspect.signature(function).parameters
        hints = _hints(function, parameters)
        self.returns = hints["return"]
        self.context = next((name for name in parameters if hints[name] in (Context, Context | None)), None)
        if self.context is None and hints.get("ctx") is Any:
            raise TypeError("a client would have to send ctx; write `ctx: Context`, or give it another type")
        # With a schema of the author's own, `**arguments` takes whatever no parameter does.
        self._open = raw is not None and any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self.fields = self._fields(parameters, hints)

        parts = list(components(list(self.fields.values())))
        if any(part is Handle for part in parts):
            raise TypeError("a Handle needs its type, as in Handle[Basket]")
        self.handles = [get_args(part)[0] for part in parts if get_origin(part) is Handle]
        self.mirrors: tuple[Mirror, ...] = ()
        self._raw = None if raw is None else RawSchema(raw)
        if raw is not None:
            if raw.get("type") != "object" or self.handles:
                raise ValueError('input_schema needs "type": "object" at its root, and cannot load Handle parameters')
            self.schema = raw
        if raw is not None or any(map(_may_fail, parts)):
            try:
                self.mirrors = find_mirrors(self.schema, own=True)
            except PydanticUserError as error:
                raise TypeError(_advice(error)) from None

    def _fields(self, parameters: Mapping[str, inspect.Parameter], hints: Mapping[str, Any]) -> dict[str, Any]:
        """The type, with its default, of each parameter that a client gives."""
        fields = {}
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD and self._open:
                continue
            if parameter.kind not in _NAMED:
                fix = "use ordinary parameters, and functools.wraps in a decorator"
                raise TypeError(f"parameter {name!r} has no name that a client could give; {fix}")
            if name != self.context:
                fields[name] = _field(hints[name], parameter.default)
        return fields

    @cached_property
    def made_anew(self) -> frozenset[str]:
        """The parameters whose default may be another value on each call."""
        marks = ((name, mark) for name, hint in self.fields.items() for mark in getattr(hint, "__metadata__", ()))
        return frozenset(name for name, mark in marks if isinstance(mark, FieldInfo) and varies(mark))

    @cached_property
    def _adapter(self) -> TypeAdapter[Json]:
        return TypeAdapter(with_config(_CONFIG)(TypedDict("Arguments", self.fields)))  # type: ignore[operator]

    @cached_property
    def _fail_fast_validator(self) -> SchemaValidator:
        return SchemaValidator(_failing_fast(self._adapter.core_schema), _use_prebuilt=False)

    @cached_property
    def schema(self) -> Json:
        return schema_of(self._adapter, "validation")

    def bind(self, arguments: Json, handles: list[Handle[Any]]) -> Json:
        """The keyword arguments. The handles among them, at any depth, are added to `handles`."""
        if self._raw is not None:
            if problem := self._raw.problem(arguments):
                raise ToolError(f"Invalid arguments. {problem}. Correct this and call again.")
            return {name: value for name, value in arguments.items() if self._open or name in self.fields}
        text = encode(arguments)
        validator = self._adapter.validator if len(text) < _SMALL else self._fail_fast_validator
        try:
            values: Json = validator.validate_json(text, context=handles)
        except ValidationError as error:
            if error.error_count() > _MOST_FAULTS:
                raise ToolError(f"Invalid arguments: {error.error_count()} faults. Follow the input schema.") from None
            if (repaired := self._repaired(arguments, error)) is not None:
                handles.clear()
                return self.bind(repaired, handles)
            expected = ", ".join(self.schema["properties"]) or "none"
            advice = f"Correct this and call again. The parameters are: {expected}."
            raise ToolError(f"Invalid arguments. {problems(error)}. {advice}") from None
        return values

    def _repaired(self, arguments: Json, error: ValidationError) -> Json | None:
        """Some hosts send a list or an object as JSON text. It is decoded where the type cannot be a string."""
        found = [each for each in error.errors(include_url=False, include_input=False) if each["loc"]]
        names = {each["loc"][0] for each in found}
        names -= {each["loc"][0] for each in found if not each["type"].endswith(_WRONG_TYPE)}
        names -= {mirror.path[0] for mirror in self.mirrors}  # their headers were checked against the text
        decoded = {}
        for name in map(str, names):
            if type(text := arguments.get(name)) is str:
                with suppress(ProtocolError):
                    if type(value := decode(text.encode())) is not str:
                        decoded[name] = value
        return arguments | decoded if decoded else None


def _hints(function: Callable[..., Any], parameters: Any) -> dict[str, Any]:
    written = {name: each.annotation for name, each in parameters.items()}
    written["return"] = inspect.signature(function).return_annotation
    written = {name: Any if hint is inspect.Parameter.empty else hint for name, hint in written.items()}
    while isinstance(function, partial):
        function = function.func
    home = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    try:
        holder = SimpleNamespace(__annotations__=written)
        return get_type_hints(holder, getattr(home, "__globals__", {}), include_extras=True)
    except NameError as error:
        raise TypeError(f"{error}; define the types of its annotations above it, at module level") from None


def _field(hint: Any, default: object) -> Any:
    if default is inspect.Parameter.empty:
        return hint
    if default is None and hint is not Any and get_origin(hint) is not Annotated:  # as in `note: str = None`
        hint = hint | None
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]


def _failing_fast(node: Any) -> Any:
    """A copy of a core schema, whose collections stop at their first faulty item."""
    if type(node) in (list, tuple):
        return type(node)(map(_failing_fast, node))
    if type(node) is not dict:
        return node
    data = ("default", "expected") if type(node.get("type")) is str else ()
    copy = {key: value if key in data else _failing_fast(value) for key, value in node.items()}
    return copy | {"fail_fast": True} if node.get("type") in _COLLECTIONS else copy


def _may_fail(part: object) -> bool:
    """Whether it may have no schema, which would break the whole list, or may hold a header mark."""
    if isinstance(part, type) and issubclass(part, BaseModel):
        return not part.__pydantic_complete__
    if isinstance(kind := get_origin(part) or part, type):
        return kind in (type, Callable) or kind.__module__ not in _SAFE_MODULES
    is_alias = hasattr(kind, "__value__") or hasattr(kind, "__supertype__")
    extends_schema = isinstance(part, FieldInfo) and part.json_schema_extra is not None
    return is_alias or extends_schema or isinstance(part, Header)


def _advice(error: PydanticUserError) -> str:
    if error.code == "class-not-fully-defined":
        return "a model in its parameters names a type that does not exist yet; define that type above it"
    cause = error.message.partition(". ")[0].rstrip(".")
    if error.code == "typed-dict-version":
        return cause
    return f"{cause}; parameters must be JSON data or nonstick's Context, and ctx.get gives other objects"
