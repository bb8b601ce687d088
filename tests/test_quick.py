"""What `--quick` leaves out, and that it fails a test which starts a process without saying so."""

import re
import subprocess
import sys

from tests.harness.processes import PATIENCE
from tests.harness.programs import ROOT

TESTS = """
import subprocess, pytest

@pytest.fixture
def server(processes): ...

def test_with_a_server(server): ...

@pytest.mark.processes
def test_marked(): ...

@pytest.mark.slow
def test_slow(): ...

@pytest.mark.parametrize("store", ["postgresql", "sqlite"])
def test_store(store): ...

def test_unmarked():
    subprocess.run("true")

def test_plain(): ...
"""


def test_a_quick_test_may_start_no_process(tmp_path):
    (file := tmp_path / "test_sample.py").write_text(TESTS)
    flags = ["--disable-plugin-autoload", "-p", "tests.harness.quick", "--quick", "-rpE"]
    command = [sys.executable, "-m", "pytest", *flags, "--rootdir", tmp_path, "-c", "/dev/null", file]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert "3 passed, 4 deselected, 1 error" in done.stdout, done.stdout + done.stderr
    assert re.findall(r"^ERROR \S*::(\w+)", done.stdout, re.M) == ["test_unmarked"]
    assert "A quick test started a process" in done.stdout
