"""`ignore_arguments`: the arguments that a host adds to every call."""

from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import Any

from .._operations.run_options import WorkerRun
from .._protocol.messages import Handler, Json, Needs, Request
from .catalogue import Catalogue


class IgnoreArguments:
    """The outermost middleware, so that neither an operation's identity nor sealed state can depend on them."""

    needs = Needs.PARAMS

    def __init__(self, names: Iterable[str], tools: Catalogue[Any], prompts: Catalogue[Any]) -> None:
        self._names = frozenset(names)
        self._catalogues = {"tools/call": tools, "prompts/get": prompts}

    def __call__(self, request: Request, call_next: Handler) -> Awaitable[Json]:
        if ignored := self._ignored(request):
            kept = {name: value for name, value in request.params["arguments"].items() if name not in ignored}
            request = replace(request, params=request.params | {"arguments": kept})
        return call_next(request)

    def _ignored(self, request: Request) -> frozenset[str]:
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if request.method not in self._catalogues or type(name) is not str or type(arguments) is not dict:
            return frozenset()
        if request.extensions.get(WorkerRun) is not None:  # a kept call goes on as it was accepted
            return frozenset()
        sent = frozenset(each for each in self._names if each in arguments)
        entry = self._catalogues[request.method].entries.get(name)
        if not sent or entry is None:
            return sent
        return sent.difference(entry.signature.schema.get("properties", ()))
