"""Kubernetes' amounts of CPU, memory and storage, such as 500m or 1Gi."""

import re

_QUANTITY = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|([eE][+-]?\d+))?", re.ASCII)
_FACTORS = {unit: 1000.0**power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_FACTORS |= {f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)}


def quantity(value: object) -> float | None:
    """None if the value is not a quantity."""
    if not (match := _QUANTITY.fullmatch(str(value).strip())):
        return None
    number, unit, exponent = match.groups("")
    return float(number + exponent) * _FACTORS[unit]


def not_a_quantity(value: object) -> str:
    return (
        f'"{str(value)[:50]}" is not a quantity. Write a number with no unit, or with one of '
        "m, k, M, G, T, Ki, Mi, Gi and Ti, such as 500m or 1Gi"
    )
