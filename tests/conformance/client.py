"""The program that the official suite drives. It does what each scenario describes, through the public client."""

import asyncio
import json
import os
import sys

from nonstick import Client
from tests.conformance.client_auth import credentials_for

SAMPLES = {"string": "text", "integer": 2, "number": 3, "boolean": True}


def filled(schema):
    fields = schema.get("properties", {})
    return {name: SAMPLES.get(fields[name].get("type")) for name in schema.get("required", ())}


def agree(question):
    return {name: True for name, field in question.schema["properties"].items() if field == {"type": "boolean"}}


async def use_everything(client, context):
    tools = await client.list_tools()
    for call in context.get("toolCalls") or [{"name": t["name"], "arguments": filled(t["inputSchema"])} for t in tools]:
        await client.call(call["name"], call["arguments"], check=False)
    if "resources" in client.server_capabilities:
        for resource in await client.list_resources():
            await client.read(resource["uri"])
    if "prompts" in client.server_capabilities:
        for prompt in await client.list_prompts():
            await client.prompt(prompt["name"])


async def only_list(client, context):
    await client.list_tools()


async def echo_schema(client, context):
    schemas = {tool["name"]: tool["inputSchema"] for tool in await client.list_tools()}
    await client.call("json_schema_echo", {"schema": schemas["json_schema_2020_12_tool"]})


SCRIPTS = {"json-schema-ref-no-deref": only_list, "json-schema-2020-12-preservation": echo_schema}


async def main(url, scenario, context):
    auth = credentials_for(scenario, context) if scenario.startswith("auth/") else None
    async with Client(url, auth=auth, on_question=agree, on_sample=lambda _: "text", roots=[], timeout=20) as client:
        await SCRIPTS.get(scenario, use_everything)(client, context)


if __name__ == "__main__":
    scenario, context = os.environ["MCP_CONFORMANCE_SCENARIO"], os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")
    asyncio.run(main(sys.argv[-1], scenario, json.loads(context)))
