"""Tuning the garbage collector, for a process that Nonstick has to itself."""

import gc

_YOUNG_OBJECTS = 50_000  # above what a few hundred `once` calls hold while they are in progress


def collect_less_often() -> None:
    """By default, every few imports and every few requests start a collection, which finds nothing to free."""
    if 0 < gc.get_threshold()[0] < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS)
