"""list, call, read, prompt and login, as a shell runs them."""

import asyncio
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from functools import partial

import pytest

from nonstick import JWTAuth
from nonstick._cli.main import main
from tests.harness.doubles import CUT, http, text, tool
from tests.harness.identity import Provider, browse
from tests.harness.notes import notes, serving
from tests.harness.processes import PATIENCE, free_port
from tests.harness.servers import DESK_ON_STDIO

COMMAND = [sys.executable, "-m", "nonstick"]


def nonstick(*words, status=0, typed=b"", **env):
    run = subprocess.run([*COMMAND, *words], input=typed, capture_output=True, timeout=PATIENCE, env=os.environ | env)
    run.out, run.err = run.stdout.decode(errors="replace"), run.stderr.decode()
    assert run.returncode == status, run.err
    assert "Traceback" not in run.err
    return run


@pytest.fixture
def in_process(capsys, monkeypatch):
    """`nonstick` without the cost of a process, for tests of what it prints. Nothing is typed."""

    def run(*words, status=0):
        try:
            found = main(words)
        except SystemExit as exit:
            found = exit.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        assert "Traceback" not in printed.err
        return printed

    with open(os.devnull) as nothing:
        monkeypatch.setattr(sys, "stdin", nothing)
        yield run


def test_list(desk):
    shown = " ".join(nonstick("list", desk.url).out.split())
    for words in ("desk 1.2, revision 2026-07-28", "add Add two numbers. a=integer b=integer", "desk://rooms/{room}"):
        assert words in shown
    listed = json.loads(nonstick("list", shlex.join(DESK_ON_STDIO), "--json", "--revision", "2025-06-18").out)
    assert (listed["protocolVersion"], len(listed["resources"]), len(listed["prompts"])) == ("2025-06-18", 2, 1)
    assert "add" in [each["name"] for each in listed["tools"]]


@pytest.mark.parametrize(
    ("words", "values"),
    [
        (
            ["text=007", "note=null", "sizes=[3,5]", "loud=yes", 'guest={"name": "a=b"}'],
            {"text": "007", "note": "null", "sizes": [3, 5], "loud": True},
        ),
        (["text=", "sizes=3", "sizes=5", "guest=null"], {"text": "", "sizes": [3, 5], "guest": None}),
        (["sizes=3", "loud=False"], {"sizes": [3], "loud": False}),
    ],
)
def test_values_follow_the_schema(in_process, desk, words, values):
    result = json.loads(in_process("call", desk.url, "echo", "--json", *words).out)
    assert values.items() <= result["structuredContent"].items()


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["refuse"], 1, "Not today."),
        (["ad"], 1, "Did you mean 'add'?"),
        (["add", "a=one", "b=2"], 2, "a must be a whole number, not 'one'"),
        (["add", "a=1"], 2, "Missing: b=..."),
        (["add", "1", "2"], 2, "Write name=value"),
        (["say", "--text", "a"], 2, "write text=VALUE"),
        (["say", "txet=a"], 2, "Did you mean 'text'?"),
        (["refuse", "--key", ""], 2, "key is empty"),
        (["book", "--yes"], 2, "Add --answer name=VALUE"),
        (["book"], 1, "use --yes"),
        (["crash"], 5, "is unknown"),
    ],
)
def test_failures(in_process, desk, words, status, said):
    run = in_process("call", desk.url, *words, status=status)
    assert (said in run.err, run.out) == (True, ""), run.err


def test_a_tool_error_as_json(in_process, desk):
    assert json.loads(in_process("call", desk.url, "refuse", "--json", status=1).out)["isError"]


def test_failures_to_connect(in_process):
    assert "refused" in in_process("list", f"http://127.0.0.1:{free_port()}/mcp", status=3).err
    assert "cannot start it" in in_process("list", "no-such-program --stdio", status=3).err
    assert "needs its scheme" in in_process("list", "127.0.0.1:8000/mcp", status=2).err


def test_questions(desk):
    typed = nonstick("call", desk.url, "book", typed=b"Ada\r\nmany\n4\nroof\noutside\ny\n")
    assert typed.out == "Ada, 4, outside\n"
    assert "seats must be a whole number" in typed.err
    assert "one of: inside, outside" in typed.err
    assert nonstick("call", desk.url, "book", "--yes", "--answer", "name=Ada").out == "Ada, 2, inside\n"
    assert nonstick("call", desk.url, "agree", "--revision", "2025-11-25", typed=b"\n").out == "declined\n"


@pytest.mark.parametrize(("last", "status"), [(b"\ny\n", 0), (b"n\n", 1)])
def test_a_form_at_a_terminal_is_sent_or_declined(desk, last, status):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
        keyboard.write(b"Ada\n\n\n" + last)
        run = subprocess.run([*COMMAND, "call", desk.url, "book"], stdin=terminal, capture_output=True, timeout=60)
    assert (run.returncode, b"Send this?" in run.stderr) == (status, True)


def test_an_interrupt_at_a_question_exits_quietly(desk):
    pipe = subprocess.PIPE
    # A shell's background job ignores the signal, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, "call", desk.url, "agree"], stdin=pipe, stderr=pipe, preexec_fn=heed) as process:
        assert process.stderr.readline() == b"Sure?\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        assert b"Traceback" not in process.stderr.read()


def test_a_terminal_gets_a_progress_bar(desk):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        run = subprocess.run([*COMMAND, "call", desk.url, "count"], stdout=subprocess.PIPE, stderr=terminal, timeout=60)
        assert run.stdout == b"counted\n"
        assert b"\r\x1b[K[############------------]  50% step 1" in screen.read(4096)


def test_a_servers_text_cannot_drive_the_terminal(desk):
    assert nonstick("call", desk.url, "say", "text=a\x1b[2Jb\rc é").out == "a\\x1b[2Jb\\rc é\n"


def test_read_and_prompt(desk):
    assert nonstick("read", desk.url, "desk://logo").stdout == bytes(range(256))
    assert json.loads(nonstick("read", desk.url, "desk://rooms/hall", "--json").out)["contents"][0]["text"] == "hall"
    assert "not found" in nonstick("read", desk.url, "desk://nothing", status=1).err
    assert nonstick("prompt", desk.url, "greet", "name=Ada").out == "user: Hello, Ada.\n"


async def test_headers_tokens_and_doubt(scripted):
    def run(*words, **options):
        return asyncio.to_thread(nonstick, "call", scripted.url, "write", *words, **options)

    scripted.script |= {"tools/list": {"tools": [tool("write")]}, "tools/call": [text("fine"), CUT, http(401)]}
    await run("-H", "X-Team: blue", "--key", "order-7", NONSTICK_TOKEN="secret")
    seen = scripted.seen[-1]
    assert (seen.headers["X-Team"], seen.headers["Authorization"]) == ("blue", "Bearer secret")
    assert seen.params["_meta"]["nonstick/idempotencyKey"] == "order-7"
    assert "is unknown" in (await run(status=5)).err
    assert "secret" not in (await run("-H", "Authorization: Bearer secret", status=4)).err


async def test_doubt_that_a_server_reports_comes_with_the_key_that_settles_it(scripted):
    doubt = text("Ask again.", isError=True, _meta={"nonstick/error": "outcome_unknown"})
    scripted.script |= {"tools/list": {"tools": [tool("pay", _meta={"nonstick/retrySafe": True})]}, "tools/call": doubt}
    run = await asyncio.to_thread(nonstick, "call", scripted.url, "pay", "--json", status=5)
    assert f"--key {scripted.requests('tools/call')[0].params['_meta']['nonstick/idempotencyKey']}" in run.err
    assert json.loads(run.out)["isError"]


async def log_in(url, *flags, **env):
    words, pipe = [*COMMAND, "login", url, "--no-browser", *flags], subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, env=os.environ | env) as login:
        try:
            page = await asyncio.to_thread(next, (line for line in login.stderr if line.startswith("http")))
            await browse(page.strip())
            return "".join(await asyncio.to_thread(login.communicate, timeout=PATIENCE)), login.returncode
        finally:
            login.kill()


@pytest.fixture
def guarded():
    with Provider() as provider, serving(lambda origin: notes(JWTAuth(provider.issuer, f"{origin}/mcp"))) as origin:
        yield provider, f"{origin}/mcp"


async def test_a_login_is_saved_used_and_forgotten(guarded):
    _, url = guarded
    assert "nonstick login" in nonstick("call", url, "whoami", status=4).err
    assert await log_in(url) == ("Signed in.\n", 0)
    assert nonstick("call", url, "whoami").out.startswith("alice")
    assert "deleted" in nonstick("login", url, "--forget").out
    nonstick("call", url, "whoami", status=4)


async def test_a_login_as_a_registered_client_with_more_scopes(guarded):
    (provider, url), port = guarded, free_port()
    provider.clients["desk"] = {"secret": "hush", "redirect_uris": [f"http://127.0.0.1:{port}/callback"]}
    flags = ["--client-id", "desk", "--issuer", provider.issuer, "--port", str(port), "--scope", "delete write"]
    said, status = await log_in(url, *flags, NONSTICK_CLIENT_SECRET="wrong")
    assert (status, "invalid_client" in said, "wrong" in said) == (4, True, False)
    assert await log_in(url, *flags, NONSTICK_CLIENT_SECRET="hush") == ("Signed in.\n", 0)
    assert (nonstick("call", url, "erase").out, provider.requests("/register")) == ("erased\n", [])


async def test_a_login_to_a_server_that_lets_anybody_list(scripted):
    with Provider() as provider:
        metadata = {"resource": scripted.url, "authorization_servers": [provider.issuer]}
        scripted.script["GET"] = http(200, json.dumps(metadata), "application/json")
        assert await log_in(scripted.url) == ("Signed in.\n", 0)
        await asyncio.to_thread(nonstick, "list", scripted.url)
    assert scripted.seen[-1].headers["Authorization"].removeprefix("Bearer ") in provider.active


async def test_a_server_without_oauth_gets_advice_that_shows_no_query(scripted):
    scripted.script["server/discover"] = http(401)
    said = (await asyncio.to_thread(nonstick, "login", f"{scripted.url}?key=hush", status=4)).err
    assert ("NONSTICK_TOKEN" in said, "hush" in said) == (True, False)
