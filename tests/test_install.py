"""Installed outside the checkout, the command runs the example and shows the console."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.harness.processes import Process, eventually
from tests.harness.programs import ROOT, program
from tests.harness.wire import Wire
from tests.signin.deployment import Agent


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """An environment that begins empty. The libraries that one install brings stay for the next."""
    folder = tmp_path_factory.mktemp("env")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_install(source, env, tmp_path):
    copy = tmp_path / "source"
    for folder in ("src", "examples"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", copy)
        (package,) = (copy / "dist").glob("*.whl")
    else:
        git = [
            program("git"),
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run(*git, *step, cwd=copy)
        package = f"git+{copy.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", env / "bin/python"]
    if (env / "bin/nonstick").exists():
        run(*pip, "uninstall", "--yes", "nonstick")
    run(*pip, "install", "--no-compile", package)
    shutil.rmtree(copy / "src")
    for pages in ("_pages", "_console"):
        templates = f"nonstick/{pages}/templates/*"
        installed = {each.name for each in env.glob(f"lib/*/site-packages/{templates}")}
        assert installed == {each.name for each in (ROOT / "src").glob(templates)} >= {"style.css"}
    command, options = env / "bin/nonstick", {"cwd": copy, "env": {"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db"}}
    with Process(command, "serve", "examples/shop.py", "--port", "{port}", **options) as shop:
        assert (await Wire(shop.url, "dev-token").call("create_basket")).text.startswith("basket_")
    with Process(command, "console", "--port", "{port}", **options) as console:
        printed = await eventually(lambda: re.search(r"(http://\S+)/console\?token=\S+", console.log()))
        await (browser := Agent(printed[1])).get(printed[0])
        for path in ("", "/operations", "/audit", "/upstreams"):
            page = await browser.get(f"/console{path}")
            assert page.status == 200 and ".diff .added" in page.text
