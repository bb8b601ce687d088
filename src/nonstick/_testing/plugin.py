"""The pytest plugin. Every run of pytest loads it, so it imports the rest of Nonstick only when a fixture is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .clock import Clock
    from .isolation import Isolation


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Put the store first, or a fixture that starts a server could open the real store before it."""
    metafunc.fixturenames.sort(key=lambda name: name != "_nonstick_isolation")


@pytest.fixture
def _nonstick_isolation() -> Iterator["Isolation"]:
    from .isolation import Isolation

    with Isolation() as isolation:
        isolation.adopt_leftovers()
        yield isolation


@pytest.fixture
def nonstick_store(_nonstick_isolation: "Isolation") -> None:
    """Give every Nonstick server an empty store in memory for this test, in place of the one that it names."""


@pytest.fixture
def nonstick_clock(_nonstick_isolation: "Isolation") -> "Clock":
    """A `nonstick.testing.Clock`, which `await nonstick_clock.advance(seconds)` moves. It includes `nonstick_store`."""
    from .clock import Clock

    return Clock(_nonstick_isolation)
