"""Runs a tool once with no fault to find its points, and then with each fault at each of them."""

import threading
from collections.abc import Callable, Container, Mapping

from .._client.arguments import Arguments
from .._client.callbacks import OnQuestion, OnSample
from .._protocol.messages import Json
from .._server.server import Server
from .faults import injections
from .history import run_history
from .trial import CountEffects, MakeArguments, Trial
from .verdict import judge

# Each history takes over the time and the stores of the whole process.
_exploring = threading.Lock()


async def check_effects(
    server: Server,
    tool: str,
    arguments: Arguments | MakeArguments = None,
    *,
    effects: CountEffects,
    expect: Mapping[str, int | Container[int]] | None = None,
    fails: bool = False,
    allow_unknown: bool = True,
    reset: Callable[[], object] | None = None,
    on_question: OnQuestion | None = None,
    on_sample: OnSample | None = None,
    on_wait: Callable[[Json], object] | None = None,
    auth: str | None = None,
    headers: Mapping[str, str] | None = None,
    tasks: bool = False,
) -> list[str]:
    """Call a tool with a crash, a duplicate and a replay at every point, and check that each effect happens once.

    Each history has two replicas, an empty store and a clock of its own, so this needs no fixture. Sleeps and leases
    are skipped. Every callback may be async.

    Args:
        server: The server. Its lifespans run for each replica of each history.
        tool: The tool's name.
        arguments: Its arguments by name. Or a function that gets an open `Client` before each history, makes any calls
            that must come first, and returns them.
        effects: Gives a running count of each effect, by name. It is called between steps too, and only the change
            since the start of a history's call counts.
        expect: By name, the change in a count, if it is not to be one. A range or a set allows several.
        fails: The call is to end in an error. Counts are then expected to end where they began.
        allow_unknown: A crash may end in `outcome_unknown`, with some effects missing but none repeated. With False, no
            operation may be left in doubt or stalled.
        reset: Called before each history, once the lifespans have started, to clear fakes and tables.
        on_question: Answers the tool's questions, as for `Client`.
        on_sample: Answers its requests for sampling, as for `Client`.
        on_wait: Called when the call waits for a signal or an approval, with a dict of the wait's `kind`, `name` and
            `until`, and the id of its `operation`. If it does not end the wait, the wait times out.
        auth: The caller's bearer token.
        headers: HTTP headers for every request.
        tasks: The caller supports tasks. By default it does not, like most hosts.

    Returns:
        What went wrong in each of the histories that were run, in words.

    Raises:
        EffectError: In some history, an effect happened too often or too seldom, or the call ended the wrong way.
    """
    __tracebackhide__ = True
    if not isinstance(server, Server):
        raise TypeError(f"check_effects takes the Server itself, not a {type(server).__name__}.")
    if not callable(effects):
        raise TypeError('effects must be a function, such as lambda: {"charge": len(charges)}.')
    trial = Trial(
        server=server,
        tool=tool,
        arguments=arguments,
        effects=effects,
        expect=expect or {},
        fails=fails,
        allow_unknown=allow_unknown,
        reset=reset,
        on_question=on_question,
        on_sample=on_sample,
        on_wait=on_wait,
        auth=auth,
        headers=headers or {},
        tasks=tasks,
    )
    if not _exploring.acquire(blocking=False):
        raise RuntimeError("Another check_effects is running in this process. Await one after the other.")
    try:
        return await _explore(trial)
    finally:
        _exploring.release()


async def _explore(trial: Trial) -> list[str]:
    __tracebackhide__ = True
    clean = await run_history(trial, None)
    judge(trial, clean, clean)
    if not clean.story.counts:
        raise ValueError('effects gave no counts, so there is nothing to check. Return one such as {"charge": 0}.')
    explored = [str(clean)]
    for injection in injections(clean.points):
        history = await run_history(trial, injection)
        judge(trial, history, clean)
        if history.injected:
            explored.append(str(history))
    return explored
