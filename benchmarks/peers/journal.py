"""What the tasks wrote. No figure comes from a system's own records."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise


@dataclass
class Execution:
    key: str
    start: float
    end: float = math.inf

    @property
    def ended(self) -> bool:
        return self.end < math.inf


def parse(text: str) -> list[Execution]:
    """In the order of their starts. A last line that is still being written is left out."""
    found: dict[str, Execution] = {}
    for line in text.split("\n")[:-1]:
        event, execution, key, at = line.split(",")
        if event == "start":
            found[execution] = Execution(key, float(at))
        else:
            found[execution].end = float(at)
    return sorted(found.values(), key=lambda each: each.start)


def by_key(executions: Iterable[Execution]) -> dict[str, list[Execution]]:
    """An empty key means that the task took no lock."""
    groups = defaultdict(list)
    for each in executions:
        if each.key:
            groups[each.key].append(each)
    return dict(groups)


def handovers(executions: list[Execution]) -> list[float]:
    return [later.start - earlier.end for earlier, later in pairwise(executions)]


def overlapped_keys(executions: list[Execution]) -> list[str]:
    """The keys under which a task started before an earlier one had ended."""
    return [key for key, group in by_key(executions).items() if any(gap < 0 for gap in handovers(group))]


def rate(executions: list[Execution]) -> float:
    """Tasks a second. Those that had started before the first one ended waited for the signal, and do not count."""
    first, last = min(each.end for each in executions), max(each.end for each in executions)
    return sum(each.start > first for each in executions) / (last - first)
