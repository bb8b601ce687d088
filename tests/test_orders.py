"""examples/orders: its own tests, its types, and its guide, followed as a reader would.

The guide's shell blocks are typed into the terminal last named in bold, as in test_tutorial.py. Its Python blocks are
excerpts of the example.
"""

import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from nonstick import Client, OutcomeUnknown
from tests.harness.processes import PATIENCE, Process, eventually, free_port
from tests.harness.programs import ROOT
from tests.test_tutorial import BLOCK, ID, PROMPT, Terminal, matches

pytestmark = pytest.mark.processes

EXAMPLE = ROOT / "examples" / "orders"
GUIDE = (ROOT / "docs" / "orders.md").read_text("utf-8")
APPROVAL_NAME = r'(?<="name":")[0-9a-f]{12}'


def run_module(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_its_own_tests_pass(tmp_path):
    run_module("pytest", "examples/orders", "-p", "no:cacheprovider", "--basetemp", tmp_path)


def test_its_tests_find_the_mistake_that_the_guide_suggests(tmp_path):
    copy = shutil.copytree(EXAMPLE, tmp_path / "orders", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "steps.py").write_text((copy / "steps.py").read_text("utf-8").replace("check=find_charge, ", ""), "utf-8")
    report = run_module("pytest", copy, "-k", "charged_and_shipped", "--basetemp", tmp_path / "files", status=1)
    assert "left the count of 'charges' at 2" in report


def test_its_types_are_right():
    run_module("mypy", "--strict", "--explicit-package-bases", "examples/orders")


def test_the_guide_quotes_the_example():
    sources = [path.read_text("utf-8") for path in EXAMPLE.rglob("*.py")]
    excerpts = [code for _, language, code, _ in BLOCK.findall(GUIDE) if language == "python"]
    assert excerpts
    assert [code for code in excerpts if not any(code in source for source in sources)] == []


def borrow_this_clone(folder):
    """Stands for the guide's first block, which needs a package index."""
    programs = Path(sys.executable).parent
    (folder / "examples").symlink_to(EXAMPLE.parent)
    (folder / ".venv" / "bin").mkdir(parents=True)
    (folder / ".venv" / "bin" / "uvicorn").symlink_to(programs / "uvicorn")
    (folder / ".venv" / "bin" / "activate").write_text(f'PATH="{programs}:$PATH"\n')


def shows(shown, printed):
    return matches(re.sub(APPROVAL_NAME, "NAME", shown), re.sub(APPROVAL_NAME, "NAME", printed))


def run_block(terminal, prose, commands, shown):
    """Where the output depends on work in the background, the last command is repeated until that is done."""
    before = "".join(terminal.run(command) for command in commands[:-1])
    deadline = time.monotonic() + PATIENCE
    while not shows(shown, before + (last := terminal.run(commands[-1]))):
        early = "After a few seconds" in prose or "not finished yet" in last
        assert early and time.monotonic() < deadline, f"{commands}\nprinted:\n{before}{last}\nand not:\n{shown}"
        time.sleep(0.2)
    return before + last


def test_the_guide_prints_what_it_shows(tmp_path):
    ports = {"8001": str(free_port()), "8002": str(free_port())}
    page = re.sub(r"\b800[12]\b", lambda port: ports[port[0]], GUIDE)
    install, *blocks, testing = [block for block in BLOCK.findall(page) if block[1] == "sh"]
    assert "--requirement examples/orders/requirements.txt" in install[2]
    assert testing[2] == "pytest examples/orders\n"
    assert sum(bool(shown) for *_, shown in blocks) == page.count("```text")
    borrow_this_clone(tmp_path)

    with ExitStack() as stack:
        terminals = {name: stack.enter_context(Terminal(tmp_path)) for name in "ABC"}
        starting, printed = [], ""
        for prose, _, code, shown in blocks:
            if named := re.search(r"\*\*terminal (\w)\*\*", prose):
                terminal = terminals[named[1]]
            if "uvicorn" in code:
                terminal.type(code)
                starting.append(terminal)
                continue
            while starting:
                starting.pop().read_until("Uvicorn running")
            if "operation=ID name=NAME" in code:
                code = code.replace("ID", re.search(ID, printed)[0])
                code = code.replace("NAME", re.search(APPROVAL_NAME, printed)[0])
            commands = code.splitlines()
            if "When terminal A says `Killed`" in prose:
                assert terminal.run(commands[0]) == ""
                terminal.type(commands[1] + "\n")
                terminals["A"].read_until("Killed")
                terminal.type("\x03")
                terminal.read_until(PROMPT)
            else:
                printed = run_block(terminal, prose, commands, shown)


async def test_it_runs_on_postgresql(postgres, tmp_path):
    """Two replicas start together on an empty database. One dies in a charge, and the other goes on."""
    url = postgres.database()
    options = {"env": {"ORDERS_DATABASE_URL": url}, "cwd": tmp_path}
    command = [sys.executable, "-m", "uvicorn", "examples.orders.app:app", "--port", "{port}"]
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)

    def providers(*flags):
        command = [sys.executable, "-m", "examples.orders.providers", *flags]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    with ExitStack() as stack:
        a, b = Process(*command, **options), Process(*command, **options)
        stack.push(b)
        stack.enter_context(a)
        b.__enter__()
        providers("--fault", "kill-in-charge")
        async with Client(a.url, auth="alice-token", on_question=lambda _: True, retries=0) as client:
            with pytest.raises(OutcomeUnknown):
                await client.call("place_order", {"reference": "kitchen", "sku": "kettle"})
        await eventually(lambda: postgres.execute("SELECT 1 FROM nonstick_operations WHERE status = 'waiting'", url))

    assert providers() == "charge-1: $40.00 from alice\n"
    assert [tuple(row) for row in postgres.execute("SELECT id, status FROM orders", url)] == [(1, "placed")]
    assert [path.name for path in tmp_path.glob("*.db")] == ["orders-providers.db"]
