"""What a handler's own code shows about it, before it has run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .._operations.declarations import UNDECLARED, declaration_of

_CALLS_DOWN = 4
_METHODS = (MethodType, staticmethod, classmethod)


def mentions_steps(handler: Callable[..., Any]) -> bool:
    """Whether it uses `.step`. If so, its author puts effects in steps, and none comes before one."""
    return "step" in _names(_function(handler))


def starts_branches(handler: Callable[..., Any]) -> bool:
    return not {"create_task", "ensure_future", "start_soon"}.isdisjoint(_names(_function(handler)))


def has_declared_step(handler: Callable[..., Any]) -> bool:
    """Whether it names a function that has a `@step`: by itself, or as a member of a module, class or object."""
    return any(declaration_of(each) is not UNDECLARED for each in _named_functions(_function(handler)))


def reads_headers(handler: Callable[..., Any]) -> bool:
    """Whether it uses `.header`, or a function that it names does, and so on for a few calls down."""
    level = seen = {each for each in [_function(handler)] if inspect.isroutine(each)}
    for _ in range(_CALLS_DOWN):
        if any("header" in _names(each) for each in level):
            return True
        named = {_function(callee) for each in level for callee in _named_functions(each)}
        level = {each for each in named - seen if not str(each.__module__).startswith("nonstick.")}
        seen = seen | level
    return False


def _named_functions(function: object) -> list[Any]:
    names, scope = set(_names(function)), getattr(function, "__globals__", {})
    known = [scope[name] for name in names if name in scope]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it has no value yet
            known.append(cell.cell_contents)
    homes = [vars(each if isinstance(each, ModuleType | type) else type(each)) for each in known]
    members = [home[name] for home in homes for name in names if name in home]
    functions = [getattr(each, "__func__", None) if isinstance(each, _METHODS) else each for each in known + members]
    return [each for each in functions if isinstance(each, FunctionType)]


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
