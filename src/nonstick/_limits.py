"""Every bound on size, count and time that an operator can set."""

from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on one server, for `Server(limits=)`. Times are in seconds, and every value must be above zero.

    Counts are for one process, unless they say otherwise. docs/limits.md says what happens past each bound. Past
    `calls`, `buffered_bytes`, `threads`, `streams` and `replica_objects`, a quarter more is kept for light callers.

    Attributes:
        body_bytes: The size of one request, or of one line on stdio.
        buffered_bytes: The size of all requests in progress and, separately, of all that waits on slow clients.
        upload: The time for a request's body to arrive.
        calls: Requests in progress.
        page_size: Items in one page of a list.
        threads: Plain `def` handlers that run at once.
        keep_alive: The silence during a call after which its reply becomes a stream, with keep-alives.
        idle_connection: How long `nonstick serve` keeps a connection on which no request comes: HTTP's keep-alive time.
            Make it longer than the balancer's, so that the balancer is the side that closes.
        shutdown: The time for calls to finish after a signal.
        question_ttl: The time to answer a question.
        lease: How long a dead replica holds a step, an edit or a task before another takes over.
        wait: How long to hold a call that waits, and to wait for a running duplicate, another edit, a script's or a
            live object's turn, or a client to read its stream.
        retention: How long the result of a `once` tool is kept. After that, a repeat runs again.
        steps: Steps in one call and, separately, waits.
        step_bytes: The size of one step's value as JSON.
        checks: How often a step's check may fail before the step is left to an operator.
        receipt_ttl: How long the receipt of a `transaction` step is kept in the author's database.
        signal_bytes: The size of one signal's value as JSON.
        signal_ttl: How long a signal is kept for a wait that comes after it.
        approvals: One caller's calls that wait under a gateway's `approve`, on all replicas.
        approval_ttl: The time to decide on such a call.
        shown_bytes: The size of a call under a gateway's `approve` or `confirm`, as a person is shown it.
        history: How long an operation's history is kept after it has ended.
        audit_ttl: How long the audit log keeps the record of a call.
        audit_buffer: Audit records that wait for the store. Any more are dropped, which is counted and logged.
        handle_bytes: The size of one handle's value as JSON.
        handles: One owner's stored handles of one type, on all replicas.
        live_objects: One owner's live objects of one type, on all replicas.
        replica_objects: The live objects that one process holds, of all types and owners.
        streams: Open subscription streams.
        stream_keep_alive: The silence on such a stream after which a keep-alive is sent.
        stream_buffer: Events that wait for one stream.
        running_tasks: Tasks, and calls without their client, that run at once. Light callers get a quarter more.
        queued_tasks: Tasks that run or wait for a worker, on all replicas. Light callers get a quarter more.
        task_attempts: How many times a task, or a call without its client, may lose its replica before it is stopped.
        task_ttl: How long a task is kept, from its creation or the end of its last wait.
        webhook_attempts: How many times a notice is posted to the webhook before it is dropped.
    """

    body_bytes: int = 16 * 1024 * 1024
    buffered_bytes: int = 256 * 1024 * 1024
    upload: float = 30
    calls: int = 2000
    page_size: int = 1000
    threads: int = 64
    keep_alive: float = 1
    idle_connection: float = 75
    shutdown: float = 25

    question_ttl: float = 900
    lease: float = 10
    wait: float = 30
    retention: float = 24 * 3600
    steps: int = 1000
    step_bytes: int = 16 * 1024 * 1024
    checks: int = 10
    receipt_ttl: float = 30 * 24 * 3600
    signal_bytes: int = 256 * 1024
    signal_ttl: float = 7 * 24 * 3600
    approvals: int = 20
    approval_ttl: float = 24 * 3600
    shown_bytes: int = 32 * 1024
    history: float = 7 * 24 * 3600
    audit_ttl: float = 90 * 24 * 3600
    audit_buffer: int = 100_000

    handle_bytes: int = 256 * 1024
    handles: int = 10_000
    live_objects: int = 20
    replica_objects: int = 200

    streams: int = 10_000
    stream_keep_alive: float = 15
    stream_buffer: int = 1024

    running_tasks: int = 64
    queued_tasks: int = 10_000
    task_attempts: int = 5
    task_ttl: float = 24 * 3600

    webhook_attempts: int = 30

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds = int if field.type is int else (int, float)
            if not isinstance(value, kinds) or not 0 < value < float("inf"):
                kind = "whole number" if field.type is int else "number of seconds"
                raise ValueError(f"Limits({field.name}={value!r}): give a {kind} above zero.")


class ConfiguredLimits(Limits):
    """Those of a gateway, which its config sets."""

    __slots__ = ()


def setting_name(limits: Limits, field: str) -> str:
    """A limit's setting as its reader would write it, for a refusal to name."""
    if isinstance(limits, ConfiguredLimits):
        return f"limits.{camel_case(field)}"
    return f"Limits({field}=)"


def camel_case(field: str) -> str:
    first, *rest = field.split("_")
    return first + "".join(map(str.title, rest))


class RateLimit(Struct, kw_only=True, forbid_unknown_fields=True):
    """A bound on tool calls in a window of time, for `Server(rate_limits=)`. It holds across replicas, by their store.

    Attributes:
        calls: How many calls a window takes. One more gets a 429, with the time at which to try again.
        seconds: The length of a window, which begins with its first call.
        tools: The tools that count: names, or patterns such as "files_*" and "tag:costly". With "*", as many
            completions are allowed too, in a count of their own.
        per: What has a count of its own: each "caller", each "tool", or each pair. With neither, there is one count.
    """

    calls: Annotated[int, Meta(gt=0)]
    seconds: Annotated[float, Meta(gt=0, le=1e9)] = 60
    tools: str | list[str] = "*"
    per: tuple[Literal["caller", "tool"], ...] = ("caller",)


def seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
