"""A long run of histories in other processes, which can be stopped and taken up again."""

import itertools
import signal
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor

from .history import histories
from .tally import FAULTED, OPERATIONS, tally

_CHUNK = 5  # histories that a process is given at a time
_CHUNKS_AHEAD = 3  # so that no process is idle while another has a slow one
_CHUNKS_PER_PROCESS = 400  # after which it is replaced, so that nothing builds up in a long run
_STOPS = (signal.SIGINT, signal.SIGTERM)


def run(seeds, most_orders):
    """For each history, its seed, its tally, its first violation and the processor time that it took."""
    outcomes, began = [], time.process_time()
    for history in histories(seeds, most_orders):
        counts, now = tally(history), time.process_time()
        outcomes.append((history.seed, counts, history.violations[:1], now - began))
        began = now
    return outcomes


def _leave_stopping_to_the_parent():
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


def outcomes_from(first, processes, most_orders):
    """In the order of their seeds, and without end."""
    chunks = (range(start, start + _CHUNK) for start in itertools.count(first, _CHUNK))
    while True:
        with ProcessPoolExecutor(processes, initializer=_leave_stopping_to_the_parent) as pool:
            running = deque()
            for chunk in itertools.islice(chunks, processes * _CHUNKS_PER_PROCESS):
                running.append(pool.submit(run, chunk, most_orders))
                if len(running) == processes * _CHUNKS_AHEAD:
                    yield from running.popleft().result()
            for each in running:
                yield from each.result()


class Survey:
    def __init__(self, first):
        self.seeds = range(first, first)
        self.counts = Counter()
        self.broken = []  # seeds
        self.seconds = 0
        self.is_stopped = False

    def stop(self, *_):
        self.is_stopped = True

    def add(self, seed, counts, violations, seconds):
        self.seeds = range(self.seeds.start, seed + 1)
        self.counts.update(counts)
        self.seconds += seconds
        for violation in violations:
            self.broken.append(seed)
            print(f"Seed {seed}, order {violation.order}: {violation.promise}: {violation.text}", flush=True)

    def summary(self):
        operations = self.counts[OPERATIONS]
        return (
            f"Seeds {self.seeds.start} to {self.seeds.stop - 1}: {operations:,} operations, of which "
            f"{self.counts[FAULTED]:,} met a fault, in {self.seconds:.0f} s of processor time "
            f"({1000 * self.seconds / max(operations, 1):.1f} ms each). {len(self.broken)} histories broke a promise."
        )

    def report(self):
        counts = sorted(self.counts.items(), key=lambda item: (item[0][0], -item[1], item[0][1]))
        for heading, group in itertools.groupby(counts, key=lambda item: item[0][0]):
            print(f"{heading}:", ", ".join(f"{name} {n}" for (_, name), n in group))
        print(f"\n{self.summary()}")
        if self.broken:
            print("To see one, use --show with its seed:", *self.broken)
        if self.is_stopped:
            print(f"It was stopped. To go on: --from {self.seeds.stop}")


def survey(options):
    found, reported = Survey(options.first), time.monotonic()
    for number in _STOPS:
        signal.signal(number, found.stop)
    try:
        for outcome in outcomes_from(options.first, options.processes, options.most_orders):
            found.add(*outcome)
            if options.histories is None:
                is_done = found.counts[OPERATIONS] >= options.operations
            else:
                is_done = len(found.seeds) >= options.histories
            if is_done or found.is_stopped:
                break
            if time.monotonic() > reported + options.progress:
                reported = time.monotonic()
                print(found.summary(), flush=True)
    finally:
        found.report()
    if found.broken:
        return 1
    return 130 if found.is_stopped else 0
