import sys
from pathlib import Path

import pytest

from tests.client.doubles import Scripted
from tests.harness.processes import serve

SERVERS = Path(__file__).parent / "servers"
DESK = SERVERS / "desk.py"
DESK_ON_STDIO = [sys.executable, "-m", "nonstick", "serve", str(DESK), "--stdio"]


@pytest.fixture
async def scripted():
    async with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def desk(private_data_folder):
    with serve(DESK) as process:
        yield process
