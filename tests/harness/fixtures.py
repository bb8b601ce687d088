"""Fixtures that the tests of several packages use."""

import pytest

from nonstick import Context, Handle, Limits
from tests.harness.doubles import Scripted
from tests.harness.processes import serve
from tests.harness.replicas import Basket, Pair, Provider, hosted, new_server
from tests.harness.servers import DESK


@pytest.fixture
def limits():
    """Parametrize a test with this name to give its replicas other limits."""
    return {}


@pytest.fixture
async def pair(module_store_url, limits, request):
    servers = [new_server(request.node.name, module_store_url, limits=Limits(**limits)) for _ in range(2)]
    async with hosted(servers[0]) as a, hosted(servers[1]) as b:
        yield Pair(servers, [a, b], module_store_url)


@pytest.fixture
def provider(pair):
    provider = Provider()
    yield provider
    provider.gate.set()


@pytest.fixture
async def basket(pair):
    """The arguments that name a new basket, on replicas that have the tools `create`, `add` and `total`."""
    pair.handle(ttl=3600)(Basket)

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Basket(cents=[10]))).id

    @pair.tool
    async def add(basket: Handle[Basket], cents: int) -> int:
        async with basket.edit() as value:
            value.cents.append(cents)
        return sum(basket.value.cents)

    @pair.tool
    async def total(basket: Handle[Basket]) -> int:
        return sum(basket.value.cents)

    return {"basket": (await pair.a.call("create")).text}


@pytest.fixture
async def scripted():
    async with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def desk(processes, private_data_folder):
    with serve(DESK) as process:
        yield process
