"""Skills over HTTP, to the official TypeScript client, which checks digests and parses frontmatter for itself."""

import json
import subprocess
import sys

import pytest

from nonstick import Client
from nonstick.extensions import SkillError, list_skills
from tests.harness.processes import serve
from tests.harness.programs import PEERS, node
from tests.skills.conftest import FILES, skill_text, write
from tests.skills.gateway import gateway

APP = """
from nonstick import Server
from nonstick.extensions import Skills

server = Server("library")
server.middleware(Skills("skills"))
"""
TIDY = skill_text("tidy") + f"A token looks like ghp_{'a1B2' * 9}.\n"
# Values that YAML 1.1 and 1.2 read differently, and others that people write.
AWKWARD = """\
plain: [no, on, Yes, 2026-07-28, 12:30, 1_000, 010, 0o10, 0x1F, 1e3, 1.10, 1.2.3, -.5, TRUE, ~, "7", 'null', =]
empty:
7: seven
tagged: [!!str 12, !!str true, !!int "3"]
folded: >
  one
  --- two
literal: |+
  kept

# a comment
last: |
  line
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    skills = write(folder / "skills", FILES | {"odd/SKILL.md": skill_text("odd", AWKWARD)})
    with serve(write(folder, {"app.py": APP}) / "app.py", cwd=folder) as server:
        files = (path for path in skills.rglob("*") if path.is_file())
        server.files = {path.relative_to(skills).as_posix(): path.read_bytes() for path in files}
        yield server


def official_reading(url, era):
    done = subprocess.run([node(), PEERS / "skills_client.mjs", era, url], capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return {uri.removeprefix("skill://"): bytes.fromhex(data) for uri, data in json.loads(done.stdout).items()}


def test_the_official_client_verifies_every_file(library):
    assert official_reading(library.url, "old") == library.files


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_our_client_verifies_every_file(library, revision):
    async with Client(library.url, revision=revision) as client:
        skills = await list_skills(client)
        read = {await skill.read(path) for skill in skills for path in skill.files}
    assert read == set(library.files.values())


@pytest.fixture(scope="module")
def front(library, tmp_path_factory):
    """A gateway before the library and a second server with skills, on stdio."""
    folder = write(tmp_path_factory.mktemp("front"), {"app.py": APP, "skills/tidy/SKILL.md": TIDY})
    second = {"command": sys.executable, "args": ["-m", "nonstick", "serve", "app.py", "--stdio"], "cwd": str(folder)}
    with gateway(folder, {"second": second, "library": {"url": library.url}}) as process:
        process.second = second
        yield process


def test_the_gateway_passes_every_file_of_two_servers_unchanged(library, front):
    assert official_reading(front.url, "new") == library.files | {"tidy/SKILL.md": TIDY.encode()}


async def test_the_gateway_serves_one_servers_skills_on_its_own_route(front):
    async with Client(f"{front.url}/second", revision="2025-11-25") as client:
        assert [await skill.load() for skill in await list_skills(client)] == [TIDY]


async def test_a_file_that_the_gateway_redacts_fails_verification(front, tmp_path):
    with gateway(tmp_path, {"second": front.second}, secrets={"results": "redact"}) as redacting:
        async with Client(redacting.url) as client:
            [skill] = await list_skills(client)
            with pytest.raises(SkillError, match="size or digest"):
                await skill.load()
