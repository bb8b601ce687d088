"""Suggestions for the arguments of prompts and resource templates."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._operations.run_options import RunOptions
from .._protocol.envelope import mapping, string
from .._protocol.messages import Json, Request
from .._protocol.methods import ROUND_PARAMS
from .entries import CatalogueEntry, HandlerEnvironment, Options

_MOST = 100

Completer = Iterable[str] | Callable[..., Any]


class CompletingOptions(Options, total=False):
    complete: Mapping[str, Completer]


class Completing(CatalogueEntry):
    def __init__(self, function: Callable[..., Any], options: CompletingOptions) -> None:
        super().__init__(function, options)
        given = options.get("complete", {})
        self._completers = {name: each if callable(each) else list(each) for name, each in given.items()}
        if unknown := self._completers.keys() - self.signature.fields.keys():
            raise ValueError(f"complete names {sorted(unknown)}, but the parameters are {list(self.signature.fields)}")

    async def complete(self, environment: HandlerEnvironment, request: Request) -> Json:
        argument = mapping(request.params, "argument")
        name, typed = string(argument, "name"), string(argument, "value")
        completer = self._completers.get(name)
        if not callable(completer):
            choices = map(str, self._choices(name) if completer is None else completer)
            return _completion(choice for choice in choices if choice.casefold().startswith(typed.casefold()))
        from .._operations.engine import Round, execute

        params = {key: value for key, value in request.params.items() if key not in ROUND_PARAMS}  # it cannot ask
        round = Round(environment.runtime, replace(request, params=params), RunOptions(self.name, self.kind))
        offers = {"arguments": mapping(mapping(params, "context"), "arguments"), "ctx": environment.context(round)}
        wanted = {key: value for key, value in offers.items() if key in inspect.signature(completer).parameters}

        async def body() -> Json:
            return _completion(await environment.runtime.invoke(completer, typed, **wanted))

        return await execute(round, body)

    def _choices(self, name: str) -> list[object]:
        """The members of a parameter's enum or Literal."""
        schema = self.signature.bare_schema["properties"].get(name, {})
        return [choice for option in schema.get("anyOf", [schema]) for choice in option.get("enum", ())]


def _completion(found: Iterable[object]) -> Json:
    values = [str(value) for value in found]
    return {"completion": {"values": values[:_MOST], "total": len(values), "hasMore": len(values) > _MOST}}
