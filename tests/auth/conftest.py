from contextlib import ExitStack

import pytest

from tests.harness.guarded import Guarded
from tests.harness.identity import Provider
from tests.harness.notes import notes, serving


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def site(provider):
    with Guarded(provider) as site:
        yield site


@pytest.fixture
def serve():
    """Starts a server with the given auth, and gives its endpoint."""
    with ExitStack() as stack:
        yield lambda auth, **options: stack.enter_context(serving(lambda _: notes(auth, **options))) + "/mcp"
