"""The rules of `make lint` that no linter has: `python -m tests.lint src`."""

import ast
import sys
from collections import defaultdict
from pathlib import Path

from radon.visitors import ComplexityVisitor

MOST_COMPLEX = 20


def complex_functions(trees):
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                (function,) = ComplexityVisitor.from_ast(node).functions
                if function.complexity > MOST_COMPLEX:
                    yield f"{path}:{node.lineno}: {node.name} has complexity {function.complexity}, over {MOST_COMPLEX}"


def repeated_classes(trees):
    places = defaultdict(list)
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path}:{node.lineno}")
    for name, (first, *others) in places.items():
        for place in others:
            yield f"{place}: there is already a class {name}, at {first}"


def problems(folder):
    trees = {path: ast.parse(path.read_bytes()) for path in sorted(folder.rglob("*.py"))}
    return [*complex_functions(trees), *repeated_classes(trees)]


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or 0)
