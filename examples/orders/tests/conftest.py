"""Each test has its own database, providers' books, store and clock. No socket is opened."""

from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from nonstick import Client
from nonstick.testing import InProcess

from .. import settings
from ..app import app
from .helpers import agree


@pytest.fixture(autouse=True)
def files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(settings, "DATABASE_URL", f"sqlite:///{tmp_path / 'orders.db'}")
    monkeypatch.setattr(settings, "PROVIDERS_FILE", tmp_path / "providers.db")


@pytest.fixture
async def alice(nonstick_store: None) -> AsyncIterator[Client]:
    """A customer who confirms everything, on a host without tasks."""
    async with Client(InProcess(app, tasks=False), auth="alice-token", on_question=agree) as client:
        yield client


@pytest.fixture
async def maria(nonstick_store: None) -> AsyncIterator[Client]:
    """An approver."""
    async with Client(InProcess(app, tasks=False), auth="maria-token", on_question=agree) as client:
        yield client
