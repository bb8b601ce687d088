"""Words from the command line, turned into the values that a JSON Schema asks for."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from .._outbound.link import member
from .._outbound.listing import objects
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .main import CommandError
from .terminal import line

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_WANTED = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "array": "a JSON array, such as '[1, 2]'",
    "object": """a JSON object, such as '{"a": 1}'""",
}
_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
_NOT_JSON = object()


def pairs(words: Sequence[str]) -> dict[str, list[str]]:
    """The values of name=value words, by name. A name may be repeated."""
    found: dict[str, list[str]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not name or not equals:
            raise CommandError(f"{quoted(word)} is not an argument. Write name=value.")
        try:
            word.encode()
        except UnicodeError:
            raise CommandError(f"The value of {quoted(name)} is not UTF-8 text.") from None
        found.setdefault(name, []).append(text)
    return found


def header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise CommandError("A header needs a colon. Write --header 'Name: value'.")
    return name.strip(), value.strip()


def single(name: str, texts: Sequence[str]) -> str:
    if len(texts) > 1:
        raise CommandError(f"{quoted(name)} is given more than once, and is not a list.")
    return texts[0]


def arguments_for(schema: Json, given: dict[str, list[str]]) -> Json:
    fields = fields_of(schema)
    closed = fields and not schema.get("additionalProperties") and "patternProperties" not in schema
    for name in given:
        if closed and name not in fields:
            raise CommandError(f"There is no argument {quoted(name)}.{suggestion(name, fields)}")
    if missing := [name for name in required_of(schema) if name not in given]:
        raise CommandError(f"Missing: {line(' '.join(f'{name}=...' for name in missing))}")
    try:
        other = member(schema, "additionalProperties")
        return {name: convert(name, texts, fields.get(name, other), schema) for name, texts in given.items()}
    except ValueError as error:
        raise CommandError(line(error)) from None


def fields_of(schema: Json) -> dict[str, Json]:
    holders = [member(option, "properties") for option in _options(schema, schema, set())]
    return {name: member(holder, name) for holder in holders for name in holder}


def required_of(schema: Json) -> list[str]:
    names = schema.get("required")
    return [str(name) for name in names] if type(names) is list else []


def types_of(schema: Json, root: Json) -> list[str]:
    """The JSON types that a schema allows. Empty if it says nothing of types."""
    found: list[Any] = []
    for option in _options(schema, root, set()):
        declared = option.get("type") or [_TYPES.get(type(value), "null") for value in _constants(option)]
        found += declared if type(declared) is list else [declared]
    return list(dict.fromkeys(map(str, found)))


def choices_of(schema: Json, root: Json) -> list[Any]:
    """The only values that a schema allows, if it lists them."""
    options = list(_options(schema, root, set()))
    free = any(
        each.get("type") not in (None, "null") and not _constants(each) and "oneOf" not in each for each in options
    )
    return [] if free else [value for option in options for value in _constants(option)]


def convert(name: str, texts: Sequence[str], schema: Json, root: Json) -> Any:
    """A list is given as JSON, or by repeating its name. Text that may be a string is left a string."""
    types = types_of(schema, root)
    if "array" in types and _given_as_items(texts, types):
        items = next((member(each, "items") for each in _options(schema, root, set()) if "items" in each), {})
        return [_scalar(name, text, types_of(items, root)) for text in texts]
    return _scalar(name, single(name, texts), types)


def suggestion(name: str, known: Iterable[str]) -> str:
    names = list(known)
    if close := difflib.get_close_matches(name, names, 1):
        return f" Did you mean {quoted(close[0])}?"
    if not names:
        return ""
    ending = ", ..." if len(names) > 20 else "."
    return " " + line(f"There are: {', '.join(names[:20])}{ending}")


def _given_as_items(texts: Sequence[str], types: list[str]) -> bool:
    """Whether the words are the items of a list, rather than a JSON list or a value of another allowed type."""
    if len(texts) > 1:
        return True
    text = texts[0]
    if "string" in types or text.lstrip().startswith("["):
        return False
    kind = "null" if text == "null" else _TYPES.get(type(_json(text)), "")
    return kind not in types


def _scalar(name: str, text: str, types: list[str]) -> Any:
    if "string" in types:
        return text
    value = _json(text)
    if not types:
        return text if value is _NOT_JSON else value
    kind = "null" if value is None else _TYPES.get(type(value))
    if kind in types or (kind == "integer" and "number" in types):
        return value
    if "integer" in types and kind == "number" and value.is_integer():
        return int(value)
    if "boolean" in types and text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    raise ValueError(f"{name} must be {' or '.join(_WANTED.get(each, each) for each in types)}, not {quoted(text)}.")


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _NOT_JSON


def _constants(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return schema["enum"] if type(schema.get("enum")) is list else []


def _options(schema: Json, root: Json, seen: set[int]) -> Iterator[Json]:
    """A schema, and those that it refers to within its own document or is combined from."""
    if id(schema) in seen or len(seen) > 200:
        return
    seen.add(id(schema))
    yield schema
    parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in objects(schema, keyword)]
    if str(schema.get("$ref")).startswith("#"):
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = member(target, step.replace("~1", "/").replace("~0", "~"))
        parts.append(target)
    for part in parts:
        yield from _options(part, root, seen)
