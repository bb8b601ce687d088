"""Ten times the catalogue and the payload."""

from ._contestants import COMMANDS, TOOLS, plain_call, start, tool_list

_MOST_ROUNDS = 3


def run(bench):
    if bench.rounds > _MOST_ROUNDS:
        bench.rounds = _MOST_ROUNDS
        bench.report.note(f"This section is slow and has no target, so it has {_MOST_ROUNDS} rounds.")
    servers = {name: start(bench, name, 10 * TOOLS) for name in COMMANDS}
    calls = bench.race({name: plain_call(server, scale=10) for name, server in servers.items()})
    bench.report.rates("`tools/call`, 1,000 tools", calls)
    # With 32 lists queued, some peers would answer none within a round.
    lists = bench.race({name: tool_list(server, 10 * TOOLS, connections=1) for name, server in servers.items()})
    bench.report.rates("`tools/list`, 1,000 tools, 1 connection", lists)
