"""Moving a docstring's entries on parameters out of its text.

docstring-parser reads the entries. It cannot give the rest back as it was written, so the lines are cut here.
"""

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from docstring_parser import DocstringStyle, ParseError, parse

_GOOGLE_ENTRY = re.compile(r"(?:[-*] +)?`?\*{0,2}\w+`?(?: *\(.*\))? *:(?:\s|$)")
_DECORATED_NAME = re.compile(r"^(?:[-*] +)?`?(\w+)`?")
_NUMPY_ENTRY = re.compile(r"\*{0,2}\w+(?:, *\w+)*(?: *:.*)?$")
_SPHINX_TYPE = re.compile(r":type +(\w+):")
_OUTCOME_TITLE = re.compile(r"(?:Returns?|Yields?|Raises):?\s*$")
_OUTCOME_FIELD = re.compile(r":(?:returns?|rtype|yields?|raises?(?: [\w.]+)?):")
_UNDERLINE = re.compile(r"-{3,}\s*$")


@dataclass
class _Section:
    style: DocstringStyle
    title: range  # of lines
    entries: list[range]
    end: int


def split(docstring: str, parameters: Collection[str], opening: str) -> tuple[str, dict[str, str]]:
    """The text without its entries on these parameters, and what they say. Whatever is not understood stays.

    A docstring that has such entries was written for programmers, so what it returns and raises goes too.
    `opening` is the pattern of a line that may begin a section.
    """
    lines = docstring.splitlines()
    described: dict[str, str] = {}
    cut: set[int] = set()
    for section in _sections(lines, opening):
        for entry in section.entries:
            text = "\n".join(line.rstrip() for line in lines[entry.start : entry.stop])
            found = _read(section.style, textwrap.dedent(text))
            if found and all(name in parameters and name not in described for name in found):
                described |= found
                cut.update(entry)
        if all(number in cut or not lines[number].strip() for number in range(section.title.stop, section.end)):
            cut.update(section.title)
    for number, line in enumerate(lines):
        if (typed := _SPHINX_TYPE.match(line)) and typed[1] in described:
            cut.update(range(number, _end_of_block(lines, number)))
    if not described:
        return docstring, {}
    return _without(lines, cut.union(*_outcomes(lines))) or _without(lines, cut), described


def _unfenced(lines: list[str]) -> Iterator[tuple[int, str]]:
    fenced = False
    for number, line in enumerate(lines):
        if line.startswith(("```", "~~~")):
            fenced = not fenced
        if not fenced:
            yield number, line


def _outcomes(lines: list[str]) -> Iterator[range]:
    """The sections on what the function returns, yields or raises."""
    for number, line in _unfenced(lines):
        if _OUTCOME_TITLE.match(line) and _is_underlined(lines, number):
            end = number + 2
            while end < len(lines) and lines[end].strip() and not _is_underlined(lines, end):
                end = _end_of_block(lines, end)
            yield range(number, end)
        elif _OUTCOME_FIELD.match(line):
            yield range(number, _end_of_block(lines, number))
        elif _OUTCOME_TITLE.match(line) and (end := _end_of_block(lines, number)) > number + 1:
            yield range(number, end)


def _sections(lines: list[str], opening: str) -> Iterator[_Section]:
    for number, line in _unfenced(lines):
        if not re.match(opening, line):
            continue
        if line.startswith(":"):
            end = _end_of_block(lines, number)
            yield _Section(DocstringStyle.REST, range(number, number), [range(number, end)], end)
        elif _is_underlined(lines, number):
            yield _numpy_section(lines, number)
        elif line.rstrip().endswith(":"):
            yield _google_section(lines, number)


def _google_section(lines: list[str], title: int) -> _Section:
    entries: list[range] = []
    end, start = title + 1, _next_text(lines, title + 1)
    depth = _indent(lines[start]) if start < len(lines) else 0
    while start < len(lines) and _indent(lines[start]) >= depth:
        adjoins = start == end and bool(entries)
        if depth == 0 and entries and not adjoins:  # with no indent, only a blank line ends the section
            break
        end = _end_of_block(lines, start)
        if _GOOGLE_ENTRY.match(lines[start].lstrip()):
            entries.append(range(start, end))
        elif adjoins and entries[-1].stop == start and depth:  # it was wrapped without a hanging indent
            entries[-1] = range(entries[-1].start, end)
        start = _next_text(lines, end)
    return _Section(DocstringStyle.GOOGLE, range(title, title + 1), entries, end)


def _numpy_section(lines: list[str], title: int) -> _Section:
    entries = []
    end, start = title + 2, _next_text(lines, title + 2)
    while start < len(lines) and _NUMPY_ENTRY.match(lines[start].strip()) and not _is_underlined(lines, start):
        end = _end_of_block(lines, start)
        entries.append(range(start, end))
        start = _next_text(lines, end)
    return _Section(DocstringStyle.NUMPYDOC, range(title, title + 2), entries, end)


def _read(style: DocstringStyle, entry: str) -> dict[str, str]:
    if style is DocstringStyle.GOOGLE:
        entry = "Args:\n    " + _DECORATED_NAME.sub(r"\1", entry).replace("\n", "\n        ")
    elif style is DocstringStyle.NUMPYDOC:
        entry = f"Parameters\n----------\n{entry}"
    try:
        parameters = parse(f"Summary.\n\n{entry}", style).params
    except ParseError:
        return {}
    if len(parameters) != 1 or not (text := (parameters[0].description or "").strip()):
        return {}
    if (choices := parameters[0].type_name or "").startswith("{"):  # the annotation may say no more than `str`
        text = f"{choices}: {text}"
    return {name.strip(): text for name in parameters[0].arg_name.split(",")}


def _without(lines: list[str], cut: Collection[int]) -> str:
    """A blank line that a cut leaves beside another goes too."""
    kept: list[str] = []
    after_cut = False
    for number, line in enumerate(lines):
        if number in cut:
            after_cut = True
        elif line.strip() or not after_cut or (kept and kept[-1].strip()):
            kept.append(line)
            after_cut = after_cut and not line.strip()
    return "\n".join(kept).strip("\n")


def _end_of_block(lines: list[str], start: int) -> int:
    """Past a line, and all that is indented beneath it."""
    end = start + 1
    while (following := _next_text(lines, end)) < len(lines) and _indent(lines[following]) > _indent(lines[start]):
        end = following + 1
    return end


def _next_text(lines: list[str], start: int) -> int:
    return next((number for number in range(start, len(lines)) if lines[number].strip()), len(lines))


def _is_underlined(lines: list[str], number: int) -> bool:
    return number + 1 < len(lines) and bool(_UNDERLINE.match(lines[number + 1]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
