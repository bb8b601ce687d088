"""Test a server: with a store and a clock of its own, inside its app, and through every crash, duplicate and replay.

The fixtures `nonstick_store` and `nonstick_clock` come with the package. A conftest.py may import this module and also
name it in `pytest_plugins`, so it is marked PYTEST_DONT_REWRITE.
"""

from ._testing.clock import Clock
from ._testing.explorer import check_effects
from ._testing.in_process import InProcess
from ._testing.verdict import EffectError

__all__ = ["Clock", "EffectError", "InProcess", "check_effects"]

pytest_plugins = ["nonstick._testing.plugin"]
