"""Ranking by words: BM25 over stems, in SQLite's FTS5."""

import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence

from .text import Profile, spaced, words

_TERMS = 32
# Scoring costs about a microsecond a row, so common words only reorder what the rarer ones have found.
_CANDIDATES = 1500
# A token of every row, which BM25 therefore gives no weight.
_EVERY = "0every0"

_WEIGHTS = {"name": 4, "title": 2, "description": 2, "choices": 1, "parameters": 0.5, "related": 1}
_FILLER = frozenset(
    words(
        "a an the of to in on at by for from with into about as and or is are was were be been do does did "
        "i we you it its this that these those there some any can could should would will please want need "
        "what which who how when where s t"
    )
)
# The verbs that tool names are made of, and what else people call them.
_VERBS = [
    words(group)
    for group in (
        "create add new make insert",
        "delete remove erase destroy discard drop",
        "update edit change modify set",
        "get read fetch show view retrieve see",
        "list show enumerate browse",
        "search find query look",
        "write save create update",
        "run execute start trigger launch",
        "stop cancel abort",
        "send post",
    )
]


class Words:
    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        columns = ", ".join(_WEIGHTS)
        with self._db as db:
            db.execute(f"CREATE VIRTUAL TABLE tools USING fts5({columns}, content='', tokenize='porter unicode61')")
            rows = ((number, *_columns(each)) for number, each in enumerate(profiles))
            db.executemany(f"INSERT INTO tools (rowid, {columns}) VALUES (?{', ?' * len(_WEIGHTS)})", rows)
            db.execute("INSERT INTO tools (tools) VALUES ('optimize')")

    def scores(self, query: str, limit: int) -> dict[int, float]:
        """The best rows, best first."""
        found = list(dict.fromkeys([*words(query), *words(spaced(query))]))
        significant = [word for word in found if word not in _FILLER] or found
        terms = [f'"{word}"' for word in significant[:_TERMS]]
        with self._lock:
            counted = sorted(filter(all, map(self._counted, terms)))
            if not counted:
                return {}
            weights = ", ".join(map(str, _WEIGHTS.values()))
            ranking = f"SELECT rowid, -bm25(tools, {weights}) FROM tools(?) ORDER BY 2 DESC, 1 LIMIT ?"
            return dict(self._db.execute(ranking, (_expression(counted, limit), limit)))

    def _counted(self, term: str) -> tuple[int, str]:
        """Count the rows that have a term. A word that no tool has is tried as a prefix, as "config" may be."""
        forms = [term, f"{term}*"] if len(term) > 4 else [term]
        for form in forms:
            (count,) = self._db.execute("SELECT count(*) FROM tools(?)", (form,)).fetchone()
            if count:
                return count, form
        return 0, term


def _expression(counted: Sequence[tuple[int, str]], limit: int) -> str:
    rare: list[str] = []
    rows = 0
    for count, term in counted:
        if rows >= limit and rows + count > _CANDIDATES:
            common = [term for _, term in counted[len(rare) :]]
            return f"({' OR '.join(rare)}) AND ({' OR '.join([*common, _EVERY])})"
        rare.append(term)
        rows += count
    return " OR ".join(rare)


def _columns(tool: Profile) -> list[str]:
    named = set(tool.name.split())
    related = {verb for group in _VERBS if named.intersection(group) for verb in group} - named
    texts = [tool.name, tool.title, tool.description, " ".join(tool.choices), tool.parameters]
    return [*(text if text.isascii() else " ".join(words(text)) for text in texts), " ".join([*related, _EVERY])]
