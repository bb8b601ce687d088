"""The log of a serving process: on stderr, with a time in each record, as text or as JSON."""

import json
import logging
import os
import sys
import threading
import warnings
from datetime import UTC, datetime
from types import TracebackType
from typing import Any

from .._values.invisible import printable

FORMATS = ("text", "json")
FORMAT_VARIABLE = "NONSTICK_LOG_FORMAT"

_ACCESS = "nonstick.access"
_TIMELESS = (logging.BASIC_FORMAT, "%(message)s")

log = logging.getLogger("nonstick")


def chosen_format() -> str:
    chosen = os.environ.get(FORMAT_VARIABLE, "").strip().lower() or "text"
    if chosen not in FORMATS:
        raise ValueError(f"{FORMAT_VARIABLE} is {chosen!r}. Set it to text or json.")
    return chosen


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _TextFormatter(logging.Formatter):
    """A message is one line, whatever text is in it. A traceback is indented, so no line of it passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {record.levelname} {printable(record.message.rstrip())}"


class _AccessFormatter(logging.Formatter):
    """Among lines of text, the access log's are JSON. Their message is an object already."""

    def format(self, record: logging.LogRecord) -> str:
        return f'{record.getMessage().removesuffix("}")},"time":"{_time(record)}"}}'


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname, "logger": record.name, "pid": record.process}
        if record.name == _ACCESS:
            return _encode(line | {"message": "Request"} | json.loads(record.getMessage()))
        line["message"] = record.getMessage().rstrip()
        if record.name.startswith("nonstick"):
            line |= getattr(record, "facts", {})
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        return _encode(line)


def _encode(line: dict[str, Any]) -> str:
    return json.dumps(line, separators=(",", ":"))


def _handler(text: type[logging.Formatter] = _TextFormatter) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if chosen_format() == "json" else text())
    return handler


def begin() -> None:
    """Before the app is loaded. The root logger is left alone, so that the app's own `basicConfig` still works."""
    logging.lastResort = _handler()
    logging.lastResort.setLevel(logging.WARNING)
    if warnings.showwarning.__module__ == "warnings":
        warnings.showwarning = _log_warning
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _log_failed_thread
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _log_unraisable
    if sys.excepthook is sys.__excepthook__ and chosen_format() == "json":
        sys.excepthook = _log_crash


def complete(*, access_log: bool) -> None:
    """After the app is loaded. Its own set-up stands, but for what it writes to the console if JSON is asked for."""
    root = logging.getLogger()
    is_json = chosen_format() == "json"
    if is_json:
        _take_over_console()
    if is_json or not root.handlers:
        root.addHandler(_handler())
        log.setLevel(log.level or logging.INFO)
    else:
        _add_times(root)
    uvicorn = logging.getLogger("uvicorn")
    if not uvicorn.handlers:  # why it could not start must be seen, wherever the app sends its own log
        uvicorn.addHandler(_handler())
        uvicorn.propagate = False
    access = logging.getLogger(_ACCESS)
    if access_log and not access.handlers:
        access.setLevel(logging.INFO)
        access.addHandler(_handler(_AccessFormatter))
        access.propagate = False


def announce(message: str, level: int = logging.INFO) -> None:
    """Write a line that no logger's level may hide."""
    _handler().handle(log.makeRecord(log.name, level, "", 0, message, (), None))


def _on_console(handler: logging.Handler) -> bool:
    if isinstance(handler, logging.StreamHandler):
        return handler.stream in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return type(handler).__name__ == "RichHandler"  # which FastMCP and the official SDK install


def _take_over_console() -> None:
    for logger in (logging.getLogger(), *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            for handler in list(filter(_on_console, logger.handlers)):
                logger.removeHandler(handler)
                logger.propagate = True


def _add_times(root: logging.Logger) -> None:
    """Mend what libraries set up in passing, with `basicConfig`. Rich leaves out a time that has not changed."""
    for handler in list(filter(_on_console, root.handlers)):
        if not isinstance(handler, logging.StreamHandler):
            if not sys.stderr.isatty():
                root.removeHandler(handler)
                root.addHandler(_handler())
        elif type(handler.formatter) is logging.Formatter and handler.formatter._fmt in _TIMELESS:
            handler.setFormatter(logging.Formatter(f"%(asctime)s {handler.formatter._fmt}"))


def _log_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: object = None,
) -> None:
    """`logging.captureWarnings` would lose those that come before the root logger has a handler."""
    logging.getLogger("py.warnings").warning("%s:%s: %s: %s", filename, lineno, category.__name__, message)


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        log.error("A thread failed.", exc_info=failure.exc_value)


def _log_unraisable(failure: "sys.UnraisableHookArgs") -> None:
    log.error("An exception was ignored.", exc_info=failure.exc_value)


def _log_crash(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    log.critical("The process failed.", exc_info=error)
