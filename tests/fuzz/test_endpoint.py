"""Whole requests of both eras, with one part spoiled. None is an internal error, and each reply is JSON-RPC."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from nonstick import Context, Handle, Limits, Server
from nonstick._protocol.eras import session_id
from tests.harness.wire import PREFIX, TASKS, YES, Wire

from .inputs import altered, damaged, fuzz, values

PARAMS = [
    ("server/discover", {}),
    ("initialize", {"protocolVersion": "2025-06-18", "capabilities": TASKS, "clientInfo": {"name": "x"}}),
    ("tools/list", {"cursor": None}),
    ("tools/call", {"name": "add", "arguments": {"cents": [1, 2], "note": "x"}, "idempotencyKey": "k"}),
    ("tools/call", {"name": "look", "arguments": {"basket": "basket_1"}}),
    ("tools/call", {"name": "ask", "inputResponses": {"basket": YES}, "requestState": None}),
    ("prompts/get", {"name": "greet", "arguments": {"name": "x"}}),
    ("resources/read", {"uri": "news://today"}),
    ("resources/subscribe", {"uri": "news://today"}),
    ("logging/setLevel", {"level": "info"}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "name", "value": ""}},
    ),
    ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["news://today"], "taskIds": ["task_1"]}}),
    # These two name nothing that exists.
    ("tasks/update", {"taskId": "task_1", "inputResponses": {"basket": YES}}),
    ("notifications/cancelled", {"requestId": 1}),
]
META = {"progressToken": 1, "traceparent": "00-1-2-01", PREFIX + "logLevel": "debug"}
WORDS = ["id", "result", "error", "_meta", "cursor", "context", "action", "content", "accept", "2025-03-26", "\0"]


class Basket(BaseModel):
    cents: list[int] = []


class Guest(BaseModel):
    name: str = ""


def build(store):
    server = Server("fuzz", store=store, limits=Limits(question_ttl=0.01))
    server.handle(ttl=60)(Basket)

    @server.tool(once=True)
    async def add(cents: list[int], ctx: Context, note: str | None = None) -> int:
        await ctx.progress(1)
        return len(cents)

    @server.tool
    async def look(basket: Handle[Basket]) -> Basket:
        return basket.value

    @server.tool
    async def ask(ctx: Context) -> Guest:
        return await ctx.ask("Who?", Guest, key="basket")

    @server.prompt
    async def greet(name: str) -> str:
        return name

    @server.resource("news://{day}")
    async def news(day: str) -> str:
        return day

    return server


async def post(server, headers, body):
    """The status and messages of a reply. The client leaves once it is told that a subscription has begun."""
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(event):
        sent.append(event)
        if b"subscriptions/acknowledged" in event.get("body", b""):
            incoming.put_nowait({"type": "http.disconnect"})

    await server({"type": "http", "method": "POST", "path": "/mcp", "headers": headers}, incoming.get, send)
    lines = b"".join(event["body"] for event in sent[1:]).splitlines()
    return sent[0]["status"], [json.loads(line.removeprefix(b"data: ")) for line in lines if line.strip(b":")]


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    server = build(f"sqlite:///{tmp_path_factory.mktemp('endpoint')}/state.db")

    def attempt(message, headers):
        status, replies = runner.run(post(server, list(headers.items()), json.dumps(message).encode()))
        assert status < 500, replies
        for reply in [each for sent in replies for each in (sent if type(sent) is list else [sent])]:
            assert reply["jsonrpc"] == "2.0" and len(reply.keys() & {"result", "error", "method"}) == 1
            assert "server's log" not in json.dumps(reply)
        return replies

    with asyncio.Runner() as runner:
        yield attempt


def request(method, params, revision):
    wire = Wire("", capabilities=TASKS)
    message, headers = wire.build(method, params, META)
    if revision:
        message, headers = message | {"params": params}, {"Mcp-Session-Id": SESSIONS[revision]}
    headers |= wire.headers | {"Host": "localhost", "Origin": "http://localhost", "Idempotency-Key": "k"}
    return message | {"id": 1}, {name.lower().encode(): value.encode() for name, value in headers.items() if value}


SESSIONS = {revision: session_id(revision, TASKS) for revision in ("2025-03-26", "2025-11-25")}
REQUESTS = st.sampled_from([request(*each, revision) for each in PARAMS for revision in (None, None, *SESSIONS)])


@pytest.mark.parametrize(("method", "params"), PARAMS[:-2])
def test_each_unspoiled_request_is_served_in_some_era(attempt, method, params):
    replies = str([attempt(*request(method, params, revision)) for revision in (None, *SESSIONS)])
    assert "'result'" in replies or "acknowledged" in replies


@fuzz
@given(request=REQUESTS, batched=st.sampled_from([False] * 5 + [True]), data=st.data())
def test_a_spoiled_message(attempt, request, batched, data):
    message, headers = request
    spoiled = altered(message, values(WORDS), st.sampled_from(WORDS))
    params = altered(message["params"], values(WORDS), st.sampled_from(WORDS))
    message = data.draw(spoiled | params.map(lambda params: message | {"params": params}))
    attempt([message] if batched else message, headers)


@fuzz
@given(request=REQUESTS, data=st.data())
def test_a_spoiled_header(attempt, request, data):
    message, headers = request
    name = data.draw(st.sampled_from([*headers, b"content-length", b"mcp-protocol-version", b"mcp-session-id"]))
    value = data.draw(damaged(st.just(headers.get(name, b"")), [b"=?base64?", b"?=", b":", b"[", b"\xff", b"9" * 5000]))
    attempt(message, headers | {name: value})
