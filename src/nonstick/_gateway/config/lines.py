"""On which line of a config file a key stands. The parsers do not say, so this reads the text once more."""

import re
from collections import Counter
from collections.abc import Iterator

_JSON_TOKEN = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)(\s*:)?|[{}\[\],]')
_TOML_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_TOML_LINE = re.compile(rf"\s*+(\[\[?)?\s*+({_TOML_KEY}(?:\s*\.\s*{_TOML_KEY})*)\s*[\]=]")
_DEEPEST = 50  # no config is nested so, and each key's place is as long as its depth

Place = tuple[str, int]  # a key as errors write it, such as "rateLimits[0].calls", and its line


def json_places(text: str) -> Iterator[Place]:
    """Every key of a JSON text that has no comments."""
    path: list[str | int] = []  # for each open object its latest key, and for each open array its latest index
    line, counted = 1, 0
    for token in _JSON_TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token[0] == "{":
            path.append("")
        elif token[0] == "[":
            path.append(0)
        elif not 0 < len(path) <= _DEEPEST:
            return
        elif token[0] in "}]":
            path.pop()
        elif token[0] == "," and isinstance(path[-1], int):
            path[-1] += 1
        elif token[2]:
            path[-1] = token[1][1:-1]
            yield "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:], line


def toml_places(text: str) -> Iterator[Place]:
    """Every table of a TOML text, and every key that begins a line."""
    table, arrays = "", Counter[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _TOML_LINE.match(line):
            key = ".".join(part.strip("\"'") for part in re.findall(_TOML_KEY, found[2]))
            if found[1] == "[[":
                table = f"{key}[{arrays[key]}]"
                arrays[key] += 1
            elif found[1]:
                table = key
            yield table if found[1] else f"{table}.{key}".removeprefix("."), number


def nearest(places: list[Place], key: str) -> int | None:
    """The line of the key, or else of the first thing in it, or else of the closest key that contains it."""
    while key:
        for place, line in places:
            if place == key or place.startswith((f"{key}.", f"{key}[")):
                return line
        key = key[: max(key.rfind("."), key.rfind("["), 0)]
    return None
