"""A handle and its type, as authors declare and receive them. `handles` does the loading and saving."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

from .._operations.errors import HandleGoneError
from .._protocol.messages import Json
from .._values.codec import Codec, codec_for

if TYPE_CHECKING:
    from .._operations.record import HandleChange
    from .handles import Handles

T = TypeVar("T")

_OTHER_ENDINGS = ("terminate", "kill", "quit", "shutdown", "stop", "disconnect", "dispose", "__aexit__", "__exit__")


@dataclass
class Kind:
    """A model declared with `@server.handle`."""

    model: type
    name: str
    ttl: float
    owner: str
    sealed: bool
    live: bool

    def check(self) -> None:
        """Refuse a model that cannot be stored, or a live one that would be left running."""
        if self.live and self.sealed:
            raise ValueError(
                f"{self.name} cannot be both live and sealed: a live object has no value to seal. Drop one."
            )
        if not self.live:
            _ = self.codec
        elif not any(hasattr(self.model, name) for name in ("aclose", "close", "__getattr__")):
            for ending in _OTHER_ENDINGS:
                if callable(getattr(self.model, ending, None)):
                    raise TypeError(
                        f"{self.name} has {ending}(), but neither aclose() nor close(), so a live one would never be "
                        "ended. Give it one of those, in a subclass or a wrapper if it is a library's."
                    )

    @cached_property
    def codec(self) -> Codec:
        return codec_for(self.model)

    @cached_property
    def prefix(self) -> str:
        return "".join(letter for letter in self.name.lower() if letter.isascii() and letter.isalnum())[:8] + "_"

    def unknown(self) -> HandleGoneError:
        message = f"No such {self.name}: the handle is unknown, has expired or is not yours. Create a new one."
        return HandleGoneError(message)

    def lost(self) -> HandleGoneError:
        cause = f"The {self.name} was lost, with all its state: the replica that held it has stopped."
        return HandleGoneError(cause, "Create a new one.")


class Handle(Generic[T]):
    """A short name for a stored value or a live object, which a call may name on any replica.

    `ctx.create` makes one. A parameter of the type `Handle[Model]` is a string on the wire, and is loaded before the
    handler runs.

    Attributes:
        id: The name to give to the client. `str(handle)` is the same.
    """

    __slots__ = ("_ahead", "_handles", "_key", "_latest", "_model", "_pinned", "_value", "id")

    _handles: "Handles"
    _key: str
    _value: T
    _latest: bytes  # as it was loaded

    def __init__(self, _model: type[T], _id: str) -> None:
        self.id = _id
        self._model = _model
        self._pinned = False  # its value is from before a wait
        self._ahead: dict[int, HandleChange] = {}  # edits of an earlier round, which `value` is not to show yet

    @property
    def value(self) -> T:
        """The value as this call last loaded or saved it. Only changes made in `edit()` are kept.

        For a live type it is the object itself, which no other call uses until this one ends or asks a question.
        """
        self._loaded()
        return self._value

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[T]:
        """Change the stored value: `async with handle.edit() as value`. Other edits, on any replica, wait their turn.

        The value is saved only if the block ends without an error. In a replay, the block runs on the value that it
        first saw, and its changes are dropped. Do not nest edits of one handle.

        Raises:
            ToolError: The handle has expired, the value has grown too large, or the edit did not get its turn in time.
            TypeError: The handle is sealed or live.
        """
        async with self._loaded().edit(self) as value:
            yield value

    async def close(self) -> None:
        """Delete the value, or close the live object, when this call succeeds. Until then a replay can still use it."""
        self._loaded().close(self)

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"Handle[{self._model.__name__}]"

    def _canonical(self) -> str:
        return self.id

    def _loaded(self) -> "Handles":
        if not hasattr(self, "_handles"):
            raise RuntimeError(f"This handle is only a name. Load it: await ctx.load({self._model.__name__}, id).")
        return self._handles

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, _: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        (model,) = get_args(source)

        def named(id: str, info: core_schema.ValidationInfo) -> Handle[Any]:
            handle = Handle[Any](model, id)
            if info.context is not None:
                info.context.append(handle)
            return handle

        text = core_schema.with_info_after_validator_function(named, core_schema.str_schema(min_length=1))
        return core_schema.json_or_python_schema(
            text,
            core_schema.union_schema([core_schema.is_instance_schema(cls), text]),
            serialization=core_schema.to_string_ser_schema(),
            metadata={"handle": model.__name__},
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: core_schema.CoreSchema, _: GetJsonSchemaHandler) -> Json:
        return {
            "type": "string",
            "minLength": 1,
            "description": f"A {schema['metadata']['handle']} handle, as an earlier call gave it.",
        }
