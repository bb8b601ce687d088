"""Where in the author's code a step or an edit is called for, spelled so that another process can compare it."""

import dis
import inspect
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from .._values.digest import digest

_MOST_FRAMES = 8
_IN_LOOP = "*"
_UNCONDITIONAL = ("JUMP", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")


def authors_frames() -> Iterator[FrameType]:
    """The frames of the author's code that led here, from the innermost up to the handler."""
    found = in_coroutine = False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = package_of(frame)
        if package not in ("nonstick", "contextlib", "asyncio"):
            is_coroutine = bool(frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
            if in_coroutine and not is_coroutine:  # this one runs the event loop
                return
            yield frame
            found, in_coroutine = True, is_coroutine
        elif package == "asyncio" or (found and package == "nonstick"):
            return
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def call_site() -> str:
    """For each of the author's frames, from the handler down: its version, the line, and a mark for a loop."""
    places = [_place(frame.f_code, frame.f_lasti, frame.f_lineno) for frame in authors_frames()]
    return "/".join(reversed(places[:_MOST_FRAMES]))


@lru_cache(4096)
def _place(code: CodeType, offset: int, line: int) -> str:
    mark = _IN_LOOP if _loop_around(code, offset) else ""
    return f"{version(code)}:{line - code.co_firstlineno}{mark}"


def in_loop(site: str) -> bool:
    return _IN_LOOP in site


def loop_variables() -> list[tuple[str, object]]:
    """The names and values of the variables that are assigned in the author's loops around this call."""
    names = [(frame, name) for frame in authors_frames() for name in _assigned_in_loop(frame.f_code, frame.f_lasti)]
    return [(name, frame.f_locals.get(name)) for frame, name in names]


@lru_cache(4096)
def _assigned_in_loop(code: CodeType, offset: int) -> list[str]:
    names: list[str] = []
    for each in _loop_around(code, offset):
        if each.opname in ("STORE_FAST", "STORE_DEREF"):
            names.append(each.argval)
        elif each.opname == "STORE_FAST_LOAD_FAST":
            names.append(each.argval[0])
        elif each.opname == "STORE_FAST_STORE_FAST":
            names += each.argval
    return names


@lru_cache(4096)
def subscripts(code: CodeType) -> list[tuple[str, str]]:
    """Each `container[key]` that the code reads, where both are variables."""
    found: list[tuple[str, str]] = []
    loaded: list[str] = []
    for each in dis.get_instructions(code):
        if each.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            loaded += each.argval if isinstance(each.argval, tuple) else [each.argval]
            continue
        if len(loaded) > 1 and (each.opname == "BINARY_SUBSCR" or (each.opname, each.argrepr) == ("BINARY_OP", "[]")):
            found.append((loaded[-2], loaded[-1]))
        loaded = []
    return found


def other_branch(recorded: str, now: str) -> bool:
    """Whether two sites are certainly different lines of the same code. After a deploy, that cannot be known."""
    for old, new in zip(recorded.split("/"), now.split("/"), strict=False):
        if old != new:
            return old.partition(":")[0] == new.partition(":")[0]
    return False


@lru_cache(4096)
def version(code: CodeType) -> str:
    """The same in every process that has the same source and the same Python."""
    constants = [version(each) if isinstance(each, CodeType) else _spelling(each) for each in code.co_consts]
    lines = [line and line - code.co_firstlineno for _, _, line in code.co_lines()]
    return digest(code.co_code.hex(), constants, code.co_names, code.co_freevars, lines)[:8]


def _spelling(constant: object) -> str:
    return ascii(sorted(map(ascii, constant)) if isinstance(constant, frozenset) else constant)


def _loop_around(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instructions by which the flow of control leads from one back to it. Outside a loop there are none."""
    instructions = list(dis.get_instructions(code))
    edges: list[tuple[int, int]] = []
    for each, following in itertools.pairwise(instructions):
        if not each.opname.startswith(_UNCONDITIONAL):
            edges.append((each.offset, following.offset))
    for each in instructions:
        # An `await` is a small loop of its own, which ends in this jump.
        if each.opcode in dis.hasjrel and each.opname != "JUMP_BACKWARD_NO_INTERRUPT":
            edges.append((each.offset, each.argval))
    start = max(each.offset for each in instructions if each.offset <= offset)
    loop = _reachable(start, edges) & _reachable(start, [(target, source) for source, target in edges])
    return [each for each in instructions if each.offset in loop]


def _reachable(start: int, edges: list[tuple[int, int]]) -> set[int]:
    successors: defaultdict[int, list[int]] = defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
    reached, pending = set(), list(successors[start])
    while pending:
        if (at := pending.pop()) not in reached:
            reached.add(at)
            pending += successors[at]
    return reached
