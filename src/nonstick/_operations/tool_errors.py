"""An author's own exceptions, which `Server(tool_errors=)` makes count as `ToolError`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from pydantic_core import PydanticSerializationError, to_jsonable_python

from .._protocol.errors import ProtocolError, ToolError
from .._protocol.messages import Json
from .._store.base import StoreError
from .events import text_value

Classes = tuple[type[Exception], ...]

_UNCERTAIN = (TimeoutError, ConnectionError)  # after these, an effect may have happened


class _StoredError(msgspec.Struct):
    text: str
    kind: str
    attributes: Json
    args: list[Any]


def checked(given: type[Exception] | Iterable[type[Exception]]) -> Classes:
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise TypeError(f"tool_errors takes exception classes, as in tool_errors=(OutOfStock,), not {each!r}.")
        if any(issubclass(uncertain, each) for uncertain in _UNCERTAIN):
            raise TypeError(
                f"tool_errors cannot include {each.__name__}: that covers failures after which an effect may have "
                "happened. Name the exceptions which mean that nothing was done."
            )
    return classes


def counts(error: BaseException, classes: Classes) -> bool:
    """Whether it is one of the author's, or a task group's wrapping of those and of `ToolError`."""
    if isinstance(error, ExceptionGroup):
        parts = error.exceptions
        return bool(classes) and all(counts(each, classes) or type(each) is ToolError for each in parts)
    return isinstance(error, classes) and not isinstance(error, ToolError | ProtocolError | StoreError)


def as_tool_error(error: BaseException) -> ToolError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return ToolError(str(error) or type(error).__name__)


def dump(error: Exception) -> bytes:
    """A failed step's value: the error's text, and for one of the author's classes what it takes to raise it again."""
    text = text_value(str(error if isinstance(error, ToolError) else as_tool_error(error)))
    if isinstance(error, ToolError | ExceptionGroup):
        return text
    attributes = {}
    for name, value in vars(error).items():
        with suppress(PydanticSerializationError, ValueError):
            attributes[name] = to_jsonable_python(value, inf_nan_mode="null")
    args = []
    with suppress(PydanticSerializationError, ValueError):
        args = to_jsonable_python(error.args, inf_nan_mode="null")
    return msgspec.json.encode(_StoredError(msgspec.json.decode(text), type(error).__qualname__, attributes, args))


def load(value: bytes, classes: Classes) -> ToolError:
    """The first run gets this too, so that `except OutOfStock` and `except ToolError` go the same way in a replay."""
    stored = msgspec.json.decode(value, type=str | _StoredError)
    if isinstance(stored, str):
        return ToolError(stored)
    for kind in _with_subclasses(classes):
        if kind.__qualname__ == stored.kind:
            with suppress(TypeError):  # it cannot be subclassed, or made without its arguments
                both = _also_a_tool_error(kind)
                error = both.__new__(both)
                BaseException.__init__(error, *stored.args)
                vars(error).update(stored.attributes, _nonstick_text=stored.text)
                return error
    return ToolError(stored.text)


def _with_subclasses(classes: Iterable[type]) -> Iterator[type]:
    for each in classes:
        if not issubclass(each, ToolError):
            yield each
            yield from _with_subclasses(each.__subclasses__())


@cache
def _also_a_tool_error(kind: type) -> type[ToolError]:
    return type(kind.__name__, (kind, ToolError), {"__str__": lambda error: error._nonstick_text})
