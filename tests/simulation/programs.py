"""Generated handlers: Python source as a user would write it, and what its author meant by it.

The source calls a few functions of `surroundings`, which stand for the author's own services.
"""

import random
import re
import textwrap
from dataclasses import dataclass, field, replace
from functools import cached_property

PEOPLE = ("ann", "ben", "cat")
PATIENCE = 0.3  # of `asyncio.wait_for`
SCOPE = "approve"
UNDO_TRIES = 2
TIMEOUT = 0.5  # of a tool that has one
BRIEF = {"question_ttl": 1, "task_ttl": 2.5, "signal_ttl": 2}  # limits that a history outlasts
SERVICE = "bank"  # at which each user has an account
FORWARDED = "bank/buy"  # a gateway's name for its upstream's tool, and for the step that calls it
CHECKS = 3  # how often a check may fail
DESK_TTLS = (2, 6, 3600, 3600)  # of a live object

_NAMES = ("reserve", "charge", "ship", "invoice", "notify", "debit", "credit", "book", "print", "sign", "file", "label")


@dataclass(frozen=True)
class Step:
    effect: str  # what the provider is asked to do; a deploy that renames the step does not change it
    name: str
    amount: str | None = None  # the variable that it is given
    keyed: bool = False
    way: str | None = None  # out of doubt: "retry", "tries", "check" or "transaction"
    tries: int | None = None
    undo: str | None = None  # "plain", or its own way out of doubt

    @property
    def is_declared(self):
        return bool(self.tries or self.undo)

    @property
    def function(self):
        return f"do_{self.effect}" if self.is_declared else "provide"

    @property
    def definition(self):
        lines = []
        if self.undo:
            lines = _define(f"undo_{self.effect}", "take_back", self.undo, UNDO_TRIES, [])
        undo = [f"undo=undo_{self.effect}"] * bool(self.undo)
        return "\n".join(lines + _define(self.function, "provide", self.way, self.tries, undo)) + "\n"

    @property
    def target(self):
        return f'receipts["{self.effect}"]'

    @property
    def options(self):
        options = [f"amount={self.amount}"] * bool(self.amount)
        options += [f'key=ctx.key("{self.name}")'] * self.keyed
        options += ["retry=True"] * (self.way == "retry")
        return "".join(f", {option}" for option in options)

    @property
    def call(self):
        return f'ctx.step("{self.name}", {self.function}, "{self.effect}"{self.options})'

    def __str__(self):
        return f"{self.target} = await {self.call}"


def _define(name, service, way, tries, options):
    if way in ("tries", "check", "transaction"):
        first = {"tries": [], "check": [f"check=check_{service}"], "transaction": ["transaction=Session"]}[way]
        options = [*first, f"tries={tries}", *options]
    session, passed = ("session, ", "session=session, ") if way == "transaction" else ("", "")
    return [
        *[f"@step({', '.join(options)})"] * bool(options),
        f"async def {name}({session}*args, **kwargs) -> str:",
        f"    return await {service}(*args, {passed}**kwargs)",
    ]


@dataclass(frozen=True)
class Block:
    """A few statements. In `source`, {0} and {1} are its steps."""

    kind: str
    source: str
    steps: tuple = ()
    question: str | None = None  # what follows it needs a yes to this
    approval: str | None = None  # or somebody else's approval of this
    race: int | None = None


@dataclass(frozen=True)
class Meaning:
    """What the author meant by one effect."""

    step: str | None  # None in a body without steps
    keyed: bool
    way: str | None
    tries: int | None
    undo: str | None
    questions: tuple  # as format strings
    approvals: tuple
    beside: str | None  # effects that share this may happen in either order
    choice: int | None  # of the effects that share this number, at most one is to happen
    refusal: bool  # it only logs a No


@dataclass(frozen=True, eq=False)
class Program:
    blocks: tuple
    once: str | None  # "order", "basket", "key", "arguments" or None
    shared: bool
    task: bool
    own_errors: bool = False  # the provider declines with an exception of its own
    host: str = "server"  # or "included" in another, or a "middleware operation", or behind a "gateway"
    middleware: bool = False  # one stands before it
    timeout: bool = False
    links: bool = False  # it has `confirm_by_link`
    audit: bool = False
    brief: bool = False  # questions, tasks and signals soon expire
    night: bool = False  # its histories go on until results expire
    few_workers: bool = False
    unseen_probes: bool = False  # the engine inspects the handler as it would be without them
    refreshing: bool = False  # its users' tokens come from an issuer, and expire
    live: int = 0  # if it takes a live object, the seconds for which that lasts
    deploy: str | None = None  # how it differs from the version before
    successor: "Program | None" = field(default=None, repr=False)

    @cached_property
    def kinds(self):
        return sorted({block.kind for block in self.blocks})

    @cached_property
    def has_basket(self):
        return self.once == "basket" or self.edits > 0

    @cached_property
    def waits(self):
        return any(kind in _WAITS or kind == "gateway approve" for kind in self.kinds)

    @cached_property
    def signals(self):
        """The number of each race, and None if it has a plain wait for a signal."""
        races = [block.race for block in self.blocks if block.race]
        return races + [None] * any(kind.startswith("signal") for kind in self.kinds)

    @cached_property
    def length(self):
        """About how many commits and replays a call takes, in units of a step."""
        stops = sum(bool(block.question) or block.kind in (*_WAITS, "detach") for block in self.blocks)
        stops += sum(kind in ("gateway confirm", "gateway approve") for kind in self.kinds)
        return 1 + len(self.meanings) + self.edits + 3 * stops + 3 * self.task

    @cached_property
    def features(self):
        return [self.host, *(name for name in (*_FEATURES, *_EXTRAS) if getattr(self, name))]

    @property
    def prefix(self):
        return "till_" if self.host == "included" else ""

    @cached_property
    def edits(self):
        return sum(block.kind in ("edit", "hold") for block in self.blocks)

    @cached_property
    def options(self):
        options = {}
        if self.once:
            options["once"] = self.once if self.once in ("order", "basket") else True
        if self.shared and self.once != "basket":
            options["owner"] = "server"
        if self.task:
            options["task"] = True
        if self.timeout:
            options["timeout"] = TIMEOUT
        return options

    @cached_property
    def source(self):
        if self.host == "gateway":
            return f"# once={self.once!r}, {', '.join(self.kinds)}, keyed={self.meanings['send'].keyed}\n"
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        basket = "basket: Handle[Basket], " * self.has_basket + "desk: Handle[Desk], " * bool(self.live)
        lines = ['price = outside("price")', *(block.source.format(*block.steps) for block in self.blocks)]
        lines[:0] = ["receipts.desk = desk.value"] * bool(self.live)
        body = "\n".join([*lines, 'return receipts.report("Done")'])
        if "body" in self.kinds:  # leaving a `with` is a call, which would count as work after a No
            body = f"receipts = watch(ctx, order, cents)\n{body}"
        else:
            body = f"with watch(ctx, order, cents) as receipts:\n{textwrap.indent(body, '    ')}"
        if self.own_errors:
            body = body.replace("except ToolError:\n        pass", "except DeclinedError:\n        pass")
        definitions = [step.definition for block in self.blocks for step in block.steps if step.is_declared]
        if self.host == "middleware operation":
            return "".join(definitions) + _MIDDLEWARE.format(textwrap.indent(body, " " * 8))
        head = f"@server.tool({options})\nasync def buy(order: str, cents: int, {basket}ctx: Context) -> str:\n"
        return "".join(definitions) + head + textwrap.indent(body, "    ") + "\n"

    @property
    def source_without_probes(self):
        """The calls that only record what it does are left out, and outside state is read from a variable."""
        source = self.source.replace("with watch(ctx, order, cents) as receipts:", "if True:")
        source = re.sub(r"receipts(\[.*?\]|\.price|\.desk|\.report\(.*?\))", "value", source)
        return re.sub(r"outside\((.*?)\)", r"outside[\1]", source)

    @cached_property
    def meanings(self):
        found, questions, approvals = {}, (), ()
        for number, block in enumerate(self.blocks):
            choice = number if block.kind in ("fallback", "branch", "wait_for", "race") else None
            for step in block.steps:
                declared = (step.name, step.keyed, step.way, step.tries, step.undo)
                beside = block.steps[0].effect if block.kind == "gather" else None
                meaning = Meaning(*declared, questions, approvals, beside, choice, refusal=block.question is not None)
                if block.kind == "body":
                    found[step.effect] = replace(meaning, step=None)
                elif block.kind in ("named loop", "one key"):
                    found |= {f"{step.effect} {who}": replace(meaning, step=f"{step.name} {who}") for who in PEOPLE}
                elif block.kind in ("loop", "closure loop", "row loop"):
                    found |= {f"{step.effect} {who}": meaning for who in PEOPLE}
                else:
                    found[step.effect] = meaning
            if block.question:
                questions += (block.question,)
            if block.approval:
                approvals += (block.approval,)
        return found

    @cached_property
    def facts(self):
        """What the judge is told."""
        mistaken = "row loop" in self.kinds or "one key" in self.kinds
        ways = {meaning.step: meaning.way for meaning in self.meanings.values()}
        ways |= {f"undo {meaning.step}": meaning.undo for meaning in self.meanings.values()}
        checked = [name for name, way in ways.items() if way in ("check", "transaction")]
        asks_consent = "gateway confirm" in self.kinds or "gateway approve" in self.kinds
        return {
            "once": self.once,
            "edits": self.edits,
            "mistaken": mistaken,
            "shared": self.shared,
            "desk ttl": self.live,
            "timeout": self.timeout and TIMEOUT,
            "checks": CHECKS,
            "checked": checked,
            "features": self.features,
            "waits": self.waits,
            "asks": "gateway confirm" in self.kinds or any(block.question for block in self.blocks),
            "keeps calls": self.host in ("server", "included") or asks_consent,
            "limits": BRIEF if self.brief else {},
        }

    def operation(self, caller, order, cents):
        """A name for the operation that a call belongs to, by the table in docs/guarantees.md."""
        name = order if self.shared else f"{order} of {caller}"
        return f"{name} for {cents}" if self.once == "arguments" else name


_MIDDLEWARE = """\
@server.middleware
async def front(request, call_next):
    if request.method != "tools/call":
        return await call_next(request)
    order, cents = request.params["arguments"].values()

    async def buy(ctx: Context) -> str:
{}

    text = await run_operation(request, "buy", buy, once=order)
    return {{"resultType": "complete", "content": [{{"type": "text", "text": text}}]}}
"""
# The share of programs that have each, among those that can.
_FEATURES = {
    "middleware": 0.2,
    "timeout": 0.15,
    "links": 0.35,
    "audit": 0.15,
    "brief": 0.2,
    "night": 0.15,
    "few_workers": 0.2,
    "unseen_probes": 0.85,
}
_EXTRAS = ("refreshing", "live")
_EACH = 'receipts[f"{0.effect} {{who}}"] = await ctx.step('
_SOURCES = {
    "step": "{0}",
    "gather": "{0.target}, {1.target} = await asyncio.gather(\n    {0.call},\n    {1.call},\n)",
    "fallback": "try:\n    {0}\nexcept ToolError:\n    {1}",
    "optional": "try:\n    {0}\nexcept ToolError:\n    pass",
    "branch": 'if outside("express"):\n    {0}\nelse:\n    {1}',
    "wait_for": (
        f"try:\n    {{0.target}} = await asyncio.wait_for({{0.call}}, {PATIENCE})\n"
        "except TimeoutError:\n    receipts.timed_out()\n    {1}"
    ),
    "loop": (
        'for turn, who in enumerate(outside("people"), 1):\n'
        f'    {_EACH}"{{0.name}}", {{0.function}}, f"{{0.effect}} {{{{who}}}}", turn{{0.options}})'
    ),
    "closure loop": (
        'for turn, who in enumerate(outside("people"), 1):\n'
        f'    {_EACH}"{{0.name}}", lambda: provide(f"{{0.effect}} {{{{who}}}}", turn))'
    ),
    "row loop": (
        'for turn, row in enumerate(rows_without("{0.effect}"), 1):\n'
        '    receipts[row.effect] = await ctx.step("{0.name}", provide_row, row, turn)'
    ),
    "named loop": (
        'for who in outside("people"):\n'
        f'    {_EACH}f"{{0.name}} {{{{who}}}}", {{0.function}}, f"{{0.effect}} {{{{who}}}}")'
    ),
    "one key": (
        'for who in outside("people"):\n'
        f'    {_EACH}f"{{0.name}} {{{{who}}}}", provide, f"{{0.effect}} {{{{who}}}}", key=ctx.key("{{0.name}}"))'
    ),
    "check": 'if not outside("funds"):\n    raise ToolError("Nothing was moved.")',
    "early return": 'if not outside("funds"):\n    return receipts.report("Nothing to do")',
    "bug": 'if outside("broken"):\n    raise KeyError("bug")',
    "detach": "await ctx.detach()",
    "token": "{0}\nawait receipts.token()",  # before its first step, a handler that has called anything is in doubt
    "read": 'await ctx.step("read", read_price)',
}
_RETURNS = {"full": 'return receipts.report("Not ordered")', "brief": 'return receipts.report("Declined")'}
_WEIGHTS = {
    "step": 30,
    "question": 24,
    "gather": 7,
    "fallback": 6,
    "edit": 5,
    "bug": 5,
    "branch": 5,
    "wait_for": 3,
    "check": 3,
    "read": 3,
    "token": 4,
    "hold": 2,
    "optional": 2,
    "detach": 2,
    "early return": 2,
    "loop": 2,
    "named loop": 2,
    "closure loop": 1,
    "row loop": 1,
    "one key": 0.5,
}
_WAITS = {"signal": 10, "signals in turn": 5, "approval": 14, "sleep": 5, "signal beside a step": 3, "race": 8}

_NOT_IN_MIDDLEWARE = ("question", "edit", "hold", "detach", "token")

KINDS = (*_WEIGHTS, *_WAITS, "body", "gateway once", "gateway confirm", "gateway approve")
FEATURES = ("server", "included", "middleware operation", "gateway", *_FEATURES, *_EXTRAS)


_WAYS = [
    [None, None, "retry"],
    [None, "retry", "tries", "check", "transaction"],
    [None, "retry", "tries", "check", "transaction"],
    ["check", "check", "transaction"],
]
_UNDOS = [
    [None],
    [None, "plain", "tries", "check", "transaction"],
    ["plain", "tries", "check", "transaction"],
    ["check", "transaction"],
]


class _Author:
    def __init__(self, seed):
        self.random = random.Random(f"program {seed}")
        self.names = list(_NAMES)
        self.random.shuffle(self.names)
        self.count = 0
        self.has_asked = False
        # The ways out of doubt and the undos that this author likes. Some have no `@step`, and some check everything.
        self.ways = self.random.choice(_WAYS)
        self.undos = self.random.choice(_UNDOS) if self.ways != _WAYS[0] else [None]

    def step(self):
        name = self.names.pop()
        way = self.random.choice(self.ways)
        keyed = way in ("retry", "tries", "check") or (way is None and self.random.random() < 0.3)
        tries = self.random.choice([1, 2, 3]) if way in ("tries", "check", "transaction") else None
        amount = self.random.choice([None, None, None, "cents", "cents", "price"])
        return Step(name, name, amount, keyed, way, tries, self.random.choice(self.undos))

    def block(self, kind):
        self.count += 1
        if kind == "question":
            # After a yes, a step and a result count as work, as in "Pay? Yes. Gift wrap? No."
            last = "log and raise" if self.has_asked else "log and return"
            return self.question(self.random.choice(["raise", "raise", "return", "brief", "log and raise", last]))
        if kind in _WAITS:
            return self.wait(kind)
        if kind == "edit":
            return Block(kind, self.edit("append"))
        if kind == "hold":
            asking = self.question("raise", first=self.edit("remove"))
            return replace(asking, kind=kind, source=self.edit("append") + "\n" + asking.source)
        source = _SOURCES[kind]
        if kind == "read" and self.count == 1:  # before any question shows the price
            source = f"price = receipts.price = {source}"
        steps = tuple(self.step() for mark in ("{0", "{1") if mark in source)
        if kind in ("closure loop", "row loop", "named loop", "one key"):
            undo = steps[0].undo if kind == "named loop" else None
            steps = (replace(steps[0], keyed=False, way=None, tries=None, undo=undo),)
        return Block(kind, source, steps)

    def wait(self, kind):
        number, timeout = self.count, self.random.choice([None, None, 0.6, 2])
        if kind == "sleep":
            return Block(kind, f"await receipts.sleep({number}, {self.random.choice([0.1, 0.8, 2])})")
        if kind == "signal beside a step":
            source = f"_, {{0.target}} = await asyncio.gather(receipts.wait_for({number}, None), {{0.call}})"
            return Block(kind, source, (self.step(),))
        if kind == "race":
            source = f"if await receipts.race({number}, {timeout or 0.3}):\n    {{0}}\nelse:\n    {{1}}"
            return Block(kind, source, (self.step(), self.step()), race=number)
        if kind == "signals in turn":
            return Block(kind, f"for turn in (1, 2):\n    await receipts.wait_for(({number}, turn), {timeout})")
        if kind == "signal":
            otherwise = self.random.choice(['raise ToolError("No word came.")', "pass"])
            return Block(kind, f"if await receipts.wait_for({number}, {timeout}) is None:\n    {otherwise}")
        self.has_asked = True
        text = f"Approval {number}: " + self.random.choice(["go on?", "go on?", "pay {cents}?"])
        literal = text.replace("{", "{{").replace("}", "}}")
        otherwise = self.random.choice(['raise ToolError("Not approved.")', *_RETURNS.values()])
        source = f'if not await ctx.approve(f"{literal}", scope="{SCOPE}", timeout={timeout}):\n    {otherwise}'
        return Block(kind, source, approval=text)

    def edit(self, method):
        return f"async with basket.edit() as value:\n    value.seats.{method}(receipts.seat({self.count}))"

    def question(self, after_no, first=None):
        self.has_asked = True
        text = f"Question {self.count}: " + self.random.choice(["go on?", "go on?", "pay {cents}?", "pay {price}?"])
        lines, steps = [first] if first else [], ()
        if after_no.startswith("log"):
            lines, steps = ["{0}"], (Step(f"log {self.count}", f"log {self.count}"),)
        if after_no.endswith("raise"):
            lines.append('raise ToolError("Not confirmed.")')
        elif after_no == "only return":  # without steps, any call but to a logger would count as work
            lines += ['receipts.log.info("Not ordered")', "return receipts.refusal"]
        else:
            lines.append(_RETURNS["brief" if after_no == "brief" else "full"])
        literal = text.replace("{", "{{").replace("}", "}}")
        source = f'if not await ctx.confirm(f"{literal}"):\n' + textwrap.indent("\n".join(lines), "    ")
        return Block("question", source, steps, text)

    def with_steps(self, may_wait, without=()):
        weights = _WEIGHTS | (_WAITS if may_wait and self.random.random() < 0.6 else {})
        weights = {kind: weight for kind, weight in weights.items() if kind not in without}
        kinds = self.random.choices(list(weights), list(weights.values()), k=self.random.randint(1, 4))
        if self.undos != [None] and self.random.random() < 0.6:
            kinds.insert(0, "step")
        # Once a step no longer fails, the edits that follow it are new ones. An undo gives a first choice that chance.
        if "optional" in kinds or ("fallback" in kinds and self.undos != [None]):
            kinds = [kind for kind in kinds if kind not in ("edit", "hold")]
        blocks = [self.block(kind) for kind in kinds]
        if self.random.random() < 0.7 or not any(block.steps and not block.question for block in blocks):
            blocks.append(self.block("step"))
        return blocks

    def without_steps(self):
        """One effect, after any question: the body is one step only from there on."""
        blocks = [self.question(self.random.choice(["raise", "only return"]))] * (self.random.random() < 0.5)
        blocks.append(Block("body", '{0.target} = await provide("{0.effect}", amount=cents)', (Step("send", "send"),)))
        return blocks + [self.block("bug")] * (self.random.random() < 0.3)

    def policies(self):
        """A gateway's, for an upstream that may honour keys."""
        keyed = self.random.random() < 0.4
        step = Step("send", FORWARDED, "cents", keyed, "retry" if keyed else None)
        consent = self.random.choice([[], ["confirm"], ["approve"], ["confirm", "approve"]])
        return (*(Block(f"gateway {name}", "") for name in consent), Block("gateway once", "", (step,)))

    def program(self):
        chance = self.random
        host = chance.choices(["server", "included", "middleware operation", "gateway"], [68, 15, 5, 12])[0]
        if host == "gateway":
            blocks = self.policies()
            task = any(block.kind == "gateway approve" for block in blocks) and chance.random() < 0.5
            return Program(blocks, chance.choice(["order", "key", "arguments"]), False, task, host=host)
        if host == "middleware operation":
            return Program(tuple(self.with_steps(False, _NOT_IN_MIDDLEWARE)), "order", False, False, host=host)
        once = chance.choice(["order", "order", "order", "basket", "key", "arguments", None])
        shared = once == "basket" or (once == "order" and chance.random() < 0.4)
        if chance.random() < 0.22:
            steps = tuple(self.block("step") for _ in range(chance.choice([1, 1, 1, 2])))
            return Program(steps, once, shared, False, chance.random() < 0.25, host)
        task = chance.random() < 0.3
        if once and chance.random() < 0.12:
            return Program(tuple(self.without_steps()), once, shared, task, host=host)
        return Program(tuple(self.with_steps(once or task)), once, shared, task, chance.random() < 0.25, host)

    def with_features(self, program):
        is_tool = program.host in ("server", "included")
        possible = {
            "middleware": is_tool,
            "timeout": is_tool,
            "links": is_tool and program.once and any(block.question for block in program.blocks),
            "audit": is_tool,
            "unseen_probes": is_tool,
            "night": program.once and not program.has_basket,
        }
        chosen = [
            name for name, share in _FEATURES.items() if possible.get(name, True) and self.random.random() < share
        ]
        return replace(program, **dict.fromkeys(chosen, True))

    def with_extras(self, program, chance):
        """An issuer for its tokens, and a live object."""
        if program.host not in ("server", "included") or "body" in program.kinds:
            return program
        if chance.random() < (0.7 if "token" in program.kinds else 0.04):
            added = [self.block("token")] if "token" not in program.kinds else []
            program = replace(program, blocks=(*program.blocks, *added), refreshing=True)
        if program.once in ("order", "key") and not program.has_basket and chance.random() < 0.16:
            program = replace(program, live=chance.choice(DESK_TTLS), night=False)
        return program

    def changed(self, blocks):
        """What a deploy does to the steps."""
        blocks = list(blocks)
        change = self.random.choice(["renamed", "renamed", "inserted", "removed"])
        place = self.random.choice([place for place, block in enumerate(blocks) if block.steps and not block.question])
        block = blocks[place]
        if change == "removed" and block.kind == "step" and sum(bool(each.steps) for each in blocks) > 1:
            del blocks[place]
        elif change == "renamed":
            first = replace(block.steps[0], name=f"new {block.steps[0].name}")
            blocks[place] = replace(block, steps=(first, *block.steps[1:]))
        else:
            change = "inserted"
            blocks.insert(place, self.block("step"))
        return tuple(blocks), change


def generate(seed):
    author = _Author(seed)
    program = author.with_features(author.program())
    program = author.with_extras(program, random.Random(f"extras {seed}"))
    can_change = program.host in ("server", "included") and "body" not in program.kinds
    if can_change and author.random.random() < 0.25:
        blocks, change = author.changed(program.blocks)
        return replace(program, successor=replace(program, blocks=blocks, deploy=change))
    return program
