"""A first workflow, guessed from a server's tool list. Nothing is called."""

import json
import re
from contextlib import suppress
from typing import Any

from ..._outbound.link import member
from ..._protocol.headers import find_mirrors
from ..._protocol.messages import Json
from ..context import Deployment
from ..reports.results import CheckError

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
    """The text of a workflow file for this server, as `--init` prints it."""
    if deployment.auth_failure or not deployment.tools:
        raise CheckError(
            deployment.scrub.line(deployment.auth_failure) or "The server lists no tool to build a workflow on."
        )
    tools = _writing_tools(deployment.tools)
    maker, handle = _guess_handle(tools)
    users = [name for name in tools if name != maker and (not handle or handle in _fields(tools[name]))]
    effect = next((name for name in users if _COMMITS.search(name)), users[-1])
    lines = [
        "# Guessed from the tool list. These calls will really be made, many times: read them first.",
        *_identities_table(has_token=bool(deployment.owner)),
    ]
    if maker:
        lines += _calls_tables(tools[maker], handle, [tools[name] for name in users if name != effect])
    lines += ["", "[effect]  # the call that must never happen twice", *_call_lines(tools[effect], handle)]
    return deployment.scrub.text("\n".join([*lines, _REST]), limit=2**20)


def _writing_tools(listed: list[Json]) -> dict[str, Json]:
    """The tools that are not marked read-only, by name. If there are none, all the tools."""
    tools = {str(tool.get("name")): tool for tool in listed}
    writers = {name: tool for name, tool in tools.items() if not member(tool, "annotations").get("readOnlyHint")}
    return writers or tools


def _identities_table(has_token: bool) -> list[str]:
    comment = "" if has_token else "# "
    return [
        "",
        "[identities]  # the environment variables that hold two users' tokens",
        f'{comment}owner = "OWNER_TOKEN"',
        f'{comment}stranger = "STRANGER_TOKEN"',
    ]


def _calls_tables(maker: Json, handle: str, optional: list[Json]) -> list[str]:
    """The call that makes the handle, and up to ten that use it, commented out."""
    lines = [
        "",
        "[[calls]]",
        *_call_lines(maker, ""),
        f"save = {{ handle = {_toml(_handle_path(maker, handle))} }}  # where the result has it: {_PATHS}",
    ]
    for tool in optional[:10]:
        lines += ["", *(f"# {line}" for line in ("[[calls]]", *_call_lines(tool, handle)))]
    return lines


def _guess_handle(tools: dict[str, Json]) -> tuple[str, str]:
    """A tool like create_basket, and a parameter of another tool like basket or basket_id."""
    for maker in tools:
        if made := _MAKES.search(maker):
            for field in (field for name in tools if name != maker for field in _fields(tools[name])):
                if re.sub("[-_]", "", field).lower().removesuffix("id") == made[1].replace("_", "").lower():
                    return maker, field
    return "", ""


def _fields(tool: Json, schema: str = "inputSchema") -> Json:
    return member(member(tool, schema), "properties")


def _handle_path(maker: Json, handle: str) -> str:
    found = [name for name in (handle, "id") if name in _fields(maker, "outputSchema")]
    return f"structuredContent.{found[0]}" if found else "text"


def _call_lines(tool: Json, handle: str) -> list[str]:
    schema, fields = member(tool, "inputSchema"), _fields(tool)
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    arguments = {name: _example(member(fields, name)) for name in fields if name in required}
    with suppress(ValueError):
        names = [path[0] for _, path in find_mirrors(schema)]
        arguments |= {name: "${marker}" for name in names if member(fields, name).get("type") == "string"}
    if handle in fields:
        arguments[handle] = "${handle}"
    lines = [f"tool = {_toml(tool.get('name'))}"]
    if arguments:
        lines.append(f"arguments = {_toml(arguments)}")
    return lines


def _example(field: Json) -> Any:
    offered = [each[0] for each in (field.get("examples"), field.get("enum")) if isinstance(each, list) and each]
    return offered[0] if offered else _EXAMPLES.get(str(field.get("type")), "example-${unique}")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = {key: key if re.fullmatch("[A-Za-z0-9_-]+", key) else _toml(key) for key in value}
        return "{ " + ", ".join(f"{keys[key]} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON leaves some unprintable characters as they are. They get a \u escape, which TOML reads too.
    text = json.dumps("" if value is None else value, ensure_ascii=False)
    return "".join(each if each.isprintable() or ord(each) > 0xFFFF else f"\\u{ord(each):04x}" for each in text)
