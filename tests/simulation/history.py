"""Run the history that a seed fixes, judge it, and print it."""

import asyncio
import gc
import logging
import random
import traceback
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from nonstick._database import transactions
from nonstick._runtime import runtime, threads
from nonstick._runtime.metrics import Incidents

from .desks import feeds_in_one_order
from .hosts import overlooking_probes
from .interpreter import without_processes
from .issuer import without_http
from .judge import Told, Violation, judge
from .loop import Executor
from .pages import without_urls
from .programs import Program
from .scripts import generate
from .storm import run_history
from .transactions import Transactions
from .world import World

MOST_ORDERS = 175

_EPOCH = 1_800_000_000
_COLLECT_AFTER = 200_000  # allocations. By default the garbage collector takes a fifth of the time
_UNSHOWN = ("n", "at", "type", "order")


@dataclass
class History:
    seed: int
    program: Program
    records: list
    violations: list

    def __str__(self):
        return self.text(self.violations[0].order if self.violations else None)

    def text(self, order):
        """With an order's number, what concerns only other orders is left out."""
        programs = [self.program, self.program.successor] if self.program.successor else [self.program]
        lines = [f"Seed {self.seed}. To replay it: python -m tests.simulation --show {self.seed}", ""]
        lines += [f"# After the deploy:\n{each.source}" if each.deploy else each.source for each in programs]
        lines += map(_line, self.records if order is None else self._about(order))
        for each in self.violations:
            lines.append(f"VIOLATION of {each.promise!r} in order {each.order}, at record {each.n}: {each.text}")
        return "\n".join(lines)

    def _about(self, order):
        own = [record for record in self.records if record.get("order") == order]
        ids = {row["id"] for record in own if record["type"] == "listing" for row in record["rows"]}
        for record in self.records:
            if record["type"] in ("store", "write", "read"):
                if ids.intersection(record["ids"]):
                    yield record
            elif record["type"] == "log":
                if "Operation " not in record["text"] or any(id in record["text"] for id in ids):
                    yield record
            elif record["type"] not in ("count", "group commit") and record.get("order", order) == order:
                yield record


def _line(record):
    record = _abridged(record)
    facts = [f"{name}={value!r}" for name, value in record.items() if name not in _UNSHOWN and _is_news(value)]
    return f"{record['n']:4} {record['at']:7.3f}  {record.get('order', ''):>2} {record['type']:9} {' '.join(facts)}"


def _abridged(record):
    if record["type"] == "listing":
        return record | {"rows": [_row(row) for row in record["rows"]]}
    if "ids" in record:
        return record | {"ids": [id[:6] for id in record["ids"]]}
    if record["type"] == "reply" and (told := Told(record)).text.strip():
        facts = {name: value for name, value in told.facts.items() if "/" not in name}
        return record | {"result": None, "error": None, "task": told.task_status, "text": told.text.strip(), **facts}
    return record


def _row(row):
    steps = ", ".join(f"{step['step']} {step['status']}" for step in row["steps"])
    return f"{row['id'][:6]} {row['status']}: {steps}" + "".join(f"; {each['kind']}" for each in row["waiting_for"])


def _is_news(value):
    return value not in (None, False, []) or type(value) is int


class Simulator(logging.Handler):
    """Stands in for every source of time and chance, and for the store's address. Hears logs and counts too."""

    def __init__(self):
        super().__init__()
        self._world = None
        self._entropy = random.Random()

    @contextmanager
    def installed(self):
        replacements = {
            "time.time": lambda: _EPOCH + self._world.scheduler.now,
            "time.monotonic": lambda: self._world.scheduler.now,
            "os.urandom": self._entropy.randbytes,
            "random._urandom": self._entropy.randbytes,  # behind `secrets` and every other `SystemRandom`
            "random.uniform": self._entropy.uniform,
            "random.random": self._entropy.random,
        }
        log = logging.getLogger("nonstick")
        with ExitStack() as stack:
            for name, replacement in replacements.items():
                stack.enter_context(patch(name, replacement))
            stack.enter_context(patch.object(runtime, "open_store", _open_store))
            stack.enter_context(patch.object(transactions, "Transactions", Transactions))
            stack.enter_context(patch.object(threads, "ThreadPoolExecutor", Executor))
            stack.enter_context(patch.object(Incidents, "count", self._count))
            stack.enter_context(patch.multiple(log, handlers=[self], propagate=False))
            stack.enter_context(without_urls())
            stack.enter_context(without_http())
            stack.enter_context(feeds_in_one_order())
            stack.enter_context(without_processes())
            stack.enter_context(overlooking_probes())
            stack.callback(gc.set_threshold, *gc.get_threshold())
            stack.callback(gc.unfreeze)
            gc.freeze()
            gc.set_threshold(_COLLECT_AFTER, 2, 10)
            yield self

    def emit(self, record):
        cause = record.exc_info[1] if record.exc_info else None
        self._world.note("log", level=record.levelname, text=record.getMessage(), cause=cause and _explain(cause))

    def _count(self, incident, tool):
        self._world.note("count", what=incident)

    def run(self, seed, most_orders):
        program = generate(seed)
        self._entropy.seed(f"entropy {seed}")
        world = self._world = World(seed, program)
        try:
            world.scheduler.run(world.loop.create_task(run_history(world, most_orders)))
            violations = judge(world.records)
        except Exception:
            violations = [
                Violation("none: the simulation broke down", len(world.records), traceback.format_exc(), None)
            ]
        records, world.records = world.records, []
        world.scheduler.close()
        return History(seed, program, records, violations)


def _open_store(url):
    return asyncio.get_running_loop().process.open_store()


def _explain(error):
    place = traceback.extract_tb(error.__traceback__)[-3:][::-1]
    return " ".join([repr(error), *(f"in {frame.name}" for frame in place)])


def histories(seeds, most_orders=MOST_ORDERS):
    with Simulator().installed() as simulator:
        for seed in seeds:
            yield simulator.run(seed, most_orders)
