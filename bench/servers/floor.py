"""The least that Python on uvicorn can do for the same replies: parse, validate and answer, with no other check."""

import msgspec
from pydantic import BaseModel

from bench.servers.catalogue import TOOLS, Quote


class Arguments(BaseModel):
    customer: str
    cents: list[int]
    note: str = ""
    express: bool = False


encode, decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
tools = {tool.__name__: tool for tool in TOOLS}
schemas = {"inputSchema": Arguments.model_json_schema(), "outputSchema": Quote.model_json_schema()}
listed = [{"name": name, "description": tool.__doc__, **schemas} for name, tool in tools.items()]
listing = msgspec.Raw(encode({"resultType": "complete", "tools": listed}))


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        event = await receive()
        body, more = body + event.get("body", b""), event.get("more_body")
    if not body:
        return
    message, result = decode(body), listing
    if message["method"] == "tools/call":
        params = message["params"]
        arguments = Arguments.model_validate(params["arguments"])
        value = (await tools[params["name"]](**vars(arguments))).model_dump()
        content = [{"type": "text", "text": encode(value).decode()}]
        result = {"resultType": "complete", "content": content, "structuredContent": value}
    reply = encode({"jsonrpc": "2.0", "id": message["id"], "result": result})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})
