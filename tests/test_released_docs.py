"""Every Python program in the README and the docs of release 0.1.0 runs unchanged."""

import re
import subprocess
import sys
from pathlib import PurePosixPath

import pytest

from tests.store.released.source import MISSING, released_files
from tests.test_docs import EXAMPLES

PAGES = {path: text.decode() for path, text in released_files("README.md", "docs").items() if path.endswith(".md")}
PROGRAMS = {
    f"{PurePosixPath(path).stem}-{number}": code
    for path, text in PAGES.items()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S), 1)
}


@pytest.mark.skipif(not PAGES, reason=MISSING)
def test_all_of_the_programs_are_found():
    assert len(PROGRAMS) == 29


@pytest.mark.parametrize("name", [name for name, code in PROGRAMS.items() if code not in EXAMPLES.values()])
def test_program(name, tmp_path, monkeypatch):
    """Those that are still in the docs, word for word, are run by test_docs.py."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "example.py").write_text(PROGRAMS[name], "utf-8")
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
