import pytest

from tests.recovery.deployment import Deployment


@pytest.fixture
def site(tmp_path, store_url, processes):
    return Deployment(tmp_path, store_url)
