"""Tokens at rest, across a key rotation, and in whatever a handler does with them."""

import asyncio
import base64
import logging
from dataclasses import dataclass

import pytest

from nonstick import Context, ToolError
from nonstick._credentials import vault
from nonstick._oauth.grant import Token
from tests.credentials.world import SECRET, running
from tests.harness.processes import eventually
from tests.harness.replicas import agreed, polled
from tests.harness.stores import everything_in, query

OLD, NEW = "1" * 64, "2" * 64
ORDER = {"order": "1"}
CONNECTIONS = "SELECT key, value FROM nonstick_values WHERE key LIKE 'connection/%' ORDER BY key"


async def test_the_store_holds_no_token(store_url, third_party, request):
    async with running("desk", store_url, third_party) as world:
        await world.connect()
        await world.connect("wiki", secret=SECRET)
        secrets = [await world.token(), await world.token("wiki"), *third_party.refresh_tokens, "service-secret"]
    stored = await asyncio.to_thread(everything_in, store_url, request)
    assert "connection/" in stored
    assert [each for each in secrets if each in stored] == []


async def test_a_row_opens_only_for_its_own_user(world, request):
    bob = world.user("bob", capabilities={})
    await world.connect("wiki", secret=SECRET)
    [(alices, _)] = query(world.store, request, CONNECTIONS)
    await world.bob.connect(await world.missing("wiki", bob), secret="that-of-bob")
    copy = f"(SELECT value FROM nonstick_values WHERE key = '{alices}')"
    query(world.store, request, f"UPDATE nonstick_values SET value = {copy} WHERE key LIKE 'connection/%'")
    await world.missing("wiki", bob)
    assert await world.token("wiki") == SECRET


@pytest.mark.parametrize("first", [[OLD], None], ids=["a key", "the store's own key"])
async def test_a_user_who_is_away_during_a_rotation_stays_connected(store_url, third_party, caplog, first):
    async with running("desk", store_url, third_party, keys=first) as world:
        await world.connect("wiki", secret=SECRET)
    async with running("desk", store_url, third_party, keys=[NEW, *(first or ())]):
        await eventually(lambda: "Sealed 1 stored credentials anew" in caplog.text)
    async with running("desk", store_url, third_party, keys=[OLD]) as world:
        await world.missing("wiki")
    async with running("desk", store_url, third_party, keys=[NEW]) as world:
        assert await world.token("wiki") == SECRET


async def test_what_an_old_replica_seals_during_the_deploy_is_resealed(sqlite_url, third_party, caplog, monkeypatch):
    monkeypatch.setattr(vault, "RESEAL_EVERY", 0.05)
    async with running("desk", sqlite_url, third_party, keys=[NEW, OLD]):
        async with running("desk", sqlite_url, third_party, keys=[OLD]) as old:
            await old.alice.submit(await old.alice.open(await old.missing("wiki")), secret=SECRET)
        await eventually(lambda: "Sealed 1 stored credentials anew" in caplog.text)
    async with running("desk", sqlite_url, third_party, keys=[NEW]) as world:
        assert await world.token("wiki") == SECRET


@dataclass
class Api:
    token: str

    async def post(self, item: int) -> int:
        return item


class Session:
    def __init__(self, token):
        self.token = token


def basic(token):
    return "Basic " + base64.b64encode(f"me:{token}".encode()).decode()


async def test_a_refresh_between_replays_is_no_divergence(world, third_party, request, monkeypatch):
    posts = []

    async def post(credential: object) -> int:
        posts.append(None)
        return len(posts)

    @world.tool(once="order")
    async def publish(order: str, ctx: Context) -> str:
        token = await ctx.token("notes")
        world.seen.append(token)
        for given in (token, token.encode(), {"Authorization": f"Bearer {token}"}, basic(token), Api(token)):
            await ctx.step("argument", post, given)
        for item in range(2):
            await ctx.step("keyword", post, credential=f"{ctx.key('keyword')}:{token}")
            await ctx.step("object", post, Session(await ctx.token("notes")))
            await ctx.step("method", Api(await ctx.token("notes")).post, item)
            fresh = await ctx.token("notes")
            await ctx.step("closure", lambda fresh=fresh: posts.append(bool(token + fresh)))
        return "sent" if await ctx.confirm("Send?") else "kept"

    monkeypatch.setattr(Token, "due", lambda _: True)  # so every use refreshes it
    await world.connect()
    assert (await agreed(world.a, "publish", ORDER)).text == "sent"
    assert (len(set(world.seen)), len(posts)) == (2, 11)
    stored = everything_in(world.store, request)
    assert [token for token in third_party.active if token in stored] == []


class QuotingError(Exception):
    def __init__(self, session):
        super().__init__()
        self.session = session

    def __str__(self):
        return f"refused {self.session.token}"


class QuotingToolError(QuotingError, ToolError):
    pass


def _raise(error):
    raise error


LEAKS = {
    "question": None,
    "value": lambda token: {"sent": [f"Bearer {token}"]},
    "tool error": lambda token: _raise(ToolError(f"refused {token}")),
    "tool error with its own text": lambda token: _raise(QuotingToolError(Session(token))),
    "declared error": lambda token: _raise(PermissionError(f"refused {token}")),
    "crash": lambda token: _raise(ValueError(token)),
    "crash with its own text": lambda token: _raise(QuotingError(Session(token))),
}


@pytest.mark.parametrize("where", ["step", "handler", "task"])
async def test_a_token_reaches_no_record_reply_or_log(sqlite_url, third_party, request, caplog, where):
    caplog.set_level(logging.DEBUG, "nonstick")
    async with running("desk", sqlite_url, third_party, tool_errors=PermissionError) as world:

        @world.tool(once="order", task=where == "task")
        async def leak(order: str, ctx: Context) -> dict:
            token = await ctx.token("wiki")
            await ctx.log("info", {"token": token})
            await ctx.progress(1, message=token)
            await ctx.confirm(f"Use {token}?" if order == "question" else "Go on?")
            return LEAKS[order](token) if where == "handler" else await ctx.step("leak", LEAKS[order], token)

        await world.connect("wiki", secret=SECRET)
        for order in LEAKS:
            if where == "task":
                id = (await world.task_a.call("leak", {"order": order})).result["taskId"]
                asked = (await polled(world.task_a, id, "input_required")).get("inputRequests", ())
                yes = {key: {"action": "accept"} for key in asked}
                await world.task_a.request("tasks/update", taskId=id, inputResponses=yes)
                said = str(await polled(world.task_a, id))
            else:
                said = str((await agreed(world.a, "leak", {"order": order}, meta={"progressToken": 1})).messages)
            assert SECRET not in said, order
            assert "error" not in order or "refused [token for wiki]" in said, order
            assert order != "value" or where == "handler" or "its value holds a token" in said
    stored = everything_in(sqlite_url, request)
    assert "[token for wiki]" in stored
    assert SECRET not in stored
    assert "QuotingError: refused [token for wiki]" in caplog.text
    assert "A question cannot hold a token" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("raises", [False, True])
async def test_a_chosen_secret_cannot_change_what_a_handler_sees(world, raises):
    def charge() -> str:
        return _raise(ToolError("declined")) if raises else "declined"

    @world.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.token("wiki")
        try:
            status = await ctx.step("charge", charge)
        except ToolError as error:
            status = str(error)
        await ctx.confirm("Go on?")
        return "kept" if status == "declined" else "shipped"

    await world.connect("wiki", secret="declined")
    assert (await agreed(world.a, "buy", ORDER)).result["isError"]
