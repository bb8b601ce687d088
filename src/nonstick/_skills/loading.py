"""Skills from a client's side. No file is fetched until it is asked for, and none is returned unverified."""

import logging
import posixpath
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote

import msgspec

from .._outbound.listing import objects, pages
from .._protocol.errors import quoted
from .._protocol.messages import Json, declares
from .manifest import EXTENSION, MAIN_FILE, MAX_BYTES, MAX_FILES, check_fields, digest, frontmatter

if TYPE_CHECKING:
    from ..client import Client

log = logging.getLogger("nonstick")


class SkillError(Exception):
    """A skill's entry is invalid, or a file is not what the entry promised. Use nothing that was read."""


class _File(msgspec.Struct, frozen=True, order=True):
    uri: str
    digest: str
    size: int


class _ListedSkill(msgspec.Struct):
    uri: str
    frontmatter: Json
    resources: list[_File] | str


class Skill:
    """A skill as its server described it at one moment. `list_skills` and `get_skill` give these.

    It reads files from that server alone, and checks each against the digest in that description.

    Attributes:
        uri: The URI of its SKILL.md.
        name: Its name.
        description: What it does, and when to use it.
        frontmatter: All the fields at the top of its SKILL.md.
        files: The paths of its files. None of them can climb out of a directory.
        digest: A digest that changes when any file does, so bind a user's approval to it. None for a generated skill,
            which has no digests.
    """

    def __init__(self, _client: "Client", _entry: object) -> None:
        try:
            self._entry = msgspec.convert(_entry, _ListedSkill)
            self._files = _manifest(self._entry)
        except ValueError as error:
            uri = _entry.get("uri") if isinstance(_entry, dict) else None
            raise SkillError(f"The entry of the skill {quoted(uri)} is invalid: {error}.") from None
        self.uri = self._entry.uri
        self.frontmatter = self._entry.frontmatter
        self.name: str = self.frontmatter["name"]
        self.description: str = self.frontmatter["description"]
        self.files = tuple(self._files)
        self.digest = digest(msgspec.json.encode(sorted(self._files.values()))) if self._files else None
        self._client = _client
        self._verified: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Skill({self.uri!r})"

    async def load(self) -> str:
        """Read the text of SKILL.md.

        Raises:
            SkillError: The file is not what the skill's entry promised.
        """
        return (await self.read(MAIN_FILE)).decode("utf-8-sig")

    async def read(self, path: str) -> bytes:
        """Read one of the skill's files, and verify it.

        Args:
            path: One of `files`: the path from the skill's folder.

        Raises:
            SkillError: The file is not listed or is not what the entry promised, or the skill is generated or too
                large.
        """
        path = posixpath.normpath(path)
        if path not in self._verified:
            try:
                self._verified[path] = await self._fetch(path)
            except ValueError as error:
                raise SkillError(f"Cannot use {quoted(path)} of the skill {quoted(self.uri)}: {error}.") from None
        return self._verified[path]

    async def _fetch(self, path: str) -> bytes:
        if not self._files:
            raise ValueError("the skill is generated and has no digests; client.read(uri) reads it unverified")
        if len(self._files) > MAX_FILES or sum(file.size for file in self._files.values()) > MAX_BYTES:
            raise ValueError(f"the skill is over the limit of {MAX_FILES} files and {MAX_BYTES >> 20} MiB")
        changed = "if the skill has changed, take its new entry with get_skill, and approve that"
        if (file := self._files.get(path)) is None:
            raise ValueError(f"the entry lists no such file; {changed}")
        result = await self._client.read(file.uri, fresh=True)
        data = result.blob or result.text.encode()
        if len(data) != file.size or digest(data) != file.digest:
            raise ValueError(f"its size or digest is not the entry's; {changed}")
        if path == MAIN_FILE and frontmatter(data) != self.frontmatter:
            raise ValueError("its frontmatter is not what the entry says")
        return data


async def list_skills(client: "Client") -> list[Skill]:
    """List a server's skills, without fetching their files. An invalid entry is logged and left out.

    Args:
        client: An open client. If its server lacks the Skills extension, the list is empty.
    """
    skills: dict[str, Skill] = {}
    if declares(client.server_capabilities, "extensions", EXTENSION):
        async for page in pages("The server", partial(client._ask, "skills/list")):
            for entry in objects(page, "skills"):
                try:
                    skill = Skill(client, entry)
                    skills[skill.uri] = skill
                except SkillError as error:
                    log.warning("%s", error)
    return list(skills.values())


async def get_skill(client: "Client", uri: str) -> Skill:
    """Get the current entry of one skill, whether or not it is listed.

    Args:
        client: An open client.
        uri: The URI of the skill's SKILL.md.

    Raises:
        SkillError: The server lacks the Skills extension, or its entry is invalid or is another skill's.
        RemoteError: The server has no such skill.
    """
    if not declares(client.server_capabilities, "extensions", EXTENSION):
        raise SkillError(f"This server has no skills: it does not declare {EXTENSION}.")
    skill = Skill(client, (await client._ask("skills/get", {"uri": uri})).get("skill"))
    if unquote(skill.uri) != unquote(uri):
        raise SkillError(f"The server was asked for the skill {quoted(uri)}, and gave {quoted(skill.uri)}.")
    return skill


def _manifest(entry: _ListedSkill) -> dict[str, _File]:
    """The files by path. A host may write them to disk, so no path can climb."""
    root, _, last = entry.uri.rpartition("/")
    if last != MAIN_FILE:
        raise ValueError(f"its URI does not end in /{MAIN_FILE}")
    check_fields(entry.frontmatter, root.rpartition("/")[2])
    if isinstance(entry.resources, str):
        if entry.resources != "dynamic":
            raise ValueError('its resources are neither a list nor "dynamic"')
        return {}
    files: dict[str, _File] = {}
    for file in entry.resources:
        path = unquote(file.uri.removeprefix(f"{root}/"))
        climbs = {"", ".", ".."} & set(path.replace("\\", "/").split("/")) or path[1:2] == ":"
        if not file.uri.startswith(f"{root}/") or climbs or path in files or file.size < 0:
            raise ValueError(f"{quoted(file.uri)} is outside the skill, is listed twice or has a negative size")
        files[path] = file
    if MAIN_FILE not in files:
        raise ValueError(f"its resources leave out {MAIN_FILE}")
    return files
