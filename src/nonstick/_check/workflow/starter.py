"""A first workflow, guessed from a server's tool list. Nothing is called."""

import json
import re
from contextlib import suppress
from typing import Any

from ..._outbound.link import member
from ..._protocol.headers import find_mirrors
from ..._protocol.messages import Json
from ..reports.results import CheckError
from ..scene import Deployment

_MAKES = re.compile(r"(?i)(?:create|new|open|start|begin)[-_.]?(\w+)")
_COMMITS = re.compile(r"(?i)checkout|pay|charge|submit|send|order|book|commit|publish|transfer")
_EXAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_PATHS = '"text", "text.id", "structuredContent.id", ...'
_REST = """
[count]  # prints how many times it has happened
command = "echo 'Set count.command.' >&2; exit 1"

# [answers]  # values for the fields of its questions
# name = "Alice"

# [change]  # a call that changes a list, or the URI given as `resource = "..."` at the top of this file
# tool = ""

# [task]  # a call that becomes a task
# tool = ""

# [expiry]  # how long each lasts
# handle = { seconds = 60 }
# state = { seconds = 60 }
# lock = { seconds = 10 }
"""


def starter(deployment: Deployment) -> str:
    if deployment.locked or not deployment.tools:
        raise CheckError(deployment.scrub.line(deployment.locked) or "The server lists no tool to build a workflow on.")
    tools = {str(tool.get("name")): tool for tool in deployment.tools}
    writers = {
        name: tool for name, tool in tools.items() if not member(tool, "annotations").get("readOnlyHint")
    } or tools
    maker, handle = _handle(writers)
    users = [name for name in writers if name != maker and (not handle or handle in _fields(tools[name]))]
    effect = next((name for name in users if _COMMITS.search(name)), users[-1])
    lines = [
        "# Guessed from the tool list. These calls will really be made, many times: read them first.",
        "",
        "[identities]  # the environment variables that hold two users' tokens",
        *(f'{"" if deployment.owner else "# "}{role} = "{role.upper()}_TOKEN"' for role in ("owner", "stranger")),
    ]
    if maker:
        lines += [
            "",
            "[[calls]]",
            *_call(tools[maker], ""),
            f"save = {{ handle = {_toml(_path(tools[maker], handle))} }}  # where the result has it: {_PATHS}",
        ]
    for name in [name for name in users if name != effect][:10] if maker else ():
        lines += ["", *(f"# {line}" for line in ("[[calls]]", *_call(tools[name], handle)))]
    lines += ["", "[effect]  # the call that must never happen twice", *_call(tools[effect], handle)]
    return deployment.scrub.text("\n".join([*lines, _REST]), limit=2**20)


def _handle(tools: dict[str, Json]) -> tuple[str, str]:
    """A tool like create_basket, and a parameter of another tool like basket or basket_id."""
    for maker in tools:
        if made := _MAKES.search(maker):
            for field in (field for name in tools if name != maker for field in _fields(tools[name])):
                if re.sub("[-_]", "", field).lower().removesuffix("id") == made[1].replace("_", "").lower():
                    return maker, field
    return "", ""


def _fields(tool: Json, schema: str = "inputSchema") -> Json:
    return member(member(tool, schema), "properties")


def _path(maker: Json, handle: str) -> str:
    found = [name for name in (handle, "id") if name in _fields(maker, "outputSchema")]
    return f"structuredContent.{found[0]}" if found else "text"


def _call(tool: Json, handle: str) -> list[str]:
    schema, fields = member(tool, "inputSchema"), _fields(tool)
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    arguments = {name: _example(member(fields, name)) for name in fields if name in required}
    with suppress(ValueError):
        names = [path[0] for _, path in find_mirrors(schema)]
        arguments |= {name: "${marker}" for name in names if member(fields, name).get("type") == "string"}
    arguments |= {handle: "${handle}"} if handle in fields else {}
    return [f"tool = {_toml(tool.get('name'))}", *([f"arguments = {_toml(arguments)}"] if arguments else [])]


def _example(field: Json) -> Any:
    offered = [each[0] for each in (field.get("examples"), field.get("enum")) if isinstance(each, list) and each]
    return offered[0] if offered else _EXAMPLES.get(str(field.get("type")), "example-${unique}")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = {key: key if re.fullmatch("[A-Za-z0-9_-]+", key) else _toml(key) for key in value}
        return "{ " + ", ".join(f"{keys[key]} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # What JSON leaves bare and a terminal should not see gets the escape that both formats share.
    text = json.dumps("" if value is None else value, ensure_ascii=False)
    return "".join(each if each.isprintable() or ord(each) > 0xFFFF else f"\\u{ord(each):04x}" for each in text)
