import ast
import itertools
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from . import judge, scripts
from .faults import FAULTS
from .history import histories
from .programs import FEATURES, KINDS
from .scripts import generate
from .tally import FAULTED, OPERATIONS, tally

HISTORIES = 250
SEARCHED = 3000  # histories in which a planted fault may show
ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tests.simulation"]
REACHED = [
    ("audit log", "call"),
    ("events stored", "question_expired"),
    ("expiry", "results"),
    ("expiry", "stuck orders kept"),
    ("links", "answered"),
    ("live objects", "calls on another replica"),
    ("live objects", "closed"),
    ("live objects", "told lost"),
    ("middleware", "calls seen"),
    ("races", "won by the signal"),
    ("races", "won by the sleep"),
    ("refreshes", "answer: a token"),
    ("refreshes", "answer: refused"),
    ("replies to scripts", "input_required"),
    ("scripts", "runs to the end"),
    ("shared commits", "a call with its first step"),
    ("shared commits", "a step's value with the result"),
    ("store", "group commits"),
    ("timeouts", "runs that overran"),
    ("tokens", "missing"),
]


def test_every_kind_of_handler_keeps_the_four_promises():
    counts = Counter()
    for history in histories(range(HISTORIES), most_orders=8):
        assert not history.violations, str(history)
        counts.update(tally(history))
    assert {name for heading, name in counts if heading == "handlers"} >= set(KINDS)
    assert {name for heading, name in counts if heading == "features"} == {*FEATURES, *scripts.FEATURES}
    assert [each for each in REACHED if not counts[each]] == []
    assert 1500 < counts[OPERATIONS] < 3 * counts[FAULTED]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.planted.__name__)
def test_a_planted_fault_is_found(fault):
    seeds = itertools.islice((seed for seed in itertools.count() if fault.may_show_in(generate(seed))), SEARCHED)
    with fault.planted():
        broken = (each.promise for history in histories(seeds, most_orders=2) for each in history.violations)
        assert fault.promise in broken


@pytest.mark.processes
def test_a_seed_gives_the_same_history_in_another_process():
    among_others = list(histories(range(6)))
    longest = max(among_others, key=lambda history: len(history.records))
    command = [*COMMAND, "--show", str(longest.seed)]
    alone = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert alone.stdout == f"{longest}\n"


@pytest.mark.processes
def test_a_run_that_is_stopped_gives_its_tally_and_the_seed_to_go_on_from():
    command = [*COMMAND, "--operations", "1000000", "--from", "3", "--progress", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        progress = process.stdout.readline()
        process.terminate()
        rest = process.stdout.read()
    assert progress.startswith("Seeds 3 to 3: ")
    last, operations = re.findall(r"Seeds 3 to (\d+): ([\d,]+) operations", rest)[-1]
    assert f"operations: in all {operations.replace(',', '')}," in rest
    assert rest.endswith(f"To go on: --from {int(last) + 1}\n")
    assert process.returncode == 130


def test_the_judge_imports_nothing_but_the_standard_library():
    files = Path(judge.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    outward = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level != 1]
    imported |= {"." * node.level + (node.module or "") for node in outward}
    assert imported
    assert imported <= sys.stdlib_module_names
