"""A docstring's entries on parameters move into the schema, and the rest of it stays as it was written."""

import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from nonstick import Context, Depends
from tests.harness.hosted import hosted

BOTH = {"city": "Where to look.", "days": "How far ahead:\nat most 7."}

CASES = {
    "google": (
        "Forecast.\n\nArgs:\n    city (str): Where to look.\n    days: How far ahead:\n        at most 7.\n"
        "    ctx: The context.\n    db: The database.\n\nReturns:\n    Text.\n\n"
        "Note:\n    Args: are: odd.\n\n\nExamples:\n    >>> forecast('Oslo')\n      'rain'",
        "Forecast.\n\nNote:\n    Args: are: odd.\n\n\nExamples:\n    >>> forecast('Oslo')\n      'rain'",
        BOTH,
    ),
    "numpy": (
        "Forecast.\n\nParameters\n----------\ncity : str\n    Where to look.\ndays : int, optional\n"
        "    How far ahead:\n    at most 7.\n\nReturns\n-------\nstr\n    Text.\n\nRaises\n------\nKeyError\n"
        "    No such city.\n\nNotes\n-----\ncity : is a word\n    Really.",
        "Forecast.\n\nNotes\n-----\ncity : is a word\n    Really.",
        BOTH,
    ),
    "sphinx": (
        "Forecast.\n\n:param str city: Where to look.\n:param days: How far ahead:\n    at most 7.\n:type days: int\n"
        ":returns: Text.\n\n.. note:: It may rain.",
        "Forecast.\n\n.. note:: It may rain.",
        BOTH,
    ),
    "only the result is described": ("Forecast.\n\nReturns:\n    Text.", "Forecast.\n\nReturns:\n    Text.", {}),
    "nothing else would be left": (
        "\nArgs:\n    city: Where.\n\nReturns:\n    Text.",
        "Returns:\n    Text.",
        {"city": "Where."},
    ),
    "prose follows": (
        "Forecast.\n\nArgs:\n    city: Where.\n\nNever guess: ask.",
        "Forecast.\n\nNever guess: ask.",
        {"city": "Where."},
    ),
    "an entry for no parameter": (
        "Forecast.\n\nArgs:\n    city: Where.\n    gone: Stale.\n\n    Both are needed.",
        "Forecast.\n\nArgs:\n    gone: Stale.\n\n    Both are needed.",
        {"city": "Where."},
    ),
    "bullets": (
        "Forecast.\n\nParameters:\n- city: Where.\n- `days` (int): When.\n\ndays: is plural.",
        "Forecast.\n\ndays: is plural.",
        {"city": "Where.", "days": "When."},
    ),
    "no hanging indent": (
        "Forecast.\n\nArgs:\n    city: Where\n    to look.",
        "Forecast.",
        {"city": "Where\nto look."},
    ),
    "nested options": (
        "Forecast.\n\nArgs:\n    city: One of:\n        - oslo: north\n\n        - rome: south",
        "Forecast.",
        {"city": "One of:\n- oslo: north\n\n- rome: south"},
    ),
    "nothing else": ("Args:\n    city: Where.", None, {"city": "Where."}),
    "two names, and choices": (
        "Forecast.\n\nParameters\n---\ncity, days : {'a', 'b'}\n    Either.\n\nAsk first, always.",
        "Forecast.\n\nAsk first, always.",
        {"city": "{'a', 'b'}: Either.", "days": "{'a', 'b'}: Either."},
    ),
}

UNTOUCHED = [
    "Forecast.\n\nArgs:\n    None",
    "Forecast.\n\nArgs:",
    "Forecast.\n\nParameters\n----------\ncity : the place to look at",
    "Forecast.\n\n:param city where",
    "Forecast.\n\n:param a b c d: what",
    "Forecast.\n\n```\nArgs:\n    city: an example\n```",
    "Forecast.\n\nExample:\n    Args:\n        city: an example",
]


def documented(docstring):
    def forecast(city: str, ctx: Context, db: Annotated[dict, Depends(dict)], days: int = 1) -> str: ...

    forecast.__doc__ = docstring
    return forecast


async def listed(server, method="tools"):
    async with hosted(server) as wire:
        return (await wire.request(f"{method}/list")).result[method][0]


def descriptions(tool):
    properties = tool["inputSchema"]["properties"]
    return {name: each["description"] for name, each in properties.items() if "description" in each}


@pytest.mark.parametrize("case", CASES)
async def test_entries_move_and_the_rest_stays(server, case):
    docstring, text, described = CASES[case]
    server.tool(documented(docstring))
    server.prompt(documented(docstring))
    tool, prompt = await listed(server), await listed(server, "prompts")
    assert (tool.get("description"), descriptions(tool)) == (text, described)
    assert prompt.get("description") == text
    assert {each["name"]: each["description"] for each in prompt["arguments"] if "description" in each} == described


@pytest.mark.parametrize("docstring", UNTOUCHED)
async def test_what_is_not_understood_stays(server, docstring):
    server.tool(documented(docstring))
    tool = await listed(server)
    assert (tool["description"], descriptions(tool)) == (docstring, {})


class Place(BaseModel):
    """Any place."""

    name: str


async def test_a_field_wins_and_a_type_does_not(server):
    @server.tool
    def go(
        to: Place,
        start: Annotated[str, Field(alias="from")],
        a: Annotated[int, Field(description="Field a.")],
        b: int = Field(1, description="Field b."),
        c: Annotated[int, Field(description="Field c.")] | None = None,
    ):
        """Go.

        Args:
            to: The end.
            start: The start.
            a: Docstring a.
            b: Docstring b.
            c: Docstring c.
        """

    tool = await listed(server)
    assert descriptions(tool) == {"to": "The end.", "from": "The start.", "a": "Field a.", "b": "Field b."}
    assert tool["inputSchema"]["properties"]["c"]["anyOf"][0]["description"] == "Field c."


async def test_a_given_description_is_kept(server):
    given = "Mine.\n\nArgs:\n    city: As I wrote it."
    server.tool(documented(CASES["google"][0]), description=given)
    tool = await listed(server)
    assert (tool["description"], descriptions(tool)) == (given, BOTH)


async def test_the_docstring_is_whole_where_no_schema_takes_from_it(server):
    docstring, schema = CASES["sphinx"][0], {"type": "object", "properties": {"city": {"type": "string"}}}
    server.tool(documented(docstring), input_schema=schema)
    server.resource("weather://{city}")(documented(docstring))
    async with hosted(server) as wire:
        (tool,) = (await wire.request("tools/list")).result["tools"]
        (template,) = (await wire.request("resources/templates/list")).result["resourceTemplates"]
    assert (tool["description"], tool["inputSchema"], template["description"]) == (docstring, schema, docstring)


IMPORTS = """
import asyncio, sys
from nonstick import Client, Server

def loaded():
    unwanted = ("docstring_parser", "nonstick._server.dependencies", "fastapi", "nonstick._operations.machine")
    return [name for name in unwanted if name in sys.modules]

async def main():
    for docstring, expected in [("Add.", []), ("Add.\\n\\nArgs:\\n    a: One.", ["docstring_parser"])]:
        async def add(a: int) -> int:
            return a
        add.__doc__ = docstring
        (server := Server("imports")).tool(add)
        async with Client(server) as client:
            await client.request("tools/call", {"name": "add", "arguments": {"a": 1}})
            assert loaded() == []
            await client.request("tools/list", {})
            assert loaded() == expected

asyncio.run(main())
"""


@pytest.mark.processes
def test_the_parser_is_imported_only_to_list_a_section():
    done = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
