"""The tutorial, followed as a reader would: its files are saved, and its commands are typed into three terminals.

The page's prose says what to do with each block. A Python block is saved under the name in "Save ... as `NAME`".
A shell block is typed into the terminal last named in bold, after a Ctrl-C if the prose says so. The text block
that follows is its output, in which `...` stands for anything, and ids and times may differ.
"""

import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.harness.processes import PATIENCE, free_port
from tests.harness.programs import ROOT

PROMPT = "ready> "
QUESTION = "[y/N] "
ERASE_LINE = "\x1b[K"
ID = r"[0-9a-f]{32}"
TIME = r"\d{4}-\d\d-\d\dT[\d:.+]+"
BLOCK = re.compile(r"(.*?)^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, home):
        self.screen, device = os.openpty()
        self.shell = subprocess.Popen(
            ["bash", "--norc", "--noprofile", "--noediting", "-i"],
            env=os.environ | {"HOME": str(home), "PS1": PROMPT, "TERM": "dumb"},
            cwd=home,
            pass_fds=[device],
            preexec_fn=lambda: os.login_tty(device),
        )
        os.close(device)
        self.serving = False

    def __enter__(self):
        self.read_until(PROMPT)
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            if (foreground := os.tcgetpgrp(self.screen)) > 0:
                os.killpg(foreground, signal.SIGKILL)
        self.shell.kill()
        self.shell.wait()
        os.close(self.screen)

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def read_until(self, *endings):
        text, deadline = "", time.monotonic() + PATIENCE
        while not text.endswith(endings):
            ready, _, _ = select.select([self.screen], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"Waited for one of {endings}, and saw:\n{text}"
            text += os.read(self.screen, 1).decode(errors="replace").replace("\r", "")
        return text

    def run(self, command):
        """What the command prints until it ends, or until it is serving. A question is answered with `y`."""
        if self.serving:  # the server has been interrupted, or has killed itself
            self.read_until(PROMPT)
        self.type(command + "\n")
        self.read_until(command + "\n")
        self.serving = "nonstick serve" in command
        if self.serving:
            return self.read_until("\n")
        output = self.read_until(PROMPT, QUESTION)
        if output.endswith(QUESTION):
            self.type("y\n")
            output += self.read_until(PROMPT)
        return output.removesuffix(PROMPT).replace(ERASE_LINE, "")


def matches(shown, printed):
    def normal(text):
        text = re.sub(TIME, "TIME", re.sub(ID, "ID", text))
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    return re.fullmatch(".*".join(map(re.escape, normal(shown).split("..."))), normal(printed), re.S)


def borrow_this_environment(folder):
    """Stands for the page's first block, which needs a package index. tests/test_install.py tests installing."""
    (folder / "venv" / "bin").mkdir(parents=True)
    (folder / "venv" / "bin" / "activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"\n')


def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    ports = {"8001": str(free_port()), "8002": str(free_port())}
    page = re.sub(r"\b800[12]\b", lambda port: ports[port[0]], page)
    install, *blocks = BLOCK.findall(page)
    assert "~/nonstick-tutorial/venv/bin/pip install" in install[2]
    assert sum(bool(shown) for *_, shown in blocks) == page.count("```text")
    folder = tmp_path / "nonstick-tutorial"
    borrow_this_environment(folder)

    with ExitStack() as stack:
        terminals = {name: stack.enter_context(Terminal(tmp_path)) for name in "ABC"}
        current, operation = [], None
        for prose, language, code, shown in blocks:
            if language == "python":
                (folder / re.findall(r"Save \w+ as `(.*?)`", prose)[-1]).write_text(code, "utf-8")
                continue
            if "**all three terminals**" in prose:
                current = list(terminals.values())
            elif named := re.search(r"\*\*terminal (\w)\*\*", prose):
                current = [terminals[named[1]]]
            for terminal in current:
                if "press Ctrl-C" in prose:
                    terminal.type("\x03")
                commands = code.replace(" ID", f" {operation}").splitlines()
                printed = "".join(terminal.run(command) for command in commands)
                assert matches(shown, printed), f"{code}\nprinted:\n{printed}\nand the page shows:\n{shown}"
                if code == "nonstick ops list\n":
                    operation = re.search(ID, printed)[0]

    charged = [line.split()[1] for line in (folder / "charges.txt").read_text().splitlines()]
    assert charged == ["tea", "tea", "cake", "soup", "pie", "jam"]
