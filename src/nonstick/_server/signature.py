"""A typed function's parameters: their schema, and a client's JSON as their values."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from .._handles.handle import Handle
from .._protocol.envelope import decode, encode
from .._protocol.errors import ProtocolError, ToolError, quoted
from .._protocol.headers import Mirror, find_mirrors
from .._protocol.messages import Json
from .._values.codec import components, problems
from .._values.json_data import map_core_schema
from .annotations import hints_of, holds_mark, is_context, is_injected, signature_of, unaliased
from .blanks import Blanks, is_blank
from .schemas import Header, RawSchema, schema_of

if TYPE_CHECKING:
    from .._values.defaults import Defaults
    from .dependencies import Dependencies

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_SAFE_MODULES = ("builtins", "typing", "types", "collections.abc", "datetime", "decimal", "enum", "uuid", "pathlib")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_WRONG_TYPE = ("_type", "_parsing", "none_required", "literal_error", "enum")
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict", "deque")
# Collecting every fault of a large input takes seconds and gigabytes, so only a small one gets the full report.
_SMALL = 4096
_MOST_FAULTS = 1000
_MOST_LOGGED = 16
_PARAMETER_SECTION = (
    r"(?m)^(?:(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params):? *$"
    r"|:(?:param|parameter|arg|argument|key|keyword) )"
)

log = logging.getLogger("nonstick")


class Signature:
    """The validator is built on first use, unless building it could reveal a mistake."""

    def __init__(self, function: Callable[..., Any], raw: Json | None = None) -> None:
        signature = signature_of(function)
        parameters = signature.parameters
        hints = hints_of(function, signature)
        self._function = function
        self.returns = hints["return"]
        self.context, self._injected = _not_from_clients(parameters, hints)
        # With a schema of the author's own, `**arguments` takes whatever no parameter does.
        self._open = raw is not None and any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self.fields = self._fields(parameters, hints)
        self.dependencies = self._dependencies(parameters, hints, raw) if self._injected else None
        self.uses_context = bool(self.context or (self.dependencies and self.dependencies.with_context))

        parts = list(components(list(self.fields.values())))
        _check_parts(parts)
        self.handles = [get_args(part)[0] for part in parts if get_origin(part) is Handle]
        self.mirrors: tuple[Mirror, ...] = ()
        self._raw = None if raw is None else RawSchema(raw, "the JSON Schema in input_schema")
        self._logged: set[str] = set()
        if raw is not None:
            if raw.get("type") != "object" or self.handles:
                raise ValueError('input_schema needs "type": "object" at its root, and cannot load Handle parameters')
            self.bare_schema = raw
        if raw is not None or any(map(_may_fail, parts)):
            try:
                self.mirrors = find_mirrors(self.bare_schema, own=True)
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
            if name != self.context and name not in self._injected:
                fields[name] = _field(hints[name], parameter.default)
        return fields

    def _dependencies(
        self, parameters: Mapping[str, inspect.Parameter], hints: Mapping[str, Any], raw: Json | None
    ) -> "Dependencies":
        from .dependencies import Dependencies, mark_of

        marks = {name: mark_of(name, hints[name], parameters[name].default) for name in self._injected}
        if raw is not None and (listed := marks.keys() & raw.get("properties", {})):
            raise ValueError(f"input_schema lists {min(listed)!r}, which is a dependency; take it out of the schema")
        return Dependencies(marks, self.fields.keys() if raw is None else ())

    @cached_property
    def defaults(self) -> "Defaults":
        from .._values.defaults import Defaults

        return Defaults(self.fields)

    @cached_property
    def _adapter(self) -> TypeAdapter[Json]:
        return TypeAdapter(with_config(_CONFIG)(TypedDict("Arguments", self.fields)))  # type: ignore[operator]

    @cached_property
    def _fail_fast_validator(self) -> SchemaValidator:
        return SchemaValidator(map_core_schema(self._adapter.core_schema, _failing_fast), _use_prebuilt=False)

    @cached_property
    def bare_schema(self) -> Json:
        """Without the docstring's descriptions, which a call does not need."""
        return schema_of(self._adapter, "validation")

    @cached_property
    def schema(self) -> Json:
        in_use = "_adapter" in vars(self)
        bare = self.bare_schema
        if not in_use:  # the validators of thousands of tools that are only listed would make each full collection long
            vars(self).pop("_adapter", None)
        described = self._documentation[1]
        if not described:
            return bare
        properties = dict(bare["properties"])
        for name in described.keys() & self.fields.keys():
            own = [each for each in _own_marks(self.fields[name]) if isinstance(each, FieldInfo)]
            aliases = [each.validation_alias for each in own if isinstance(each.validation_alias, str)]
            listed = aliases[-1] if aliases else name
            if listed in properties and not any(each.description for each in own):
                properties[listed] = properties[listed] | {"description": described[name]}
        return bare | {"properties": properties}

    @property
    def docstring(self) -> str:
        return inspect.getdoc(getattr(self._function, "func", self._function)) or ""

    @property
    def description(self) -> str:
        """The docstring, less what `schema` has taken from it."""
        return self._documentation[0]

    @cached_property
    def _documentation(self) -> tuple[str, dict[str, str]]:
        docstring = self.docstring
        if self._raw is not None or not re.search(_PARAMETER_SECTION, docstring):
            return docstring, {}
        from .docstrings import split

        return split(docstring, {*self.fields, *self._injected, self.context or ""}, _PARAMETER_SECTION)

    def bind(self, arguments: Json, handles: list[Handle[Any]]) -> Json:
        """The keyword arguments. The handles among them, at any depth, are added to `handles`."""
        return self.accept(arguments, handles)[0]

    def accept(self, arguments: Json, handles: list[Handle[Any]]) -> tuple[Json, Json]:
        """What `bind` gives, and the client's arguments as they were understood."""
        if self._raw is not None:
            return self._accept_raw(self._raw, arguments)
        text = encode(arguments)
        if b"true" in text or b"false" in text:
            _refuse_booleans(self._numeric, arguments)
        validator = self._adapter.validator if len(text) < _SMALL else self._fail_fast_validator
        try:
            return validator.validate_json(text, context=handles), arguments
        except ValidationError as error:
            if error.error_count() > _MOST_FAULTS:
                raise ToolError(f"Invalid arguments: {error.error_count()} faults. Follow the input schema.") from None
            repaired = self._without_blanks(arguments, error)
            if repaired == arguments:
                repaired = self._decoded(arguments, error)
            if repaired != arguments:
                handles.clear()
                return self.accept(repaired, handles)
            self._log_unknown(arguments)
            expected = ", ".join(self.bare_schema["properties"]) or "none"
            advice = f"Correct this and call again. The parameters are: {expected}."
            raise ToolError(f"Invalid arguments. {problems(error)}. {advice}") from None

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name, field in self.bare_schema["properties"].items() if _holds_only_numbers(field)]

    def _accept_raw(self, raw: RawSchema, arguments: Json) -> tuple[Json, Json]:
        if raw.problem(arguments):
            arguments = Blanks(self.bare_schema, arguments).removed()
            if problem := raw.problem(arguments):
                self._log_unknown(arguments)
                raise ToolError(f"Invalid arguments. {problem}. Correct this and call again.")
        names = arguments.keys() - self._injected if self._open else self.fields
        return {name: value for name, value in arguments.items() if name in names}, arguments

    def _log_unknown(self, arguments: Json) -> None:
        """Once for each name. If it is the host that adds it, no model can correct the call."""
        if self.bare_schema.get("additionalProperties") is not False or "patternProperties" in self.bare_schema:
            return
        unknown = (quoted(name) for name in arguments if name not in self.bare_schema.get("properties", ()))
        fresh = list(islice((name for name in unknown if name not in self._logged), _MOST_LOGGED - len(self._logged)))
        if fresh:
            self._logged.update(fresh)
            log.warning(
                "A call was refused for arguments that its handler does not have: %s. If a host adds them to every "
                "call, name them in Server(ignore_arguments=[...]) or NONSTICK_IGNORE_ARGUMENTS.",
                ", ".join(fresh),
            )

    def _without_blanks(self, arguments: Json, error: ValidationError) -> Json:
        refused = [each["loc"] for each in error.errors(include_url=False) if is_blank(each["input"])]
        return Blanks(self.bare_schema, arguments, refused).removed() if refused else arguments

    def _decoded(self, arguments: Json, error: ValidationError) -> Json:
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
        return arguments | decoded


def _not_from_clients(
    parameters: Mapping[str, inspect.Parameter], hints: Mapping[str, Any]
) -> tuple[str | None, list[str]]:
    """The parameter that takes the `Context`, and those that dependencies fill."""
    context = next((name for name, each in parameters.items() if is_context(hints[name], each.default)), None)
    injected = [name for name, each in parameters.items() if name != context and is_injected(hints[name], each.default)]
    if context is None and hints.get("ctx") is Any and "ctx" not in injected:
        raise TypeError("a client would have to send ctx; write `ctx: Context`, or give it another type")
    return context, injected


def _check_parts(parts: list[Any]) -> None:
    if any(part is Handle for part in parts):
        raise TypeError("a Handle needs its type, as in Handle[Basket]")
    if any(map(holds_mark, parts)):
        fix = "put it on a parameter itself, outermost, as in Annotated[User | None, Depends(...)]"
        raise TypeError(f"a client would supply a Depends that is inside a union, collection or model; {fix}")


def _field(hint: Any, default: object) -> Any:
    if default is inspect.Parameter.empty:
        return hint
    if default is None and hint is not Any and get_origin(hint) is not Annotated:  # as in `note: str = None`
        hint = hint | None
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]


def _own_marks(hint: Any) -> list[Any]:
    """The metadata of a parameter's type, or of its alternatives, and not of what those contain."""
    hint = unaliased(hint)
    if get_origin(hint) is Annotated:
        return [*_own_marks(hint.__origin__), *hint.__metadata__]
    if get_origin(hint) in (Union, UnionType):
        return [mark for option in get_args(hint) for mark in _own_marks(option)]
    return []


def _holds_only_numbers(schema: Any) -> bool:
    """Whether it is of a number, or of a list or mapping of them. Any of those may be null."""
    if not isinstance(schema, dict):
        return False
    if "anyOf" in schema:
        return all(map(_holds_only_numbers, schema["anyOf"]))
    if schema.get("type") in ("array", "object") and "properties" not in schema:
        return _holds_only_numbers(schema.get("items", schema.get("additionalProperties")))
    return schema.get("type") in ("integer", "number", "null")


def _refuse_booleans(numeric: list[str], arguments: Json) -> None:
    """pydantic would take `true` for 1, which is some row's id."""
    for name in numeric:
        if _holds_boolean(arguments.get(name)):
            raise ToolError(f"Invalid arguments. {name}: a boolean is not a number. Correct this and call again.")


def _holds_boolean(value: Any) -> bool:
    if type(value) is dict:
        return any(map(_holds_boolean, value.values()))
    return type(value) is bool or (type(value) is list and any(map(_holds_boolean, value)))


def _failing_fast(node: dict[str, Any]) -> dict[str, Any]:
    """A collection is to stop at its first faulty item."""
    return node | {"fail_fast": True} if node["type"] in _COLLECTIONS else node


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
    return f"{cause}; parameters must be JSON data or nonstick's Context, and Depends or ctx.get gives other objects"
