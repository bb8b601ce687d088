"""`@step`: what an author says about a step's function, so that Nonstick can finish or undo it without an operator."""

import inspect
import weakref
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from pydantic import BaseModel

if TYPE_CHECKING:
    from .._database.transactions import Transactions

Function = TypeVar("Function", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_DEFAULT_TRIES = 3
_SHAPES_KEPT = 16
_ATTRIBUTE = "_nonstick_step"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True, slots=True)
class Declaration:
    check: Callable[..., Any] | None = None
    tries: int | None = None  # set whenever the step has a check or a transaction
    undo: Callable[..., Any] | None = None
    transactions: "Transactions | None" = None
    read_only: bool = False

    @property
    def checkable(self) -> bool:
        return self.check is not None or self.transactions is not None


UNDECLARED = Declaration()

# The calls that `check_call` has passed, by function: the class of its `self`, how many arguments, and the keywords.
_fitting: "weakref.WeakKeyDictionary[object, set[tuple[object, ...]]]" = weakref.WeakKeyDictionary()


class TransactionStep(Protocol[P, R_co]):
    """For type checkers: a function whose first argument, a session, is not given to `ctx.step`."""

    _nonstick_step: Declaration

    def __call__(self, session: Any, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


@overload
def step(
    *, check: Callable[..., Any] | None = None, tries: int | None = None, undo: Callable[..., Any] | None = None
) -> Callable[[Function], Function]: ...


@overload
def step(
    *, transaction: Callable[..., Any], tries: int | None = None, undo: Callable[..., Any] | None = None
) -> Callable[[Callable[Concatenate[Any, P], R]], TransactionStep[P, R]]: ...


@overload
def step(*, read_only: bool) -> Callable[[Function], Function]: ...


def step(
    *misplaced: object,
    transaction: Callable[..., Any] | None = None,
    check: Callable[..., Any] | None = None,
    tries: int | None = None,
    undo: Callable[..., Any] | None = None,
    read_only: bool = False,
) -> Any:
    """Say how a function that `ctx.step` runs can be finished or taken back: `@step(check=find_charge, undo=refund)`.

    Args:
        *misplaced: Nothing. Options go by keyword.
        transaction: A SQLAlchemy `sessionmaker`, or for an `async def` an `async_sessionmaker`. The function gets a
            session as its first argument, and its SQL commits together with a receipt, so it happens exactly once.
        check: Settles a run that was interrupted. It is called with the step's arguments, and returns the step's value,
            or None if the step did not happen. For a step that returns nothing, it returns True if that happened.
        tries: How often the function may run, always under one key. By default that is 3 with `check` or `transaction`,
            and otherwise 1. Without either of them, more than 1 is your word that a repeat is safe.
        undo: Takes the step back when its attempt fails. It is called with the step's value and then its arguments. It
            runs as a step, so it may have a `@step` of its own.
        read_only: The function changes nothing. Its value is recorded, but it is never in doubt and needs no undo.

    Returns:
        A decorator, which gives back the same function.

    Raises:
        TypeError: The options do not fit each other or the function.
    """
    if misplaced:
        raise TypeError("@step takes options by keyword, as in @step(undo=release). Without any, leave it out.")

    def declare(function: Function) -> Function:
        try:
            _check_options(function, transaction, check, tries, undo, read_only=read_only)
            declaration = _declaration(function, transaction, check, tries, undo, read_only=read_only)
        except TypeError as error:
            name = getattr(function, "__name__", function)
            raise TypeError(f"Cannot declare the step {name!r}: {str(error).rstrip('.')}.") from None
        setattr(function, _ATTRIBUTE, declaration)
        return function

    return declare


def _check_options(
    function: object, transaction: object, check: object, tries: object, undo: object, *, read_only: bool
) -> None:
    if not inspect.isfunction(function):
        raise TypeError("@step goes on a `def` or an `async def`; write one that calls this")
    if declaration_of(function) is not UNDECLARED:
        raise TypeError("it has a @step already; give all its options in one")
    for name, value in (("check", check), ("undo", undo)):
        if value is not None and not callable(value):
            raise TypeError(f"{name}= takes the function itself, not a {type(value).__name__}")
    if tries is not None and (type(tries) is not int or tries < 1):
        raise TypeError(f"tries is {tries!r}; give a whole number, 1 or more")
    if transaction is not None and check is not None:
        raise TypeError("a transaction is checked by its receipt; leave check= out")
    if read_only and any(each is not None for each in (transaction, check, tries, undo)):
        raise TypeError("a read_only step has nothing to settle or undo; leave its other options out")


def _declaration(
    function: Callable[..., Any],
    transaction: Callable[..., Any] | None,
    check: Callable[..., Any] | None,
    tries: int | None,
    undo: Callable[..., Any] | None,
    *,
    read_only: bool,
) -> Declaration:
    transactions = None
    if transaction is not None:
        try:
            from .._database.transactions import Transactions
        except ImportError:
            raise TypeError("transaction= needs SQLAlchemy; run: pip install 'nonstick[sqlalchemy]'") from None
        transactions = Transactions(transaction, is_async=inspect.iscoroutinefunction(function))
    if tries is None and (check is not None or transaction is not None):
        tries = _DEFAULT_TRIES
    declaration = Declaration(check, tries, undo, transactions, read_only)
    _check_counts(function, declaration)
    return declaration


def _check_counts(function: Callable[..., Any], declaration: Declaration) -> None:
    """Catch now what is wrong for every call: a check or an undo that has no room for the step's arguments."""
    positional = [each for each in inspect.signature(function).parameters.values() if each.kind in _POSITIONAL]
    arguments = [each.name for each in positional if each.default is each.empty]
    if declaration.transactions is not None:
        _check_binding(function, ["session"], {}, "its first parameter must take the session", whole=False)
        arguments = arguments[1:]
    if (check := declaration.check) is not None and not _is_sibling(check, function):
        arguments = [name for name in arguments if name not in ("self", "cls")]
        _check_binding(check, arguments, {}, f"its check is called as check({', '.join(arguments)})", whole=False)
    if (undo := declaration.undo) is not None and not _is_sibling(undo, function):
        arguments = [*_session(undo), "value", *(name for name in arguments if name not in ("self", "cls"))]
        _check_binding(undo, arguments, {}, f"its undo is called as undo({', '.join(arguments)})", whole=False)


def declaration_of(function: object) -> Declaration:
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, Declaration) else UNDECLARED


def check_call(name: str, bound: partial[Any]) -> None:
    """A mistake in the call itself must not pass for a step that was interrupted, nor show only when it is too late."""
    function = bound.func.__func__ if type(bound.func) is MethodType else bound.func
    if type(function) is not FunctionType:
        return _check_bindings(name, bound)
    shape = (type(getattr(bound.func, "__self__", None)), len(bound.args), *bound.keywords)
    if shape not in _fitting.get(function, ()):
        _check_bindings(name, bound)
        if len(shapes := _fitting.setdefault(function, set())) < _SHAPES_KEPT:
            shapes.add(shape)
    return None


def _check_bindings(name: str, bound: partial[Any]) -> None:
    declaration = declaration_of(bound.func)
    calls = {"function": bound}
    if declaration.check is not None:
        calls["check"] = check_of(bound)
    if declaration.undo is not None:
        calls["undo, which gets the step's value first,"] = undo_of(bound, None)
    for noun, call in calls.items():
        problem = f"The {noun} of step {name!r} cannot be called with these arguments"
        _check_binding(call.func, [*_session(call.func), *call.args], call.keywords, problem, whole=True)


def check_of(bound: partial[Any]) -> partial[Any]:
    return partial(_on_owner(declaration_of(bound.func).check, bound), *bound.args, **bound.keywords)


def undo_of(bound: partial[Any], value: object) -> partial[Any]:
    return partial(_on_owner(declaration_of(bound.func).undo, bound), value, *bound.args, **bound.keywords)


def snapshot(bound: partial[Any]) -> partial[Any]:
    """For an undo, which needs the data that its step was given, whatever the handler does to that later."""
    return partial(bound.func, *_copied(bound.args), **_copied(bound.keywords))


def _copied(value: Any) -> Any:
    """Clients, sessions and other live objects are shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_copied, value))
    is_record = isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))
    if is_record and not hasattr(value, "_sa_instance_state"):  # a row belongs to its session
        twin = copy(value)
        fields = getattr(twin, "__dict__", {})
        fields.update(_copied(fields))
        return twin
    return value


def _on_owner(function: Callable[..., Any] | None, bound: partial[Any]) -> Callable[..., Any]:
    """A method's check or undo may be a method of the same class, and is then looked up on the same object."""
    assert function is not None
    if inspect.ismethod(bound.func) and _is_sibling(function, bound.func):
        owner = bound.func.__self__
        method: Callable[..., Any] = getattr(owner, function.__name__, None) or MethodType(function, owner)
        return method
    return function


def _is_sibling(one: Callable[..., Any], method: Callable[..., Any]) -> bool:
    home = method.__qualname__.rpartition(".")[0]
    in_class = home and not home.endswith("<locals>")
    return bool(in_class) and inspect.isfunction(one) and one.__qualname__.rpartition(".")[0] == home


def _session(function: object) -> list[str]:
    return [] if declaration_of(function).transactions is None else ["session"]


def _check_binding(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], problem: str, *, whole: bool
) -> None:
    # A decorator may supply arguments, so only the outermost signature counts. Some built-in functions have none.
    with suppress(ValueError):
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            (signature.bind if whole else signature.bind_partial)(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{problem}: {error}.") from None
