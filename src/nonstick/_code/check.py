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
    """The findings in the type checker's `report` that are sure to be mistakes, worded for the model."""
    found = []
    guarded = _guarded_calls(code) if "[unresolved-reference]" in report else set()
    for line, rule, message in _FINDING.findall(report):
        subject = match[1] if (match := _QUOTED.search(message)) else ""
        if rule == "unresolved-reference" and (int(line), subject) in guarded:
            continue
        if (explained := _explain(rule, message, subject, tools)) is not None:
            found.append(f"line {line}: {explained[:500]}")
        if len(found) == _SHOWN:
            break
    return found


def _explain(rule: str, message: str, subject: str, tools: Sequence[str]) -> str | None:
    """A finding's message with advice, or None if it may be a false alarm. `subject` is the first name it quotes."""
    if _UNKNOWN_TO_CHECKER.fullmatch(message):
        return None
    if rule == "unresolved-reference":
        return _explain_unknown_name(message, subject, tools)
    if rule == "import-not-found":
        return f"{message}. Tools need no import, and run_code's description lists the modules."
    if rule == "too-many-positional-arguments" and subject in tools:
        return f"{message}. Tools take keyword arguments."
    if subject.startswith("CoroutineType"):
        return f"{message}. Put `await` before the call."
    if rule == "invalid-syntax" and subject == "return":
        return None  # the sandbox takes it for the script's result
    certain = rule in _CERTAIN or _no_such_attribute(rule, message) or _wrong_type(subject in tools, message)
    return message if certain else None


def _explain_unknown_name(message: str, name: str, tools: Sequence[str]) -> str | None:
    if hasattr(builtins, name):  # the checker does not know all of the sandbox's built-in functions: `map`, for one
        return None
    if name in sys.stdlib_module_names:
        return f"{message}. If it is a module, import it."
    return f"{message}, and no tool has that name. {suggestion(name, tools)}"


def lacks_a_tool(report: str) -> bool:
    findings = _FINDING.findall(report)
    names = (_QUOTED.search(message) for _, rule, message in findings if rule == "unresolved-reference")
    return any(name and not hasattr(builtins, name[1]) for name in names)


def _no_such_attribute(rule: str, message: str) -> bool:
    return rule == "unresolved-attribute" and bool(re.match(r"Module |Object of type `(str|int|list|dict)\b", message))


def _wrong_type(to_tool: bool, message: str) -> bool:
    """Whether an argument to a tool is sure to have the wrong type.

    It is not if a union may hold the right type when the script runs, or a `str` the right choice.
    """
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
