"""What an editor shows: mypy and pyright flag the lines of sample.py that are marked as wrong, and no others."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

from nonstick import Client
from nonstick._client.options import ClientOptions
from tests.harness.programs import PEERS, ROOT, node

SAMPLE = Path(__file__).with_name("sample.py")


def output_of(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 1, done.stdout + done.stderr  # it ran, and found errors
    return done.stdout


def mypy():
    output = output_of(sys.executable, "-m", "mypy", "--strict", "--output=json", SAMPLE)
    errors = [each for each in map(json.loads, output.splitlines()) if each["severity"] == "error"]
    return [(ROOT / each["file"], each["line"], each["message"]) for each in errors]


def pyright():
    script = PEERS / "node_modules" / "pyright" / "index.js"
    output = output_of(node(), script, "--pythonpath", sys.executable, "--outputjson", SAMPLE)
    errors = json.loads(output)["generalDiagnostics"]
    return [(Path(each["file"]), each["range"]["start"]["line"] + 1, each["message"]) for each in errors]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_wrong_lines_are_flagged(checker):
    lines = enumerate(SAMPLE.read_text("utf-8").splitlines(), 1)
    marked = {(SAMPLE, number) for number, line in lines if line.endswith("# wrong")}
    errors = checker()
    assert {(file, number) for file, number, _ in errors} == marked, errors


def test_the_blocking_client_declares_the_options_of_the_client():
    parameters = inspect.signature(Client).parameters.values()
    options = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert inspect.get_annotations(ClientOptions) == options
