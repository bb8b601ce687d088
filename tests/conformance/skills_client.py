"""The program that the official suite drives in its skills scenarios, on the public API."""

import asyncio
import os
import sys

from nonstick import Client
from nonstick.extensions import list_skills


async def main(url, scenario):
    async with Client(url, timeout=20) as client:
        skills = await list_skills(client)
        # That scenario's user never picks a skill.
        for skill in [] if scenario == "sep-2640-client-no-prefetch" else skills:
            await skill.load()
            for path in skill.files:
                await skill.read(path)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"]))
