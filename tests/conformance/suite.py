"""Running the official suite's server scenarios."""

import subprocess

from tests.harness.programs import PEERS, node

SUITE = PEERS / "node_modules" / ".bin" / "conformance"


def assert_passes(url, *selection):
    command = [node(), SUITE, "server", "--url", url, *selection]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    return done.stdout
