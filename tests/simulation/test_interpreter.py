"""The stand-in for a script's process stops where Monty does, for every kind of generated script."""

import itertools

import pydantic_monty as monty
import pytest

from .interpreter import Interpreter
from .scripts import KINDS, generate, has_script


def stops(stop, failing):
    """Drive a script as the host does. The calls with these numbers fail."""
    names = {}
    while (kind := type(stop).__name__) != "MontyComplete":
        if kind == "FutureSnapshot":
            first = min(stop.pending_call_ids)
            number = list(names).index(first)
            yield "waits", number, len(stop.pending_call_ids)
            value = ["ann", "ben"] if names[first] == "people" else {names[first]: str(number)}
            fails = number in failing and names[first] != "asyncio.sleep"
            try:
                stop = stop.resume(
                    {first: {"exception": RuntimeError("Declined.")} if fails else {"return_value": value}}
                )
            except Exception as error:
                yield "fails", "Declined." in str(error)
                return
        elif str(stop.function_name) == "import":
            stop = stop.resume_not_handled()
        else:
            names[stop.call_id] = str(stop.function_name)
            yield "calls", str(stop.function_name), tuple(stop.args), stop.kwargs
            stop = stop.resume({"future": ...})
    yield "ends", stop.output


@pytest.mark.processes
def test_it_stops_where_monty_does():
    programs = [generate(seed) for seed in itertools.islice(filter(has_script, itertools.count()), 60)]
    assert {kind for program in programs for kind in program.kinds} == set(KINDS)
    with monty.Monty(min_processes=0, max_processes=1) as pool:
        for program, failing in itertools.product(programs, [(), (0,), (1, 2)]):
            code, tools = program.script("order 1"), ["people", *(tool.name for tool in program.tools)]
            with pool.checkout(os_policy={"sleep": "call_host"}) as session:
                real = list(stops(session.feed_start(code), failing))
            assert list(stops(Interpreter(code, tools).resume({}), failing)) == real, code
