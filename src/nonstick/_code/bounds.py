"""The limits on a script, and the error for exceeding each."""

from dataclasses import dataclass, fields

from .._limits import camel_case


class ScriptError(Exception):
    """Why a script ended early, for the model to read. The script cannot catch it."""

    def __init__(self, message: str, meta: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.meta = meta


@dataclass(frozen=True, slots=True)
class Bounds:
    """The limits on one script, and on how many run at once. `CodeMode` has a parameter for each."""

    memory_bytes: int
    run_time: float
    wall_time: float
    calls: int
    output_bytes: int
    scripts: int
    configured: bool = False  # by a gateway's config, and not by those parameters

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is not bool and (type(value) not in (int, field.type) or not 0 < value < float("inf")):
                kind = "whole number" if field.type is int else "number of seconds"
                raise ValueError(f"Code mode's {field.name} is {value!r}: give a {kind} above zero.")

    def setting(self, field: str) -> str:
        """A limit's setting as its reader would write it."""
        return f"code.{camel_case(field)}" if self.configured else f"CodeMode({field}=)"

    def out_of_memory(self) -> ScriptError:
        return self._passed(f"memory limit of {self.memory_bytes} bytes", "memory_bytes", "Hold less at a time.")

    def out_of_run_time(self) -> ScriptError:
        return self._passed(f"run time limit of {self.run_time:g} s", "run_time", "Look for an endless loop.")

    def out_of_wall_time(self) -> ScriptError:
        return self._passed(f"wall time limit of {self.wall_time:g} s", "wall_time", "Do less in one script.")

    def out_of_calls(self) -> ScriptError:
        return self._passed(f"limit of {self.calls} calls and sleeps", "calls", "Do less in one script.")

    def out_of_output(self) -> ScriptError:
        advice = "Return and print less: filter, count or slice the data in the script."
        return self._passed(f"output limit of {self.output_bytes} bytes", "output_bytes", advice)

    def _passed(self, limit: str, field: str, advice: str) -> ScriptError:
        return ScriptError(f"The script passed its {limit}, set by {self.setting(field)}. {advice}")
