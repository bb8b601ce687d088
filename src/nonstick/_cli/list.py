"""`nonstick list`."""

import argparse
from collections.abc import Mapping
from functools import partial

from .._outbound.listing import objects
from .._protocol.messages import Json
from ..client import Client, ListedPrompt
from .connecting import add_target, connected
from .terminal import line, print_json, table
from .values import fields_of, required_of, types_of

configure = add_target


def run(arguments: argparse.Namespace) -> int:
    return connected(arguments, partial(_list, arguments))


async def _list(arguments: argparse.Namespace, client: Client) -> int:
    offers = client.server_capabilities
    tools = await client.list_tools() if "tools" in offers or not offers else []
    resources = await client.list_resources() if "resources" in offers else []
    templates = await client.list_resource_templates() if "resources" in offers else []
    prompts = await client.list_prompts() if "prompts" in offers else []
    if arguments.json:
        lists = {"tools": tools, "resources": resources, "resourceTemplates": templates, "prompts": prompts}
        print_json({"protocolVersion": client.revision, "serverInfo": client.server_info} | lists)
        return 0
    info = client.server_info
    print(line(f"{info.get('name') or 'A server'} {info.get('version') or ''}") + f", revision {client.revision}")
    table("Tools", [(tool["name"], _summary(tool), _parameters(tool["inputSchema"])) for tool in tools])
    addresses = [(each.get("uri") or each.get("uriTemplate"), each) for each in resources + templates]
    table("Resources", [(uri, _summary(each), "") for uri, each in addresses])
    table("Prompts", [(prompt.get("name"), _summary(prompt), _arguments(prompt)) for prompt in prompts])
    return 0


def _parameters(schema: Json) -> str:
    required = required_of(schema)
    return " ".join(
        _usage(name, "|".join(types_of(field, schema)) or "any", name in required)
        for name, field in fields_of(schema).items()
    )


def _arguments(prompt: ListedPrompt) -> str:
    return " ".join(
        _usage(each.get("name"), "string", each.get("required")) for each in objects(dict(prompt), "arguments")
    )


def _usage(name: object, kind: str, required: object) -> str:
    return f"{name}={kind}" if required else f"[{name}={kind}]"


def _summary(item: Mapping[str, object]) -> str:
    return str(item.get("description") or item.get("title") or "").strip().partition("\n\n")[0]
