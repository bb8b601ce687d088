"""Search and scripts through the gateway, over our shop and two of the reference servers."""

import json
from contextlib import ExitStack

import pytest

from nonstick import Client, Server
from nonstick._gateway.app import Gateway
from nonstick.extensions import CodeMode, ToolSearch
from tests.harness.processes import serve
from tests.harness.programs import PEERS, ROOT, node
from tests.harness.wire import YES, Wire
from tests.search.replicas import Replicas
from tests.skills.gateway import gateway

pytest.importorskip("pydantic_monty", reason="the extra `code` is not installed")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Replicas("code", f"sqlite:///{folder}/shop.db", folder)
    site.folder = folder
    packages = PEERS / "node_modules" / "@modelcontextprotocol"

    with ExitStack() as stack:
        shop = stack.enter_context(serve(ROOT / "examples" / "shop.py", env={"SHOP_LEDGER": folder / "ledger.db"}))
        servers = {
            "shop": {"url": shop.url, "headers": {"Authorization": "Bearer dev-token"}},
            "files": {"command": node(), "args": [str(packages / "server-filesystem/dist/index.js"), str(folder)]},
            "memory": {
                "command": node(),
                "args": [str(packages / "server-memory/dist/index.js")],
                "env": {"MEMORY_FILE_PATH": str(folder / "graph.jsonl")},
            },
        }
        site.shop = servers["shop"]
        site.a, site.b = [stack.enter_context(gateway(folder, servers, expose="code")) for _ in range(2)]
        yield site


async def test_a_script_filters_a_large_file_into_memory(site):
    path = site.folder / "log.txt"
    path.write_text("".join(f"{'error' if n % 10_000 == 0 else 'fine'} {n}\n" for n in range(30_000)))
    code = f"""
lines = (await files_read_text_file(path={str(path)!r}))["content"].splitlines()
entities = [{{"name": line, "entityType": "fault", "observations": []}} for line in lines if "error" in line]
len((await memory_create_entities(entities=entities))["entities"])
"""
    async with Client(site.a.url) as client:
        assert (await client.call("run_code", {"code": code})).data == 3
    stored = [json.loads(line)["name"] for line in (site.folder / "graph.jsonl").read_text().splitlines()]
    assert stored == ["error 0", "error 10000", "error 20000"]


async def test_an_upstreams_question_pauses_a_script_across_gateways_and_its_task_is_followed(site):
    code = """
basket = await shop_create_basket()
await shop_add_item(basket=basket, cents=21)
[await shop_checkout(basket=basket), await shop_deliver(basket=basket)]
"""
    asked = await Wire(site.a.url).call("run_code", {"code": code})
    done = await Wire(site.b.url).call("run_code", {"code": code}, **asked.answered(YES))
    receipt, [parcel] = done.result["structuredContent"]
    assert receipt.startswith("receipt-") and parcel.startswith("parcel-") and site.charges(21) == 1


async def test_an_upstreams_error_is_not_taken_to_mean_that_nothing_happened(site):
    call = {"code": "await files_move_file(source='absent', destination='nowhere')"}
    first, again = [await Wire(each.url).call("run_code", call) for each in (site.a, site.b)]
    assert "files_move_file failed, perhaps midway" in first.text and "repeats" in again.result["content"][-1]["text"]


async def test_search_finds_and_dispatches_by_the_callers_scopes(site, tmp_path):
    upstreams = {"shop": site.shop | {"toolScopes": {"checkout": ["pay"]}}}
    tokens = {"less": "alice", "more": {"subject": "alice", "scopes": ["pay"]}}
    with gateway(tmp_path, upstreams, auth={"tokens": tokens}, expose="search") as front:
        for token in tokens:
            found = await Wire(front.url, token).call("search_tools", {"query": "shop_checkout"})
            assert ('"shop_checkout"' in found.text) == (token == "more")
        refused = await Wire(front.url, "less").call("call_write_tool", {"name": "shop_checkout"})
        assert refused.status == 403 and "pay" in refused.headers["WWW-Authenticate"]
        async with Client(front.url, auth="more", on_question=lambda _: True) as client:

            async def write(name, **arguments):
                return (await client.call("call_write_tool", {"name": name, "arguments": arguments})).text

            basket = await write("shop_create_basket")
            await write("shop_add_item", basket=basket, cents=22)
            assert (await write("shop_checkout", basket=basket)).startswith("receipt-")
    assert site.charges(22) == 1


@pytest.mark.parametrize(("expose", "middleware"), [("code", CodeMode), ("search", ToolSearch)])
def test_only_code_mode_asks_for_a_shared_store(expose, middleware, tmp_path):
    server, config = Server("plain"), tmp_path / "gateway.json"
    server.middleware(middleware())
    config.write_text(json.dumps({"mcpServers": {"a": {"url": "http://127.0.0.1/mcp"}}, "expose": expose}))
    assert [bool(app._state_reason()) for app in (server, Gateway(config))] == [expose == "code"] * 2
