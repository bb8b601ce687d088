import pytest

from nonstick import Limits
from nonstick._runtime.runtime import Runtime, Settings
from tests.database.orders import Gate, Orders


@pytest.fixture
async def runtime(store_url):
    """Its store, if a test opens it, is the author's database too."""
    runtime = Runtime(Settings("orders", Limits(shutdown=0.1), store_url))
    yield runtime
    if not runtime.closed:
        await runtime.close()


@pytest.fixture(params=["sync", "async"])
async def orders(request, store_url, runtime):
    orders = Orders(store_url, request.param == "async", runtime)
    yield orders
    await runtime.close()  # its sweeper uses the engines
    await orders.dispose()


@pytest.fixture
def gate(orders):
    gate = Gate()
    yield gate
    gate.open()
