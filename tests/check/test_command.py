"""The command, and the reports that it writes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tomllib
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.check.conftest import WORKFLOW
from tests.harness.processes import PATIENCE, eventually


async def begin(*arguments):
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-m", "nonstick", "check", *map(str, arguments)]
    return await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)


async def check(*arguments):
    process = await begin(*arguments)
    out, errors = await asyncio.wait_for(process.communicate(), PATIENCE)
    return process.returncode, out.decode(), errors.decode()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text.append(data)


async def test_reports_hold_no_token_and_keep_a_servers_text_as_text(pair):
    await pair.start("hostile")
    files = {name: pair.folder / "out" / name for name in ("html", "json", "junit")}
    flags = [part for name, file in files.items() for part in (f"--{name}", file)]
    urls = [f"{url}?key=query-s3cret" for url in pair.urls]
    status, out, errors = await check(*urls, "--workflow", WORKFLOW, "--only", "lost-reply,killed-replica", *flags)
    html, as_json, junit = (file.read_text() for file in files.values())
    assert (status, errors) == (1, "")
    assert "Not ready: 1 check failed." in out
    for output in (out, html, as_json, junit):
        assert "[redacted]" in output
        assert not any(each in output for each in ("s3cret", "\x1b", "\0", "\u202e", "eyJ1c2Vy"))

    page = Page(html)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert page.links == ["#lost-reply"]
    assert {"client", "A", "B", "tools/call checkout + answer (retry, new id)"} <= set(page.text)
    assert any("<script>alert(1)</script>" in text for text in page.text)

    document = json.loads(as_json)
    assert (document["exit_code"], document["counts"]) == (1, {"passed": 3, "failed": 1, "warned": 0, "not run": 1})
    suite = ElementTree.fromstring(junit).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["5", "1", "1"]
    assert suite.find("testcase[failure]").get("name") == "lost-reply"


async def test_json_on_stdout_stands_alone(pair):
    await pair.start()
    status, out, errors = await check(*pair.urls, "--header", "Authorization: Bearer bob-s3cret", "--json", "-")
    assert (status, json.loads(out)["counts"]["passed"]) == (0, 12)
    assert "Nothing failed" in errors


async def test_a_mistake_exits_2_without_a_traceback():
    status, out, errors = await check("--start", "exit 1 # {port}")
    assert (status, out) == (2, "")
    assert errors.startswith("nonstick: Replica A exited with status 1")


def test_it_runs_without_sighup_as_on_windows():
    program = "import signal; del signal.SIGHUP; from nonstick._cli.main import main; raise SystemExit(main())"
    ran = subprocess.run([sys.executable, "-c", program, "check"], capture_output=True, text=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stderr[:21]) == (2, "nonstick: Give either")


async def test_the_starter_runs_once_its_blanks_are_filled(pair, monkeypatch):
    await pair.start()
    status, out, _ = await check(pair.urls[0], "--token", "alice-s3cret", "--init")
    assert status == 0
    assert "tools/call" not in (pair.folder / "methods").read_text()
    assert tomllib.loads(out)["effect"] == {"tool": "checkout", "arguments": {"basket": "${handle}"}}

    filled = out.replace('"text"', '"structuredContent.basket.id"').replace("echo '", "grep -c . $FOLDER/charges #")
    (workflow := pair.folder / "starter.toml").write_text(filled + '[answers]\nname = "Alice"\n')
    monkeypatch.setenv("OWNER_TOKEN", "alice-s3cret")
    monkeypatch.setenv("STRANGER_TOKEN", "bob-s3cret")
    assert (await pair.check("lost-reply", workflow=workflow))["lost-reply"].status == "passed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_progress_is_live_and_an_interrupted_run_leaves_no_replica(pair, number):
    process = await begin("--start", pair.command(), "--workflow", WORKFLOW)
    assert await asyncio.wait_for(process.stdout.readline(), PATIENCE) == b"Protocol\n"
    process.send_signal(number)
    _, errors = await asyncio.wait_for(process.communicate(), PATIENCE)
    assert (process.returncode, errors) == (128 + number, b"")
    pids = (pair.folder / "pids").read_text().split()
    assert len(pids) == 2
    await eventually(lambda: not any(map(running, pids)))


def running(pid):
    return os.path.exists(f"/proc/{pid}/cwd")
