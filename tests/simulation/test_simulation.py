import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from . import judge
from .faults import FAULTS
from .history import histories, program_of
from .programs import KINDS
from .tally import tally

HISTORIES = 1000
SEARCHED = 3000  # for a planted fault
ROOT = Path(__file__).parents[2]


def test_a_thousand_histories_keep_the_four_promises():
    counts = Counter()
    for history in histories(range(HISTORIES)):
        assert not history.violations, str(history)
        counts.update(tally(history))
    assert {name for heading, name in counts if heading == "handlers"} >= set(KINDS)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.planted.__name__)
def test_a_planted_fault_is_found(fault):
    seeds = (seed for seed in range(SEARCHED) if fault.needs in program_of(seed).source)
    with fault.planted():
        broken = (each.promise for history in histories(seeds) for each in history.violations)
        assert fault.promise in broken


def test_a_seed_gives_the_same_history_in_another_process():
    among_others = list(histories(range(40)))
    longest = max(among_others, key=lambda history: len(history.records))
    command = [sys.executable, "-m", "tests.simulation", "--show", str(longest.seed)]
    alone = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert alone.stdout == f"{longest}\n"


def test_the_judge_imports_nothing_but_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(judge.__file__).read_text())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {"." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported
    assert imported <= sys.stdlib_module_names
