"""The plugin as another project's pytest loads it, and the manual's examples as that project's tests."""

import re
import subprocess
import sys

import pytest

from tests.harness.programs import ROOT

pytestmark = pytest.mark.processes

TEST = """
import sys

def test_nothing_is_loaded_until_it_is_used():
    assert not {"nonstick._runtime", "nonstick._protocol", "aiohttp"} & set(sys.modules)

def test_the_fixtures_are_there(nonstick_store, nonstick_clock):
    assert nonstick_clock.advance
"""


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-o", "asyncio_mode=auto", *options]
    command += ["-o", "asyncio_default_fixture_loop_scope=function"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_entry_point_loads_next_to_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(TEST)
    assert "2 passed" in run_pytest(tmp_path)


@pytest.mark.parametrize("options", [[], ["--disable-plugin-autoload", "-p", "asyncio"]], ids=["too", "alone"])
def test_a_conftest_may_name_the_plugin(tmp_path, options):
    (tmp_path / "conftest.py").write_text('import nonstick.testing\npytest_plugins = ["nonstick.testing"]')
    (tmp_path / "test_it.py").write_text(TEST)
    assert "1 passed" in run_pytest(tmp_path, "-k", "fixtures", *options)


def test_the_examples_of_the_manual_pass(tmp_path):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/testing.md").read_text("utf-8"), re.M | re.S)
    for number, code in enumerate(examples):
        (tmp_path / f"test_{number}.py").write_text(code, "utf-8")
    assert f"{''.join(examples).count('def test_')} passed" in run_pytest(tmp_path)
