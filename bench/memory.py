"""Memory over a million calls."""

from ._contestants import NONSTICK, plain_call, start
from ._load import resident_bytes

_CALLS = 1_000_000
_STRETCHES = 10


def run(bench):
    server = start(bench, NONSTICK)
    load = plain_call(server)
    load.send()
    load.drive(load.warm_up)
    load.replies = 0
    readings = [(0, resident_bytes(server) / 1e6)]
    for stretch in range(1, _STRETCHES + 1):
        while load.replies < _CALLS * stretch / _STRETCHES:
            load.drive(1)  # on new connections each time, some of them cut in the middle of a call
        readings.append((load.replies, resident_bytes(server) / 1e6))
    bench.report.table(["Calls since the warm-up", "Resident MB"], [(n, f"{mb:.2f}") for n, mb in readings])
    growth = max(mb for _, mb in readings) - readings[0][1]
    bench.report.target("Growth of resident memory over a million calls", growth, " MB", under=1)
