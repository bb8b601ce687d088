"""Tools as the Python functions that a script sees."""

import builtins
import keyword
import re
from collections.abc import Container, Iterable
from typing import Any, TypeGuard

from .._outbound.link import member
from .._protocol.messages import Json

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_DEPTH = 4
_CHOICES = 50
# A tool with one of these names would be out of reach, or would hide what its stub needs.
_RESERVED = frozenset({*dir(builtins), "Any", "Literal", "asyncio", "json", "re", "math", "time", "datetime", "random"})


def identifiers(names: Iterable[str], reserved: Container[str] = _RESERVED) -> dict[str, str]:
    """Map a distinct Python identifier to each name. A name that is already an identifier is served first."""
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.isidentifier()):
        spelled = re.sub(r"\W", "_", name, flags=re.ASCII)
        spelled = spelled if spelled[:1].isalpha() else f"x{spelled}"  # the checker hides a stub's private names
        while spelled in found or spelled in reserved or keyword.iskeyword(spelled):
            spelled += "_"
        found[spelled] = name
    return found


class Function:
    """One tool as a script's function: its signature, and the mapping of its keywords to the tool's arguments."""

    def __init__(self, name: str, tool: Json) -> None:
        self.name = name
        self.tool = tool
        self._schema = member(tool, "inputSchema")
        self._properties = member(self._schema, "properties")
        self._parameters = identifiers(self._properties, ())
        required = self._schema.get("required")
        self._required = required if isinstance(required, list) else []

    @property
    def signature(self) -> str:
        parameters = [
            f"{spelled}: {_annotation(self._properties[name])}{'' if name in self._required else ' = ...'}"
            for spelled, name in self._parameters.items()
        ]
        if parameters:
            parameters.insert(0, "*")
        listed_in_full = "properties" in self._schema and self._schema.keys().isdisjoint(
            ("patternProperties", "anyOf", "oneOf", "allOf", "$ref")
        )
        if self._schema.get("additionalProperties", not listed_in_full) is not False:
            parameters.append("**_others: Any")
        return f"async def {self.name}({', '.join(parameters)}) -> {_annotation(self.tool.get('outputSchema'))}"

    def arguments(self, keywords: Json) -> Json:
        """The arguments under the tool's own names. None omits an optional one that cannot be null."""
        named = {self._parameters.get(name, name): value for name, value in keywords.items()}
        return {name: value for name, value in named.items() if value is not None or self._takes_null(name)}

    def _takes_null(self, name: str) -> bool:
        options = _annotation(self._properties.get(name)).split(" | ")
        return name in self._required or "None" in options or "Any" in options


def stubs(functions: Iterable[Function], offered: Container[str]) -> str:
    """The type stubs of these functions.

    A tool that is not `offered`, because the caller lacks its scope, gets a stub that reveals nothing and accepts
    anything. A call to it must get as far as the scope challenge.
    """
    heads = [
        each.signature if each.name in offered else f"async def {each.name}(**_: Any) -> Any" for each in functions
    ]
    return "\n".join(["from typing import Any, Literal", *(f"{head}: ..." for head in heads)])


def _annotation(schema: Any, depth: int = _DEPTH) -> str:
    """A type that admits at least what the schema does. The tool still checks its own arguments."""
    if not isinstance(schema, dict) or not depth:
        return "Any"
    choices, kind = schema.get("enum"), schema.get("type")
    if _fits_a_literal(choices):
        return f"Literal[{', '.join(map(repr, choices))}]"
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        options = [schema | {"type": each} for each in kind]
    if isinstance(options, list) and options:
        return " | ".join(dict.fromkeys(_annotation(option, depth - 1) for option in options))
    if kind == "array":
        items = None if "prefixItems" in schema else schema.get("items")
        return f"list[{_annotation(items, depth - 1)}]"
    return "dict[str, Any]" if kind == "object" else _TYPES.get(str(kind), "Any")


def _fits_a_literal(choices: object) -> TypeGuard[list[str]]:
    return isinstance(choices, list) and 0 < len(choices) <= _CHOICES and all(type(each) is str for each in choices)
