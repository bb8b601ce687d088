"""Prints what to install to test the lowest versions that pyproject.toml allows, as a requirements file."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The core tests use no others. The peers are left out, since they demand newer libraries than Nonstick does.
TEST_TOOLS = ("aiosqlite", "Django", "hypothesis", "jsonschema", "pytest")
FASTAPI = "fastapi==0.141.1"  # later ones demand a newer OpenTelemetry


def main():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, group in project["optional-dependencies"].items() if name != "all" for each in group]
    for requirement in project["dependencies"] + extras:
        pinned, bounds = re.subn(">=", "==", requirement)
        assert bounds == 1, f"{requirement} needs a lower bound"
        print(pinned)
    for line in (ROOT / "requirements-dev.txt").read_text().splitlines():
        if line.startswith(TEST_TOOLS):
            print(line)
    print(FASTAPI)


if __name__ == "__main__":
    main()
