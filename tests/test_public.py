"""What programs may rely on is listed in public.txt. A line that has been released is never removed or changed.

`python -m tests.test_public > tests/public.txt` writes the present list.
"""

import argparse
import enum
import functools
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import msgspec
import pytest

import nonstick
from nonstick._check.workflow.schema import Workflow
from nonstick._cli.main import _COMMANDS
from nonstick._gateway.config.schema import AppConfig, GatewayConfig
from nonstick.check import CHECKS
from tests.store.released.source import MISSING, released_files


def parameters(label, function):
    """Those that may be given by position carry their position."""
    yield label
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(listed):
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield f"{label}(**)"
            yield from (f"{label}({key}=)" for key in typing.get_args(each.annotation)[0].__optional_keys__)
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{label}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
        elif not each.name.startswith("_"):
            place = "" if each.kind is each.KEYWORD_ONLY else f"{position}: "
            yield f"{label}({place}{each.name}{'' if each.default is each.empty else '='})"


def assigned(kind):
    """The attributes that its instances are given."""
    return re.findall(r"\bself\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(kind))


def our_classes(kind):
    return [each for each in kind.__mro__ if each.__module__.startswith("nonstick")]


def member_names(kind):
    found = set()
    for each in our_classes(kind):
        found.update(vars(each), inspect.get_annotations(each), assigned(each))
    return {name for name in found if not name.startswith("_")}


def members(label, value):
    if inspect.isfunction(value):
        yield from parameters(label, value)
        return
    yield label
    if not inspect.isclass(value):
        return
    if inspect.isfunction(value.__init__) and value.__init__.__module__.startswith("nonstick"):
        yield from parameters(label, value.__init__)
    for name in member_names(value):
        yield from members(f"{label}.{name}", getattr(value, name, None))


def exports():
    """Each exported name and its value. One that `nonstick` exports too has the value None in the other module."""
    modules = [f"nonstick.{each.name}" for each in pkgutil.iter_modules(nonstick.__path__) if each.name[0] != "_"]
    for module in map(importlib.import_module, ["nonstick", *modules]):
        for name in module.__all__:
            repeated = module is not nonstick and name in nonstick.__all__
            yield f"{module.__name__}.{name}", None if repeated else getattr(module, name)


def names():
    for label, value in exports():
        yield from members(label, value)


def flags(label, parser):
    yield label
    for action in parser._actions:
        yield from (f"{label} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(f"{label} {name}", command)


def keys(prefix, annotation):
    if inspect.isclass(annotation) and issubclass(annotation, msgspec.Struct):
        for field in msgspec.structs.fields(annotation):
            yield prefix + field.encode_name
            yield from keys(f"{prefix}{field.encode_name}.", field.type)
    for inner in typing.get_args(annotation):
        yield from keys(prefix, inner)


def surface():
    found = {*names(), *(f"check: {name}" for name in CHECKS)}
    for name in _COMMANDS:
        importlib.import_module(f"nonstick._cli.{name}").configure(parser := argparse.ArgumentParser())
        found.update(flags(f"$ nonstick {name}", parser))
    found.update(
        keys("gateway: ", GatewayConfig), keys("gateway: mcpServers.*.", AppConfig), keys("workflow: ", Workflow)
    )
    return found


def pinned():
    return set(Path(__file__).with_name("public.txt").read_text("utf-8").splitlines())


def written_docstring(value):
    """Not one that is inherited, nor the signature that a dataclass or a named tuple is given for want of one."""
    text = value.__doc__ or ""
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def parameter_names(function):
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from typing.get_args(each.annotation)[0].__optional_keys__
        elif each.name != "self" and not each.name.startswith("_"):
            yield each.name


def unexplained(label, wanted, text):
    """A name is explained by an entry, as under `Args:`, or by a sentence that has it in backquotes."""
    for name in wanted:
        if not re.search(rf"^ +\**{name}: \S|`{name}`", text, re.MULTILINE):
            yield f"{label}: its docstring does not explain {name}"


def documentation_gaps(label, value):
    if not written_docstring(value):
        yield f"{label} has no docstring"
    elif inspect.isfunction(value):
        yield from unexplained(label, parameter_names(value), value.__doc__)
    if not inspect.isclass(value):
        return
    attributes = set()
    for name in member_names(value):
        member = getattr(value, name, None)
        if inspect.isroutine(member) or isinstance(member, property | functools.cached_property):
            yield from documentation_gaps(f"{label}.{name}", member)
        elif not isinstance(member, enum.Enum):
            attributes.add(name)
    # An attribute may be explained by any base class, and a constructor only by the class that defines it.
    yield from unexplained(label, attributes, "\n".join(map(written_docstring, our_classes(value))))
    for each in our_classes(value):
        if inspect.isfunction(constructor := vars(each).get("__init__")):
            text = written_docstring(each) + written_docstring(constructor)
            yield from unexplained(label, parameter_names(constructor), text)
            break


def test_everything_public_is_documented():
    documentable = [(label, value) for label, value in exports() if callable(value)]
    assert sorted(gap for label, value in documentable for gap in documentation_gaps(label, value)) == []


def test_gaps_in_documentation_are_found():
    class Options(typing.TypedDict, total=False):
        colour: str

    def bare(): ...

    def paint(wall, coats, **options: typing.Unpack[Options]):
        """Paint a wall.

        Args:
            coats: How many.
        """

    assert list(documentation_gaps("bare", bare)) == ["bare has no docstring"]
    assert list(documentation_gaps("paint", paint)) == [
        "paint: its docstring does not explain wall",
        "paint: its docstring does not explain colour",
    ]


def test_nothing_public_is_gone():
    assert sorted(pinned() - surface()) == []


def test_writing_the_list_anew_has_dropped_nothing_of_the_first_release():
    [released] = released_files("tests/public.txt").values() or pytest.skip(MISSING)
    assert sorted(set(released.decode().splitlines()) - pinned()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - pinned()) == []


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
