"""Any query, form or cookie gets a page that says something, from either kind of store. Users' text stays text."""

import asyncio
from contextlib import AsyncExitStack
from urllib.parse import quote, urlencode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.console.desk import GROUPS, Desk
from tests.signin.providers import MockOpenID

from .inputs import fuzz, made_of

MARKUP = "<script>"
TEXTS = made_of(
    *(MARKUP, "\0", "%", "_", "'", "\\", "..", "é" * 900, "0" * 30, "0" * 32, "[" * 2000, "yes", "no", "approval"),
    *("charge#1", "in_doubt", "ok", "0001-01-01T00:00+23:59", "9999-12-31T23:59-23:59"),
    most=2,
)
NAMES = ["id", "status", "tool", "caller", "after", "search", "outcome", "since", "until", "before", "approval", "step"]
NAMES += ["happened", "server", "upstream", "digest", "value", "seen", "resume"]
FIELDS = st.dictionaries(st.sampled_from(NAMES), TEXTS, max_size=3)
PAGES = ["", "/operations", "/audit", "/upstreams", "/upstreams/accept", "/operations/{text}", "/operations/{id}"]
PAGES += [f"/operations/{{id}}/{action}" for action in ("approve", "reject", "resolve", "resume", "abandon")]
OAUTH = ["client_id", "redirect_uri", "state", "scope", "resource", "code_challenge", "response_type", "code", "iss"]
OAUTH += ["grant_type", "refresh_token", "code_verifier", "token", "error", "client_assertion", "client_secret"]


async def opened(stack, store):
    provider = stack.enter_context(MockOpenID())
    provider.users = {user: {"groups": groups} for user, groups in GROUPS.items()}
    desk = await stack.enter_async_context(Desk(provider, store))
    await desk.open()
    _, path = await desk.call("nick", "pay", order="1")
    desk.doubt, desk.operator = path.rpartition("/")[2], await desk.browser("olga")
    desk.csrf = (await desk.operator.get(f"{path}/abandon")).hidden["csrf"]
    return desk


@pytest.fixture(scope="module")
def desk(module_store_url):
    """All examples share the replicas, so these have a loop that outlasts each test."""
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            desk = runner.run(opened(stack, module_store_url))
            desk.run = runner.run
            yield desk
        finally:
            runner.run(stack.aclose())


def check(answer):
    assert answer.status < 500, answer.text
    assert MARKUP not in answer.text or answer.headers["Content-Type"].startswith("application/json")


@fuzz
@given(page=st.sampled_from(PAGES), text=TEXTS, query=FIELDS, form=st.none() | FIELDS)
@example(page="/operations", text="", query={"tool": "\0"}, form=None)
@example(page="/operations", text="", query={"caller": "\0"}, form=None)
def test_any_request_to_the_console(desk, page, text, query, form):
    url = "/console" + page.format(id=desk.doubt, text=quote(text, safe="")) + f"?{urlencode(query)}"
    if form is None:
        check(desk.run(desk.operator.get(url)))
    else:
        check(desk.run(desk.operator.post(url, form | {"csrf": desk.csrf})))


@fuzz
@given(value=made_of(*"%=.-_", "%ff", "%3Cscript%3E", "A" * 99).map(lambda text: quote(text, "%=")), data=st.data())
def test_a_forged_cookie_opens_nothing(desk, value, data):
    [jar] = [each for each in desk.operator.cookies.values() if each]
    [session] = [name for name in jar if "-session-" in name]
    kind = data.draw(st.sampled_from(["session", "browser", "notice"]))
    kept = dict(jar)
    jar[session.replace("-session-", f"-{kind}-")] = value
    try:
        check(answer := desk.run(desk.operator.get("/console/audit")))
    finally:
        jar.clear()
        jar.update(kept)
    assert (answer.status == 200) == (kind == "notice")


@fuzz
@given(
    path=st.sampled_from(["authorize", "callback", "token", "revoke"]),
    changes=st.dictionaries(st.sampled_from(OAUTH), TEXTS.filter(lambda text: not text.startswith("http")), max_size=3),
    grant=st.sampled_from(["authorization_code", "refresh_token"]),
)
def test_any_request_to_sign_in(desk, path, changes, grant):
    host = desk.host()
    url = desk.run(host.authorize_url(**changes)).replace("authorize", path, 1)
    if path in ("authorize", "callback"):
        answer = desk.run(host.browser.get(url))
    else:
        usual = {"client_id": host.client_id, "grant_type": grant, "code": "a", "code_verifier": "b", "token": "c"}
        answer = desk.run(host.agent.post(f"/oauth/{path}", usual | {"refresh_token": "d"} | changes))
    check(answer)
    assert "access_token" not in answer.text and "code=" not in (answer.location or "").partition("state=")[0]
