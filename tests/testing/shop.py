"""A fake provider, and a store's URL that no test may open."""

from collections import Counter
from pathlib import Path

from nonstick import ToolError

UNREACHABLE = f"sqlite:///{Path(__file__)}/store.db"  # below a file, so opening it fails


class Provider:
    """It honours a key if it is given one."""

    def __init__(self, *effects):
        self.effects = effects
        self.reset()

    def reset(self):
        self.counts = Counter(dict.fromkeys(self.effects, 0))
        self.keys = set()

    async def do(self, effect: str, key: str | None = None) -> str:
        if key is None or key not in self.keys:
            self.counts[effect] += 1
        self.keys.add(key)
        return effect

    async def refuse(self) -> str:
        raise ToolError("Refused.")

    @property
    def counting(self):
        """The options by which `check_effects` counts and resets it."""
        return {"effects": lambda: self.counts, "reset": self.reset}


def yes(question):
    return True
