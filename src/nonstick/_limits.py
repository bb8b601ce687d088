"""Every bound on size, count and time that an operator can set."""

from dataclasses import dataclass, fields
from datetime import timedelta


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on one server. Times are in seconds; docs/limits.md explains each."""

    body_bytes: int = 16 * 1024 * 1024
    buffered_bytes: int = 256 * 1024 * 1024
    upload: float = 30
    calls: int = 2000
    page_size: int = 1000
    threads: int = 64
    keep_alive: float = 1
    shutdown: float = 25

    question_ttl: float = 900
    lease: float = 10
    wait: float = 30
    retention: float = 24 * 3600
    steps: int = 1000
    step_bytes: int = 16 * 1024 * 1024
    history: float = 7 * 24 * 3600

    handle_bytes: int = 256 * 1024
    handles: int = 10_000

    streams: int = 10_000
    stream_keep_alive: float = 15
    stream_buffer: int = 1024

    running_tasks: int = 64
    queued_tasks: int = 10_000
    task_attempts: int = 5
    task_ttl: float = 24 * 3600

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds = int if field.type is int else (int, float)
            if not isinstance(value, kinds) or not 0 < value < float("inf"):
                kind = "whole number" if field.type is int else "number of seconds"
                raise ValueError(f"Limits({field.name}={value!r}): give a {kind} above zero.")


def seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
