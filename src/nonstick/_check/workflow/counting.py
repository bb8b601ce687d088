"""How many times the side effect has happened, by the workflow's own measure."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from ..clients.eras import Message, newest
from ..scene import NotRun, Scene
from .picking import pick
from .schema import fill

_FIX = "Correct [count] in the workflow. It must give one whole number, also before the first effect."


async def count(scene: Scene) -> int:
    how, env, timeout = scene.workflow.count, scene.deployment.env, scene.deployment.timeout
    try:
        if how.tool:
            found = await _ask(scene)
        elif how.command:
            found = await asyncio.to_thread(_run, how.command, env, timeout)
        else:
            found = await asyncio.to_thread(_query, Path(fill(how.sqlite, env)), how.query or "", timeout)
    except (sqlite3.Error, subprocess.TimeoutExpired) as error:
        raise NotRun(f"The effects could not be counted: {error}.", _FIX) from None
    try:
        return int(str(found))
    except ValueError:
        raise NotRun(f"The count of effects is {found!r}, not a number.", _FIX) from None


def _run(command: str, env: dict[str, str], timeout: float) -> str:
    done = subprocess.run(
        command, shell=True, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
    )
    # The status alone does not decide: `grep -c` fails when it counts none.
    if done.returncode and (done.stderr or not done.stdout):
        raise NotRun(f"The count command exited with {done.returncode}: {done.stderr.decode(errors='replace')}", _FIX)
    return done.stdout.decode(errors="replace")


def _query(path: Path, query: str, timeout: float) -> object:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", timeout=timeout, uri=True)) as database:
        return (database.execute(query).fetchone() or [None])[0]


async def _ask(scene: Scene) -> object:
    """B is asked, since A may have been killed. Polling is left out of the drawing."""
    how, unseen = scene.workflow.count, Scene(scene.deployment)
    message = Message("tools/call", {"name": how.tool, "arguments": fill(how.arguments, scene.deployment.env)})
    async with unseen.cleanup:
        client = await newest(unseen, scene.b)
        if not (counted := await client.send(scene.b, message)).ok:
            raise NotRun(f"The effects could not be counted: {how.tool} gave {counted.said}.", _FIX)
    return pick(counted, how.path)
