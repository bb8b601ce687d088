"""Servers that the tests of several packages run as processes."""

import sys
from pathlib import Path

SERVERS = Path(__file__).parent
PLAIN = SERVERS / "plain.py"
DESK = SERVERS / "desk.py"
DESK_ON_STDIO = [sys.executable, "-m", "nonstick", "serve", str(DESK), "--stdio"]
