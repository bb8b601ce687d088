"""Uses three servers from npm through a gateway, as the official Python client: official_client.py new|old URL FILE."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

era, url, file = sys.argv[1:]
updates = asyncio.Queue()


async def answer(context, params):
    return mcp.types.ElicitResult(action="accept", content={"name": "Ada"})


async def hear(message):
    if isinstance(getattr(message, "root", None), mcp.types.ResourceUpdatedNotification):
        updates.put_nowait(message.root.params)


async def use(stack):
    http = await stack.enter_async_context(create_mcp_http_client({"Authorization": "Bearer alice"}))
    transport = streamable_http_client(url, http_client=http)
    if era == "new":
        client = await stack.enter_async_context(mcp.Client(transport, elicitation_callback=answer))
        assert client.protocol_version == "2026-07-28"
    else:
        streams = await stack.enter_async_context(transport)
        session = mcp.ClientSession(*streams[:2], elicitation_callback=answer, message_handler=hear)
        client = await stack.enter_async_context(session)
        await client.initialize()

    async def call(name, **arguments):
        return "\n".join(block.text for block in (await client.call_tool(name, arguments)).content)

    said = {"tools": [tool.name for tool in (await client.list_tools()).tools]}
    uri = next(str(each.uri) for each in (await client.list_resources()).resources if "demo:" in str(each.uri))
    if era == "new":
        update = aiter(await stack.enter_async_context(client.listen(resource_subscriptions=[uri]))).__anext__
    else:
        await client.subscribe_resource(uri)
        update = updates.get
    said["file"] = await call("files_read_text_file", path=file)
    entity = {"name": f"py-{era}", "entityType": "t", "observations": []}
    said["memory"] = await call("memory_create_entities", entities=[entity])
    said["asked"] = await call("everything_trigger-elicitation-request")
    await call("everything_toggle-subscriber-updates")
    said |= {"uri": uri, "updates": [str((await update()).uri) for _ in range(2)]}
    await call("everything_toggle-subscriber-updates")
    return said


async def main():
    async with AsyncExitStack() as stack:
        print(json.dumps(await use(stack)))


asyncio.run(main())
