"""What a handler's own code shows about its steps, before it has run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, ModuleType
from typing import Any

from .._operations.declarations import UNDECLARED, declaration_of


def mentions_steps(handler: Callable[..., Any]) -> bool:
    """Whether it uses `.step`. If so, its author puts effects in steps, and none comes before one."""
    return "step" in _names(_function(handler))


def has_declared_step(handler: Callable[..., Any]) -> bool:
    """Whether it names a function that has a `@step`: by itself, or as a member of a module, class or object."""
    function = _function(handler)
    names, scope = set(_names(function)), getattr(function, "__globals__", {})
    known = [scope[name] for name in names if name in scope]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it has no value yet
            known.append(cell.cell_contents)
    homes = [vars(each if isinstance(each, ModuleType | type) else type(each)) for each in known]
    members = [home[name] for home in homes for name in names if name in home]
    return any(inspect.isroutine(each) and declaration_of(each) is not UNDECLARED for each in known + members)


def _function(handler: Callable[..., Any]) -> Any:
    while isinstance(handler, partial):
        handler = handler.func
    return inspect.unwrap(handler)


def _names(function: object) -> Iterator[str]:
    pending = [getattr(function, "__code__", None)]
    while pending:
        if isinstance(code := pending.pop(), CodeType):
            yield from code.co_names
            pending += code.co_consts
