import pytest

from nonstick import Server
from nonstick.extensions import Skills

PIXEL = b"\x89PNG\r\n\x1a\n\0\xff"


def skill_text(name, more=""):
    return f"---\nname: {name}\ndescription: About {name}.\n{more}---\n\nDo it well.\n"


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def serving(*folders):
    server = Server("library")
    for folder in folders:
        server.middleware(Skills(folder))
    return server


FILES = {
    "forms/SKILL.md": "\ufeff" + skill_text("forms").replace("\n", "\r\n"),
    "forms/assets/logo.png": PIXEL,
    "forms/assets/empty.txt": "",
    "forms/notes/50% off? é#1.md": "Half price.",
    "forms/notes/latin.txt": "café".encode("latin-1"),
    "forms/signing/SKILL.md": skill_text("signing"),
    "acme/billing/refunds/SKILL.md": skill_text("refunds", "metadata:\n  version: '1.10'\n"),
}


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "skills", FILES)
