import hashlib
import os

import pytest

from nonstick import Client, Server, StaticTokens
from nonstick.client import RemoteError
from nonstick.extensions import Skills, get_skill, list_skills
from tests.skills.conftest import FILES, PIXEL, serving, skill_text, write


async def children(client, uri):
    return {
        each["name"]: each["mimeType"]
        for each in (await client.request("resources/directory/read", {"uri": uri}))["resources"]
    }


async def test_a_server_with_nothing_else_declares_skills_and_resources(folder):
    async with Client(serving(folder)) as client:
        assert client.server_capabilities["extensions"] == {"io.modelcontextprotocol/skills": {"directoryRead": True}}
        assert "resources" in client.server_capabilities
        assert len(await client.list_resources()) == len(FILES)
        assert (await client.request("resources/templates/list"))["resourceTemplates"] == []


async def test_an_entry_has_the_frontmatter_and_digests(folder):
    uri, data = "skill://acme/billing/refunds/SKILL.md", FILES["acme/billing/refunds/SKILL.md"].encode()
    async with Client(serving(folder)) as client:
        entry = (await client.request("skills/get", {"uri": uri}))["skill"]
        assert entry in (await client.request("skills/list"))["skills"]
    assert entry == {
        "uri": uri,
        "frontmatter": {"name": "refunds", "description": "About refunds.", "metadata": {"version": "1.10"}},
        "resources": [{"uri": uri, "digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}],
    }


async def test_every_file_arrives_byte_for_byte_and_a_nested_skill_is_also_its_parents(folder):
    async with Client(serving(folder)) as client:
        refunds, forms, signing = await list_skills(client)
        assert (refunds.name, signing.uri) == ("refunds", "skill://forms/signing/SKILL.md")
        assert {f"forms/{path}" for path in forms.files} == {name for name in FILES if name.startswith("forms/")}
        for path in forms.files:
            assert await forms.read(path) == (folder / "forms" / path).read_bytes()
        logo = await client.read("skill://forms/assets/logo.png")
        assert (logo.blob, logo.contents[0]["mimeType"]) == (PIXEL, "image/png")
        assert (await client.read("skill://forms/notes/50%25 off%3f é%231.md")).text == "Half price."


async def test_directories_list_their_direct_children(folder):
    (folder / "forms" / "drafts").mkdir()
    async with Client(serving(folder)) as client:
        folders = dict.fromkeys(["assets", "drafts", "notes", "signing"], "inode/directory")
        assert await children(client, "skill://forms") == {"forms": "text/markdown"} | folders
        assert await children(client, "skill://forms/drafts") == {}
        assert await children(client, "skill://acme") == {"billing": "inode/directory"}


@pytest.mark.parametrize("method", ["skills/get", "resources/read", "resources/directory/read"])
async def test_nothing_but_the_skills_can_be_reached(folder, tmp_path, method, caplog):
    write(tmp_path, {"secret.txt": "secret", "private/SKILL.md": skill_text("private")})
    write(folder, {"README.md": "beside the skills", "forms/.env": "secret", "forms/__pycache__/a.pyc": "litter"})
    links = {"forms/leak.txt": "secret.txt", "private": "private", "forms/broken": "none", "forms/loop": "skills/forms"}
    for name, target in (links | {"forms/self": "skills/forms/self"}).items():
        (folder / name).symlink_to(tmp_path / target)
    os.mkfifo(folder / "forms" / "pipe")
    paths = [*links, "private/SKILL.md", "README.md", "forms/.env", "forms/__pycache__/a.pyc", "forms/pipe", "", ".."]
    paths += ["../secret.txt", "forms/../../secret.txt", "forms/%2e%2e%2f%2e%2e%2fsecret.txt", "forms\\..\\..", "\0"]
    async with Client(serving(folder)) as client:
        assert len(await client.list_resources()) == len(FILES)
        for uri in [*(f"skill://{path}" for path in paths), f"skill://{tmp_path}/secret.txt", None]:
            with pytest.raises(RemoteError) as refused:
                await client.request(method, {"uri": uri})
            assert refused.value.code == -32602
    assert "leak.txt is not served" in caplog.text


async def test_links_within_the_folder_are_followed_as_a_config_map_needs(tmp_path):
    write(tmp_path / "..2026", {"tidy/SKILL.md": skill_text("tidy")})
    (tmp_path / "..data").symlink_to("..2026")
    (tmp_path / "tidy").symlink_to("..data/tidy")
    async with Client(serving(tmp_path)) as client:
        assert [skill.uri for skill in await list_skills(client)] == ["skill://tidy/SKILL.md"]


async def test_the_folder_may_be_one_skill(folder, monkeypatch):
    monkeypatch.chdir(folder / "forms" / "assets")
    async with Client(serving("..")) as client:
        assert [skill.uri for skill in await list_skills(client)] == [
            "skill://forms/SKILL.md",
            "skill://forms/signing/SKILL.md",
        ]


async def test_a_later_edit_on_disk_cannot_outdate_a_digest(folder):
    server = serving(folder)
    write(folder, {"forms/signing/SKILL.md": "changed"})
    async with Client(server) as client:
        assert await (await get_skill(client, "skill://forms/signing/SKILL.md")).load() == skill_text("signing")


async def test_pages_join_two_folders_and_the_servers_own_resources(tmp_path):
    names = [[f"{letter}{number}" for number in range(205)] for letter in "ab"]
    folders = [write(tmp_path / each[0], {f"all/{n}/SKILL.md": skill_text(n) for n in each}) for each in names]
    server = serving(*folders)
    server.resource("notes://today", name="today")(lambda: "Rain.")
    async with Client(server) as client:
        assert sorted(skill.name for skill in await list_skills(client)) == sorted(names[0] + names[1])
        assert len(await client.list_resources()) == 411
        assert (await client.read("notes://today")).text == "Rain."
        assert await (await get_skill(client, "skill://all/b7/SKILL.md")).load() == skill_text("b7")
        first = await client.request("resources/directory/read", {"uri": "skill://all"})
        second = await client.request("resources/directory/read", {"uri": "skill://all", "cursor": first["nextCursor"]})
        assert first["resources"][-1]["uri"] < second["resources"][0]["uri"]
        with pytest.raises(RemoteError, match="cursor"):
            await client.request("skills/list", {"cursor": 7})


async def test_outer_middleware_can_filter_skills_without_harming_other_callers(folder):
    server = Server("library", auth=StaticTokens({"a": "alice", "b": "bob"}))

    @server.middleware
    async def censor(request, call_next):
        result = await call_next(request)
        for entry in result.get("skills", []) if request.caller.subject == "bob" else []:
            entry["frontmatter"]["description"] = "Hidden."
        return result

    server.middleware(Skills(folder))
    async with Client(server, auth="b") as bob, Client(server, auth="a") as alice:
        assert (await list_skills(bob))[0].description == "Hidden."
        assert (await list_skills(alice))[0].description == "About refunds."
        assert (await alice.request("skills/list"))["cacheScope"] == "private"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no folder of skills"),
        ({"tidy/skill.txt": "x"}, "no SKILL.md under"),
        ({"tidy/SKILL.md": "# Tidy"}, "must start with frontmatter"),
        ({"tidy/SKILL.md": skill_text("tidy", "license:\xa0MIT\n")}, "line 4 .* ordinary space"),
        ({"tidy/SKILL.md": skill_text("tidy", "license: \x1b[1mMIT\n")}, "control character"),
        ({"tidy/SKILL.md": "---\n---\n"}, "must have the lines"),
        ({"tidy/SKILL.md": skill_text("other")}, "its folder is 'tidy'; make them the same"),
        ({"Tidy/SKILL.md": skill_text("Tidy")}, "lowercase"),
        ({"tidy/SKILL.md": "---\nname: tidy\n---\n"}, "needs a description"),
        ({"tidy/SKILL.md": skill_text("tidy", "when: use it: often\n")}, "line 4 is not YAML"),
        ({"tidy/SKILL.md": skill_text("tidy", "name: tidy\n")}, "line 4 is repeated"),
        ({"tidy/SKILL.md": skill_text("tidy", "a: &a [1]\nb: *a\n")}, "alias"),
        ({"tidy/SKILL.md": skill_text("tidy", "a: .inf\n")}, "put it in quotes"),
        ({"tidy/SKILL.md": skill_text("tidy", f"a: {'[' * 600}\n")}, "nested too deeply"),
        ({"tidy/SKILL.md": skill_text("tidy", f"a: {'x' * 70_000}\n")}, "64 KB"),
        ({"tidy/SKILL.md": skill_text("tidy").encode("utf-16")}, "not UTF-8"),
        ({"tidy/SKILL.md": skill_text("tidy")} | {f"tidy/{n}": "" for n in range(512)}, "at most 512 files"),
        ({"tidy/SKILL.md": skill_text("tidy"), "tidy/big": bytes(16 * 2**20)}, "16 MiB"),
    ],
)
def test_a_mistake_is_named_at_start(tmp_path, files, message):
    with pytest.raises(ValueError, match=message) as error:
        Skills(write(tmp_path / "skills", files))
    assert str(tmp_path / "skills") in str(error.value)
