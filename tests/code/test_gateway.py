"""Search and scripts through the gateway, over our shop and two of the reference servers."""

import json
import sys
from contextlib import ExitStack

import pytest

from nonstick import Client
from tests.harness.processes import Process, serve
from tests.harness.programs import PEERS, ROOT, node
from tests.harness.wire import YES, Wire
from tests.search.replicas import Replicas

pytest.importorskip("pydantic_monty", reason="the extra `code` is not installed")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Replicas("code", f"sqlite:///{folder}/shop.db", folder)
    site.folder = folder
    packages = PEERS / "node_modules" / "@modelcontextprotocol"

    def gateway(expose):
        config = folder / f"{expose}.json"
        config.write_text(json.dumps({"mcpServers": servers, "expose": expose}))
        command = [sys.executable, "-m", "nonstick", "gateway", config, "--port", "{port}"]
        return stack.enter_context(Process(*command, env={"NONSTICK_STORE": f"sqlite:///{folder}/gateway.db"}))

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
        site.a, site.b, site.search = gateway("code"), gateway("code"), gateway("search")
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


async def test_search_and_dispatch(site):
    async with Client(site.search.url, on_question=lambda _: True) as client:

        async def write(name, **arguments):
            return (await client.call("call_write_tool", {"name": name, "arguments": arguments})).text

        [best] = (await client.call("search_tools", {"query": "rename a file", "limit": 1})).data["tools"]
        assert (best["name"], best["readOnly"]) == ("files_move_file", False)
        allowed = await client.call("call_read_tool", {"name": "files_list_allowed_directories"})
        assert str(site.folder) in allowed.text
        basket = await write("shop_create_basket")
        await write("shop_add_item", basket=basket, cents=22)
        assert (await write("shop_checkout", basket=basket)).startswith("receipt-")
    assert site.charges(22) == 1
