"""Counts of what has gone wrong with operations, as this process has noticed it."""

import sys
from collections import Counter
from functools import cache
from typing import Any

ABOUT = "Operations that became stalled or in doubt, or lost a lease."


class Incidents:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()  # by incident and tool

    def count(self, incident: str, tool: str) -> None:
        self.counts[incident, tool] += 1
        if "opentelemetry.metrics" in sys.modules:  # otherwise nothing can be exporting metrics
            _counter().add(1, {"nonstick.incident": incident, "gen_ai.tool.name": tool})


@cache
def _counter() -> Any:
    from opentelemetry import metrics

    return metrics.get_meter("nonstick").create_counter("nonstick.operation.incidents", description=ABOUT)
