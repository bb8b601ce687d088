"""JSON Schemas of Python types, in the plain shape that every host accepts."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, GetJsonSchemaHandler, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema

from .._protocol.headers import DATA_KEYWORDS, MARK, SCHEMA_MAPS
from .._protocol.messages import Json
from .._values.codec import holds_secret

_FORM_FORMATS = ("email", "uri", "date", "date-time")


@dataclass(frozen=True)
class Header:
    """Marks a parameter that clients also send as an HTTP header, for proxies: `Annotated[str, Header("Region")]`.

    Only strings, integers and booleans qualify. A request whose header and body disagree is refused.

    Attributes:
        name: The end of the header's name: "Region" is sent as `Mcp-Param-Region`.
    """

    name: str

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        return handler(schema) | {MARK: self.name}


class _Untitled(GenerateJsonSchema):
    """Generates schemas without fields' titles. One that repeats a name costs a model tokens and tells it nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def datetime_schema(self, schema: Any) -> Json:
        return self._without_false_format(super().datetime_schema(schema), schema)

    def time_schema(self, schema: Any) -> Json:
        return self._without_false_format(super().time_schema(schema), schema)

    def _without_false_format(self, described: Json, schema: Any) -> Json:
        """Drop `format` from an output that may lack a time zone. It promises one, so clients would refuse it."""
        if self.mode == "validation" or schema.get("tz_constraint") == "aware":
            return described
        return {"type": "string"}

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def schema_of(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> Json:
    schema = _inlined(adapter.json_schema(mode=mode, schema_generator=_Untitled))
    schema.pop("title", None)
    return schema


def _inlined(schema: Json) -> Json:
    """Write every `$ref` out in place. Only a type that contains itself stays behind one."""
    definitions = schema.pop("$defs", {})
    recursive: Json = {}

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            recursive.setdefault(name, None)
            return node
        if name in definitions:
            return expand(definitions[name] | {k: v for k, v in node.items() if k != "$ref"}, (*within, name))
        expanded = {}
        for keyword, value in node.items():
            if keyword in SCHEMA_MAPS:
                expanded[keyword] = {field: expand(child, within) for field, child in value.items()}
            elif keyword != "discriminator":  # its mapping points at definitions that are gone
                expanded[keyword] = value if keyword in DATA_KEYWORDS else expand(value, within)
        plain = _without_null(expanded)
        return plain if MARK in plain else expanded

    root: Json = expand(schema, ())
    while pending := [name for name, definition in recursive.items() if definition is None]:
        recursive[pending[0]] = expand(definitions[pending[0]], tuple(recursive))
    return root | ({"$defs": recursive} if recursive else {})


def _without_null(schema: Json) -> Json:
    """`X | None` as plain `X`, for headers and forms, where leaving a value out is how null is said."""
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) != 1:
        return schema
    return dict(options[0]) | {k: v for k, v in schema.items() if k != "anyOf" and (k, v) != ("default", None)}


@lru_cache(1024)
def form_schema(model: type[BaseModel]) -> Json:
    """The flat schema that an elicitation form allows."""
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise TypeError(f"ctx.ask needs a pydantic model that describes the form, not {model!r}.")
    if holds_secret(model):
        raise TypeError(f"{model.__name__} asks for a secret, which a form must not. Use ctx.open_url instead.")
    schema = _inlined(model.model_json_schema())
    fields = {name: _without_null(field) for name, field in schema["properties"].items()}
    for name, field in fields.items():
        if "const" in field:
            field["enum"] = [field.pop("const")]
        if field.get("format") not in _FORM_FORMATS:
            field.pop("format", None)
        choices = field.get("type") == "array" and {"enum", "anyOf"} & field.get("items", {}).keys()
        if not choices and field.get("type") not in ("string", "number", "integer", "boolean"):
            kinds = "a string, a number, a boolean, a choice or a list of choices"
            raise TypeError(f"{model.__name__}.{name} cannot be in a form. Make it {kinds}.")
    required = {"required": schema["required"]} if "required" in schema else {}
    return {"type": "object", "properties": fields} | required


class RawSchema:
    """A schema that the author wrote. It may refer to nothing outside itself."""

    def __init__(self, schema: Json) -> None:
        import jsonschema_rs

        patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
        try:
            self._validator = jsonschema_rs.validator_for(schema, offline=True, pattern_options=patterns)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"the JSON Schema is not valid: {str(error).partition(chr(10))[0]}") from None

    def problem(self, value: object) -> str | None:
        try:
            self._validator.validate(value)
        except ValueError as error:
            where = ".".join(map(str, getattr(error, "instance_path", ())))[:100] or "value"
            return f"{where}: {getattr(error, 'message', 'is not JSON')[-300:]}"
        return None
