"""The files in deploy/. The balancers' are run as they stand, on other ports."""

import json
import re
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
import yaml

from nonstick import Client, Limits
from tests.harness.balancer import nginx
from tests.harness.processes import PATIENCE, Process, eventually, free_port, serve
from tests.harness.programs import ROOT, program

DEPLOY = ROOT / "deploy"
HOPS = """
from nonstick import Context, Server

server = Server("hops")

@server.tool
async def hops(ctx: Context) -> str:
    return ctx.request.header("x-forwarded-for")
"""

each_balancer = pytest.mark.parametrize("name", ["nginx.conf", "haproxy.cfg"])


def status_of(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def balancer(name, folder, replicas):
    ports = [free_port(), *(each.port for each in replicas)]
    config = re.sub(r":800(\d)", lambda found: f":{ports[int(found[1])]}", (DEPLOY / name).read_text())
    if name == "nginx.conf":
        return nginx(folder, config, ports[0])
    (folder / name).write_text(config)
    return Process(program("haproxy"), "-db", "-f", folder / name, port=ports[0])


@each_balancer
async def test_a_balancer_spreads_calls_routes_by_name_and_survives_a_replica(name, tmp_path):
    env = {"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db", "SHOP_LEDGER": tmp_path / "ledger.db"}
    env["NONSTICK_METRICS"] = "true"
    with ExitStack() as stack:
        a, b, payments = (stack.enter_context(serve(ROOT / "examples/shop.py", "--access-log", env=env)) for _ in "abc")
        front = stack.enter_context(balancer(name, tmp_path, [a, b, payments]))

        for path in ("/metrics", "/metrics/", "/%6detrics"):
            assert [status_of(each.port, path) for each in (a, front)] == [200, 404]

        async with Client(front.url, auth="dev-token", on_question=lambda question: True) as client:
            basket = {"basket": (await client.call("create_basket")).text}

            async def spread():
                await client.call("add_item", basket | {"cents": 5})
                return "add_item" in a.log() and "add_item" in b.log()

            await eventually(spread)
            assert (await client.call("checkout", basket)).text == "receipt-1"
            assert ["checkout" in replica.log() for replica in (a, b, payments)] == [False, False, True]
            a.kill()
            assert all([(await client.call("show_basket", basket)).data["cents"] for _ in range(4)])


@each_balancer
async def test_a_balancer_has_the_last_word_on_a_clients_address(name, tmp_path):
    (tmp_path / "app.py").write_text(HOPS)
    with serve(tmp_path / "app.py") as replica, balancer(name, tmp_path, [replica] * 3) as front:
        async with Client(front.url, headers={"X-Forwarded-For": "192.0.2.1"}) as client:
            assert (await client.call("hops")).text == "192.0.2.1, 127.0.0.1"


def test_the_manifests_give_the_image_time_to_shut_down_and_probe_its_port():
    command = json.loads(re.search(r"^CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[1])
    needed = int(command[command.index("--drain") + 1]) + Limits().shutdown
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["shop"]
    assert pod["terminationGracePeriodSeconds"] > needed
    assert int(service["stop_grace_period"].removesuffix("s")) > needed
    assert str(pod["containers"][0]["ports"][0]["containerPort"]) == command[command.index("--port") + 1]
