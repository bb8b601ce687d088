import pytest

from nonstick import Server


@pytest.fixture
def server(tmp_path):
    return Server("test", store=f"sqlite:///{tmp_path}/store.db")
