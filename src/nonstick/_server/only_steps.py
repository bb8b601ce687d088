"""Whether a handler's bytecode shows that it does nothing but run steps and ask questions.

Such a handler has no effect of its own, and cannot block or end the process between two steps. So nobody can tell if
the writes on either side of its own code share a commit. Whatever is not recognised here counts as other work.
"""

import builtins
import dis
import inspect
import itertools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._protocol.errors import ToolError

_CONTEXT_METHODS = ("step", "key", "confirm", "ask")
_HARMLESS = (len, sum, str, int, round, abs, ToolError)
# How the names begin of the instructions that change something, or run other code, without a call.
_ACTING = (
    *("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SLICE", "STORE_SUBSCR"),
    *("DELETE_ATTR", "DELETE_DEREF", "DELETE_GLOBAL", "DELETE_SUBSCR"),
    *("BEFORE_", "LOAD_SPECIAL", "GET_AITER", "IMPORT_"),
)


def only_runs_steps(handler: Callable[..., Any], context: str) -> bool:
    """`context` is the name of its `Context` parameter."""
    if not (isinstance(handler, FunctionType) and inspect.iscoroutinefunction(handler)):
        return False
    calls = harmless_callees = 0
    for before, each in itertools.pairwise(dis.get_instructions(handler)):
        follows = not each.is_jump_target  # so it works on what the one before it has left
        if each.opname.startswith(_ACTING) or (each.opname.startswith("STORE_FAST") and context in _names(each)):
            return False
        if each.opname == "GET_AWAITABLE" and not (follows and _is_call(before)):
            return False
        on_context = follows and before.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and _names(before)[-1] == context
        calls += _is_call(each)
        harmless_callees += (on_context and _loads_context_method(each)) or _loads_harmless_function(each, handler)
    return calls == harmless_callees


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """Newer Pythons load or store two variables at once."""
    names = instruction.argval
    return names if isinstance(names, tuple) else (names,)


def _is_call(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith("CALL") and not instruction.opname.startswith("CALL_INTRINSIC")


def _loads_context_method(instruction: dis.Instruction) -> bool:
    """In order to call it. Python 3.11 has an instruction for that, and later ones a flag."""
    is_callee = instruction.opname == "LOAD_METHOD" or (instruction.opname == "LOAD_ATTR" and _is_flagged(instruction))
    return is_callee and instruction.argval in _CONTEXT_METHODS


def _loads_harmless_function(instruction: dis.Instruction, handler: FunctionType) -> bool:
    if instruction.opname != "LOAD_GLOBAL" or not _is_flagged(instruction):
        return False
    found = handler.__globals__.get(instruction.argval, vars(builtins).get(instruction.argval))
    return any(found is each for each in _HARMLESS)


def _is_flagged(instruction: dis.Instruction) -> bool:
    """Whether what it loads is about to be called."""
    return "NULL" in instruction.argrepr
