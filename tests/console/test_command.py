"""`nonstick console`."""

import asyncio
import html
import re
from contextlib import asynccontextmanager

import pytest

from nonstick import Server
from nonstick._cli.main import main
from tests.console.desk import confirm, link, words
from tests.harness.processes import eventually, nonstick
from tests.harness.stores import Cluster
from tests.signin.deployment import Agent
from tests.store.released.archive import FOLDER, restore
from tests.store.test_released import RELEASES


@asynccontextmanager
async def console(store):
    """A browser that has not been there yet, and the link that was printed."""
    with nonstick("console", "--store", store, "--port", "{port}") as process:
        printed = await eventually(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/console\?token=\S+", process.log()))
        yield Agent(printed[1]), printed[0]


@pytest.mark.processes
async def test_the_token_is_exchanged_for_a_cookie(desk):
    await desk.call("nick", "refund", order="17")
    async with console(desk.store) as (agent, printed):
        for path in ("/console", "/console/audit", "/console?token=wrong", "/console?token=%ff"):
            assert (await agent.get(path)).status == 403
        assert (await agent.get(printed, headers={"Host": "other.example.test"})).status == 400

        entered = await agent.get(printed)
        assert entered.location == f"{agent.base}/console"
        assert all(part in entered.headers["Set-Cookie"] for part in ("HttpOnly", "SameSite=lax"))
        assert printed.partition("=")[2] not in entered.headers["Set-Cookie"]
        form = await agent.get(link(await agent.follow(await agent.get("/")), "Approve"))
        assert (await agent.post(form.url, {})).status == 403
        assert "You approved" in words(await confirm(agent, form))
    await eventually(lambda: desk.effects["refund 17"] == 1)
    assert (await desk.operations.audit(outcome="approved"))[0]["caller"].startswith("operator")


@pytest.mark.processes
@pytest.mark.parametrize("release", RELEASES)
async def test_every_page_of_a_released_store_opens(release, tmp_path):
    await restore(FOLDER / release, store := f"sqlite:///{tmp_path}/released.db")
    await Server("archive", store=store).operations.list()  # which upgrades it
    async with console(store) as (agent, printed):
        await agent.get(printed)
        links, opened = {f"{agent.base}/console"}, set()
        while links - opened:
            opened.add(url := min(links - opened))
            page = await agent.get(url)
            assert page.status == 200, (url, words(page))
            links |= set(map(html.unescape, re.findall(r'href="(http[^"]*)"', page.text)))
    assert any("/resolve?" in url for url in opened)


async def test_it_says_when_the_store_is_away(postgres):
    with Cluster(durable=False) as cluster:
        await Server("shop", store=(store := cluster.database())).operations.list()
        async with console(store) as (agent, printed):
            assert "All clear" in words(await agent.follow(await agent.get(printed)))
            with cluster.stopped():
                page = await agent.get("/console")
            assert (page.status, "The store is not answering" in words(page)) == (503, True)
            assert "All clear" not in words(page)

            async def is_back():
                return (await agent.get("/console")).status == 200

            await eventually(is_back)


async def test_mistakes(desk, tmp_path, capsys):
    await desk.operations.list()
    taken = desk.urls[0].rpartition(":")[2]
    for flags, status, text in [
        (["--store", f"sqlite:///{tmp_path}/mistyped.db"], 2, "There is no store at"),
        (["--store", desk.store, "--port", "70000"], 2, "--port must be"),
        (["--store", desk.store, "--port", taken], 1, "Choose another --port"),
    ]:
        assert await asyncio.to_thread(main, ["console", *flags]) == status
        assert text in capsys.readouterr().err
