"""Generated scripts for code mode, the tools that they call, and what their authors meant by both."""

import random
import textwrap
from dataclasses import dataclass
from functools import cached_property

from . import programs
from .programs import PEOPLE, SCOPE, Block, Meaning, Program, Step

WALL_TIME = 1  # of a script that is hurried

_SHARE = 0.05  # of all histories
_NAMES = ("reserve", "charge", "ship", "invoice", "notify", "debit", "credit", "book")
_ONCE = {"key": "once=True", "arguments": 'once=("order", "who")'}
# How a tool is safe to repeat, if at all, and what it does. A tool without steps has an "effect".
_TOOLS = {
    (None, "effect"): 4,
    (None, "question", "effect"): 2,
    (None, "step"): 1,
    (None, "question", "step"): 1,
    ("idempotent", "effect"): 3,
    ("once", "effect"): 1,
    ("once", "step"): 5,
    ("once", "step", "step"): 4,
    ("once", "question", "step"): 3,
    ("once", "step", "question", "step"): 2,
    ("once", "approval", "step"): 2,
    ("once", "sleep", "step"): 2,
    ("task", "step"): 1,
    ("task", "question", "step"): 1,
}
_CALL = "receipts.update(await {0}(order=order, who={who}))"
_CAUGHT = "except RuntimeError as error:\n    errors.append([{0!r}, {who}, str(error)])"
_TRY = f"try:\n    {_CALL}\n{_CAUGHT}"
_RETRY = "for turn in range(3):\n" + textwrap.indent(f"try:\n    {_CALL}\n    break\n{_CAUGHT}", "    ")
_SOURCES = {
    "call": _CALL,
    "optional": _TRY,
    "retry": _RETRY,
    # A tool that keeps no record is called anew by each turn, so its script has to know that nothing happened.
    "retry if declined": _RETRY + '\n        if "Declined." not in str(error):\n            break',
    "loop": f"for who in await people(order=order):\n    {_CALL}",
    "optional loop": "for who in await people(order=order):\n" + textwrap.indent(_TRY, "    "),
    "gather": (
        "for each in await asyncio.gather({0}(order=order, who={who}), {1}(order=order, who={who})):\n"
        "    receipts.update(each)"
    ),
    "sleep": "await asyncio.sleep(0.2)",
    "bug": 'raise ValueError("bug")',
}
_WEIGHTS = {"call": 8, "optional": 3, "retry": 6, "loop": 1.5, "optional loop": 1, "gather": 4, "sleep": 1}
_READER = """\
@server.tool(read_only=True)
async def people(order: str) -> list[str]:
    return list(outside_of(order)["people"][:2])
"""

KINDS = tuple(f"script {kind}" for kind in _SOURCES)
FEATURES = ("script", "hurried")


@dataclass(frozen=True)
class Tool:
    name: str
    safety: str | None  # "idempotent", or a key of `_ONCE`
    task: bool
    parts: tuple  # each is a `Step`, "effect", "question", "approval" or "sleep"

    @property
    def steps(self):
        return [part for part in self.parts if isinstance(part, Step)]

    @property
    def source(self):
        options = [_ONCE.get(self.safety, "idempotent=True")] * bool(self.safety) + ["task=True"] * self.task
        body = "\n".join([*map(self._line, self.parts), "return receipts.receipts"])
        if "effect" in self.parts:  # leaving a `with` is a call, which would count as work after a No
            body = f"receipts = watch(ctx, order, CENTS)\n{body}"
        else:
            body = f"with watch(ctx, order, CENTS) as receipts:\n{textwrap.indent(body, '    ')}"
        return (
            "".join(step.definition for step in self.steps if step.is_declared)
            + f"@server.tool({', '.join(options)})\n"
            + f"async def {self.name}(order: str, who: str, ctx: Context) -> dict[str, str]:\n"
            + textwrap.indent(body, "    ")
        )

    def _line(self, part):
        if part == "question":
            return f'if not await ctx.confirm(f"{self.name} {{who}}?"):\n    raise ToolError("Not confirmed.")'
        if part == "approval":
            asked = f'ctx.approve(f"{self.name} {{who}}?", scope="{SCOPE}")'
            return f'if not await {asked}:\n    raise ToolError("Not approved.")'
        if part == "sleep":
            return "await ctx.sleep(0.8)"
        if part == "effect":
            effect = f'f"{self.name} {{who}}"'
            key = ', key=f"{receipts.operation}, ' + self.name + ' {who}"'
            return f"receipts[{effect}] = await provide({effect}{key * (self.safety == 'idempotent')})"
        effect = f'f"{part.effect} {{who}}"'
        return f'receipts[{effect}] = await ctx.step("{part.name}", {part.function}, {effect}{part.options})'

    def meanings(self, who):
        questions, approvals = (), ()
        for part in self.parts:
            if part == "question":
                questions = (f"{self.name} {who}?",)
            elif part == "approval":
                approvals = (f"{self.name} {who}?",)
            elif part != "sleep":
                keyed = self.safety == "idempotent"
                step = Step(self.name, None, None, keyed, "retry" if keyed else None) if part == "effect" else part
                declared = (step.name, step.keyed, step.way, step.tries, None)
                yield f"{step.effect} {who}", Meaning(*declared, questions, approvals, None, None, refusal=False)


@dataclass(frozen=True, eq=False)
class ScriptProgram(Program):
    """Its blocks are those of the script, and `once` says whether that is sent with a key."""

    tools: tuple = ()
    hurried: bool = False  # a slow call outlasts the script's wall time

    def script(self, order):
        lines = ["import asyncio", f'order = "{order}"', "receipts, errors = {}, []"]
        result = '{"says": "Done", "cents": 10, "receipts": receipts, "errors": errors}'
        return "\n".join([*lines, *(block.source for block in self.blocks), result])

    def has(self, part):
        return any(part in tool.parts for tool in self.tools)

    @cached_property
    def source(self):
        script = textwrap.indent(self.script("order 1"), "# ")
        return "\n".join([_READER, *(tool.source for tool in self.tools), f"# once={self.once!r}", script, ""])

    @cached_property
    def waits(self):
        return self.has("approval")

    @cached_property
    def length(self):
        calls = sum(len(tool.parts) + 2 for tool in self.tools)
        return 2 + calls

    @cached_property
    def features(self):
        return ["script", *(name for name in ("hurried", "links", "few_workers") if getattr(self, name))]

    @cached_property
    def meanings(self):
        return {effect: meaning for tool in self.tools for who in PEOPLE for effect, meaning in tool.meanings(who)}

    @cached_property
    def facts(self):
        effects = {tool.name: [step.effect for step in tool.steps] or [tool.name] for tool in self.tools}
        by_key = [tool.name for tool in self.tools if tool.safety in (None, "key")]
        return Program.facts.func(self) | {"tools": effects, "new with each call": by_key}


class _Author:
    def __init__(self, seed):
        self.random = random.Random(f"script {seed}")
        self.tools = []

    def tool(self):
        name = _NAMES[len(self.tools)]
        safety, *parts = self.random.choices(list(_TOOLS), list(_TOOLS.values()))[0]
        parts = [self.step(f"{name}_{n}") if part == "step" else part for n, part in enumerate(parts, 1)]
        task = safety == "task"
        if safety in ("once", "task"):
            safety = self.random.choice(list(_ONCE))
        self.tools.append(Tool(name, safety, task, tuple(parts)))
        return self.tools[-1]

    def step(self, name):
        way = self.random.choice([None, None, "retry", "tries", "check", "transaction"])
        tries = 2 if way in ("tries", "check", "transaction") else None
        return Step(name, name, None, way in ("retry", "tries", "check"), way, tries)

    def block(self, kind):
        tools = [self.tool() for mark in ("{0", "{1") if mark in _SOURCES[kind]]
        if kind == "retry" and tools[0].safety is None and not tools[0].steps:
            kind = "retry if declined"
        who = "who" if "loop" in kind else '"ann"'
        return Block(f"script {kind}", _SOURCES[kind].format(*(tool.name for tool in tools), who=who))

    def program(self):
        chance = self.random
        kinds = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=chance.choice([1, 1, 2, 2, 3]))
        kinds += ["call"] * (set(kinds) == {"sleep"}) + ["bug"] * (chance.random() < 0.12)
        blocks = tuple(map(self.block, kinds))
        asks = any("question" in tool.parts for tool in self.tools)
        return ScriptProgram(
            blocks,
            once=chance.choice(["key", "arguments"]),
            shared=False,
            task=False,
            host="script",
            links=asks and chance.random() < 0.25,
            few_workers=chance.random() < 0.1,
            tools=tuple(self.tools),
            hurried=chance.random() < 0.15,
        )


def has_script(seed):
    return random.Random(f"kind {seed}").random() < _SHARE


def generate(seed):
    """A script with its tools, or else a handler."""
    return _Author(seed).program() if has_script(seed) else programs.generate(seed)
