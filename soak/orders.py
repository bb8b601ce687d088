"""An order: what its customer sets out to do, and what they were told."""

from dataclasses import dataclass, field

NEW = "2026-07-28"

DELIVERIES = (
    PLAIN := "plain",
    REFUSED := "refused by the carrier",
    PACKED := "waits for a signal",
)
HABITS = (
    PLAIN,
    TWICE := "twice at once",
    HANGS_UP := "hangs up and calls again",
    LEAVES := "hangs up and never returns",
    SPIED_ON := "spied on",
)
REFUSAL = "The carrier does not go there."


@dataclass
class Order:
    number: int
    user: str
    revision: str
    gateway: bool
    tool: str
    habit: str
    delivery: str
    basket: str = ""
    edits: dict = field(default_factory=dict)  # by item: "done", "refused" or "unknown"
    receipts: set = field(default_factory=set)
    refused: bool = False  # it was told of the carrier's refusal
    doubts: list = field(default_factory=list)  # each reply in which the shop said that an outcome is unknown
    failures: list = field(default_factory=list)  # the calls that the client's own retries did not save
    leaks: list = field(default_factory=list)
    stuck: bool = False
    items: list | None = None  # as read once the faults are over
