import pytest

from nonstick import Limits
from nonstick._runtime.runtime import Runtime, Settings


@pytest.fixture
async def start(store_url):
    """Starts the runtime of one more replica on the store."""
    runtimes = []

    def start(keys=(), **limits):
        runtimes.append(Runtime(Settings("cluster", Limits(shutdown=0.1, **limits), store_url, keys)))
        return runtimes[-1]

    yield start
    for runtime in runtimes:
        if not runtime.closed:
            await runtime.close()
