"""What programs may rely on is listed in public.txt. A line that has been released is never removed or changed.

`python -m tests.test_public` prints the present list.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import msgspec

import nonstick
from nonstick._check.workflow.schema import Workflow
from nonstick._cli.main import _COMMANDS
from nonstick._gateway.config.schema import Policy, UpstreamConfig
from nonstick.check import CHECKS


def parameters(label, function):
    """Those that may be given by position carry their position."""
    yield label
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(listed):
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from (f"{label}({key}=)" for key in typing.get_args(each.annotation)[0].__optional_keys__)
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{label}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
        elif not each.name.startswith("_"):
            place = "" if each.kind is each.KEYWORD_ONLY else f"{position}: "
            yield f"{label}({place}{each.name}{'' if each.default is each.empty else '='})"


def assigned(kind):
    """The attributes that its instances are given."""
    return re.findall(r"\bself\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(kind))


def members(label, value):
    if inspect.isfunction(value):
        yield from parameters(label, value)
        return
    yield label
    if not inspect.isclass(value):
        return
    if inspect.isfunction(value.__init__) and value.__init__.__module__.startswith("nonstick"):
        yield from parameters(label, value.__init__)
    ours = [each for each in value.__mro__ if each.__module__.startswith("nonstick")]
    for name in {name for each in ours for name in (*vars(each), *inspect.get_annotations(each), *assigned(each))}:
        if not name.startswith("_"):
            yield from members(f"{label}.{name}", getattr(value, name, None))


def names():
    modules = [f"nonstick.{each.name}" for each in pkgutil.iter_modules(nonstick.__path__) if each.name[0] != "_"]
    for module in map(importlib.import_module, ["nonstick", *modules]):
        for name in module.__all__:
            label = f"{module.__name__}.{name}"
            yield from members(
                label, None if module is not nonstick and name in nonstick.__all__ else getattr(module, name)
            )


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
        keys("gateway: ", Policy), keys("gateway: mcpServers.*.", UpstreamConfig), keys("workflow: ", Workflow)
    )
    return found


def pinned():
    return set(Path(__file__).with_name("public.txt").read_text("utf-8").splitlines())


def test_nothing_public_is_gone():
    assert sorted(pinned() - surface()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - pinned()) == []


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
