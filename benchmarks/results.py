import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    seen: str
    target: str
    met: bool

    def __str__(self) -> str:
        return f"| {self.measure} | {self.seen} | {self.target} | {'met' if self.met else 'MISSED'} |"


def median(seconds: list[float]) -> float:
    return statistics.median(seconds)


def spread(seconds: list[float]) -> str:
    p99 = statistics.quantiles(seconds, n=100, method="inclusive")[98]
    return f"{median(seconds) * 1000:.0f} / {p99 * 1000:.0f} ms"
