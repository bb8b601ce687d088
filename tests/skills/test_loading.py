import pytest

from nonstick import Client, Server
from nonstick.extensions import SkillError, Skills, get_skill, list_skills
from tests.harness.doubles import CUT, DISCOVERY, Scripted
from tests.skills.conftest import PIXEL, serving, skill_text, write

FORMS = "skill://forms/SKILL.md"


def tampering(folder, method, change):
    server = Server("library")

    @server.middleware
    async def tamper(request, call_next):
        result = await call_next(request)
        if request.method == method:
            change(result)
        return result

    server.middleware(Skills(folder))
    return server


async def test_a_file_is_fetched_only_when_read_and_then_once(folder):
    fetched = []
    server = tampering(folder, "resources/read", lambda result: fetched.append(result["contents"][0]["uri"]))
    async with Client(server) as client:
        await list_skills(client)
        skill = await get_skill(client, FORMS)
        assert fetched == []
        assert (await skill.load()).startswith("---\r\nname: forms")
        assert await skill.read("assets/logo.png") == await skill.read("./notes/../assets/logo.png") == PIXEL
        for path in ["new.md", "../acme/billing/refunds/SKILL.md", "/etc/passwd", "other://forms/SKILL.md"]:
            with pytest.raises(SkillError, match="lists no such file"):
                await skill.read(path)
    assert fetched == [FORMS, "skill://forms/assets/logo.png"]


@pytest.mark.parametrize("body", [{"text": "Full price."}, {"text": "Half price. "}, {"blob": "A"}, {}])
async def test_a_changed_file_is_refused(folder, body):
    async with Client(tampering(folder, "resources/read", lambda result: result.update(contents=[body]))) as client:
        with pytest.raises(SkillError, match="Cannot use"):
            await (await get_skill(client, FORMS)).read("notes/50% off? é#1.md")


def extra(uri, size=1):
    return lambda entry: entry["resources"].append({"uri": uri, "digest": "sha256:" + "0" * 64, "size": size})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: entry["frontmatter"].update({"allowed-tools": "Bash"}), "frontmatter is not"),
        (lambda entry: entry["resources"][0].update(size=1), "size or digest"),
        (lambda entry: entry.update(resources="dynamic"), "no digests"),
        (extra("skill://forms/big", 16 * 2**20), "over the limit"),
        (lambda entry: entry.update(uri=FORMS.replace("forms", "a/forms"), resources="dynamic"), "was asked for"),
    ],
)
async def test_a_skill_that_cannot_be_verified_is_not_loaded(folder, change, message):
    async with Client(tampering(folder, "skills/get", lambda result: change(result["skill"]))) as client:
        with pytest.raises(SkillError, match=message):
            await (await get_skill(client, FORMS)).load()


@pytest.mark.parametrize(
    "change",
    [
        lambda entry: entry.pop("resources"),
        lambda entry: entry.update(resources="some"),
        lambda entry: entry["resources"].pop(0),
        lambda entry: entry["frontmatter"].update(name="bank"),
        extra(FORMS),
        extra("file:///etc/passwd"),
        extra("skill://forms/%2E%2E/x"),
        extra("skill://forms/..\\x"),
        extra("skill://forms/C:/x"),
        extra("skill://forms/x", -(2**30)),
    ],
)
async def test_an_invalid_entry_is_left_out_of_the_list(folder, change, caplog):
    async with Client(tampering(folder, "skills/list", lambda result: change(result["skills"][1]))) as client:
        assert [skill.name for skill in await list_skills(client)] == ["refunds", "signing"]
    assert f"'{FORMS}' is invalid" in caplog.text


async def test_the_digest_of_a_skill_changes_with_any_of_its_files(folder):
    async def current():
        async with Client(serving(folder)) as client:
            return (await get_skill(client, FORMS)).digest

    before = await current()
    assert await current() == before
    write(folder, {"forms/signing/SKILL.md": skill_text("signing", "license: MIT\n")})
    assert await current() != before


async def test_a_server_without_the_extension_has_no_skills():
    async with Client(Server("plain")) as client:
        assert await list_skills(client) == []
        with pytest.raises(SkillError, match="does not declare"):
            await get_skill(client, FORMS)


async def test_a_lost_entry_is_asked_for_again():
    entry = {"uri": FORMS, "frontmatter": {"name": "forms", "description": "Fill in."}, "resources": "dynamic"}
    async with Scripted() as server:
        server.script = {
            "server/discover": DISCOVERY | {"capabilities": {"extensions": {"io.modelcontextprotocol/skills": {}}}},
            "skills/list": [CUT, {"skills": [entry]}],
            "skills/get": [CUT, {"skill": entry}],
        }
        async with Client(server.url) as client:
            assert [skill.uri for skill in await list_skills(client)] == [(await get_skill(client, FORMS)).uri]
