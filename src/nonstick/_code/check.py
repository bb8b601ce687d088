"""Which of the type checker's findings stop a script.

Only those that are sure to be mistakes. A checker also doubts much that runs well, such as `re.match(...).group()`,
and each false alarm would cost the model a turn.
"""

import ast
import builtins
import re
import sys
from collections.abc import Sequence

from .._search.view import suggestion

_SHOWN = 10
_FINDING = re.compile(r"^[^:\n]*:(\d+):\d+: \w+\[([\w-]+)\] (.*)$", re.MULTILINE)
_QUOTED = re.compile(r"`([^`]*)`")
_MISMATCH = re.compile(r"Expected `(.*)`, found `(.*)`")
_UNKNOWN_TO_CHECKER = re.compile(r"Module `asyncio` has no member `(create_task|wait|Task|InvalidStateError|[A-Z_]+)`")
_CERTAIN = {
    "invalid-syntax",
    "missing-argument",
    "too-many-positional-arguments",
    "unknown-argument",
    "unresolved-import",
    "unresolved-reference",
    "unused-awaitable",
}


def mistakes(report: str, code: str, tools: Sequence[str]) -> list[str]:
    found = []
    guarded = _guarded_calls(code) if "[unresolved-reference]" in report else set()
    for line, rule, message in _FINDING.findall(report):
        subject = match[1] if (match := _QUOTED.search(message)) else ""
        if _UNKNOWN_TO_CHECKER.fullmatch(message):
            continue
        if rule == "unresolved-reference":
            # The checker does not know all of the sandbox's built-in functions: `map`, for one.
            if (int(line), subject) in guarded or hasattr(builtins, subject):
                continue
            if subject in sys.stdlib_module_names:
                message += ". If it is a module, import it."
            else:
                message += f", and no tool has that name. {suggestion(subject, tools)}"
        elif rule == "import-not-found":
            message += ". Tools need no import, and run_code's description lists the modules."
        elif rule == "too-many-positional-arguments" and subject in tools:
            message += ". Tools take keyword arguments."
        elif subject.startswith("CoroutineType"):
            message += ". Put `await` before the call."
        elif rule == "invalid-syntax" and subject == "return":
            continue  # the sandbox takes it for the script's result
        elif not (rule in _CERTAIN or _no_such_attribute(rule, message) or _wrong_type(subject in tools, message)):
            continue
        found.append(f"line {line}: {message[:500]}")
        if len(found) == _SHOWN:
            break
    return found


def lacks_a_tool(report: str) -> bool:
    findings = _FINDING.findall(report)
    names = (_QUOTED.search(message) for _, rule, message in findings if rule == "unresolved-reference")
    return any(name and not hasattr(builtins, name[1]) for name in names)


def _no_such_attribute(rule: str, message: str) -> bool:
    return rule == "unresolved-attribute" and bool(re.match(r"Module |Object of type `(str|int|list|dict)\b", message))


def _wrong_type(to_tool: bool, message: str) -> bool:
    """A union may hold the right type when the script runs, and a `str` the right choice."""
    match = _MISMATCH.search(message)
    if not to_tool or not match:
        return False
    expected, found = match.groups()
    if " | " in found or found == "None" or ("list[" in expected and found.startswith(("list[", "tuple[", "set["))):
        return False
    return not ("Literal[" in expected and found in ("str", "LiteralString"))


def _guarded_calls(code: str) -> set[tuple[int, str]]:
    """Calls inside `try`, by line and name. The script has said what to do if such a tool is missing."""
    try:
        pending: list[tuple[ast.AST, bool]] = [(ast.parse(code), False)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    found = set()
    while pending:
        node, guarded = pending.pop()
        if guarded and isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            found.add((node.lineno, node.func.id))
        tried = set(node.body) if isinstance(node, ast.Try) and node.handlers else set()
        pending += [(child, guarded or child in tried) for child in ast.iter_child_nodes(node)]
    return found
