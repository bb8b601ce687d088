import pytest

from nonstick._operations import performing
from tests.durable.services import Shop


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(performing, "_FIRST_PAUSE", 0.001)


@pytest.fixture
def shop():
    return Shop()
