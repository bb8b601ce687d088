"""An order or a till: what its user sets out to do, and what they were told."""

from dataclasses import dataclass, field

NEW = "2026-07-28"
USERS = ("alice", "bob")  # each may approve the other's orders
UNAUTHORIZED = "carol"  # who may approve none

EXPRESS = "checkout_express"  # the tool that asks nothing and waits for nothing

EDITIONS = (RELEASED := "0.1.0", FIRST := "first", SECOND := "second")  # of the shop's code, in `shop/`

# An order's `delivery` says what it meets on its way.
PLAIN = "plain"
REFUSED = "refused by the carrier"
PACKED = "waits for a signal"
LEFT_BY_RELEASE = (
    FINISHED := "finished",
    ASKED := "at its question",
    CLOSED := "charged and not shipped",
    REPLY_LOST := "with its charge in doubt",
    HUNG := "as a task that was killed in its charge",
)
ACROSS_DEPLOY = (
    BACKORDER := "waits across a compatible change",
    GIFT := "waits across an incompatible change",
)
SIGNALLED = (PACKED, *ACROSS_DEPLOY)

HABITS = (
    PLAIN,
    TWICE := "twice at once",
    HANGS_UP := "hangs up and calls again",
    LEAVES := "hangs up and never returns",
    SPIED_ON := "spied on",
)
VERDICTS = (APPROVED := "approved", REJECTED := "rejected")

REFUSAL = "The carrier does not go there."
REJECTION = "The order was not approved."
NO_REPLY = "The provider's reply was lost."


@dataclass
class Order:
    number: int
    user: str
    revision: str = NEW
    gateway: bool = False
    tool: str = "checkout"
    habit: str = PLAIN
    delivery: str = PLAIN
    verdict: str | None = None  # what its approver will say, if it needs one
    wallet: bool = False  # it is paid with the user's own token
    basket: str = ""
    edits: dict = field(default_factory=dict)  # by item: "done", "refused" or "unknown"
    receipts: set = field(default_factory=set)
    refusals: set = field(default_factory=set)  # REFUSAL or REJECTION, if it was told so
    doubts: list = field(default_factory=list)  # each reply in which the shop said that an outcome is unknown
    failures: list = field(default_factory=list)  # the calls that the client's own retries did not save
    leaks: list = field(default_factory=list)
    stalled: bool = False  # `ops list` showed it so after the deploy
    stuck: bool = False
    items: list | None = None  # as read once the faults are over

    @property
    def arguments(self):
        arguments = {"basket": self.basket, "delivery": self.delivery}
        if self.tool == EXPRESS:
            arguments |= {"user": self.user, "items": [item for item, told in self.edits.items() if told == "done"]}
        if self.verdict:
            arguments["approval"] = True
        if self.wallet:
            arguments["wallet"] = True
        return arguments

    @property
    def doomed(self):
        return self.delivery == REFUSED or self.verdict == REJECTED


@dataclass
class Shift:
    """A cashier's time at one till. An item is told "done", "refused", "unknown", "lost" or "no such till"."""

    user: str
    serial: str  # which the till was given when it was opened
    told: dict = field(default_factory=dict)  # by item, in the order in which they were rung up
    rolls: dict = field(default_factory=dict)  # by item: all that the till said it held after that one
    lost_at: float | None = None  # when the cashier was first told so
    leaks: list = field(default_factory=list)


@dataclass
class Stop:
    """A time for which the run itself kept a process from working."""

    pid: int
    how: str  # "killed", "paused" or "shut down"
    began: float
    ended: float = float("inf")
