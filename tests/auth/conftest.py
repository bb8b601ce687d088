import pytest

from tests.auth.guarded import Guarded
from tests.harness.identity import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def site(provider):
    with Guarded(provider) as site:
        yield site
