"""Sets of half-open time ranges, kept sorted and merged."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime

from jobgate.resources.base import Span


def union(*groups: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(span for group in groups for span in group if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def subtract(spans: Iterable[Span], *removed: Iterable[Span]) -> list[Span]:
    holes, left, next_hole = union(*removed), [], 0
    for start, end in union(spans):
        while next_hole < len(holes) and holes[next_hole][0] < end:
            hole_start, hole_end = holes[next_hole]
            if start < hole_start:
                left.append((start, hole_start))
            start = max(start, hole_end)
            if hole_end >= end:
                break
            next_hole += 1
        if start < end:
            left.append((start, end))
    return left


def clip(spans: Iterable[Span], start: datetime | None = None, end: datetime | None = None) -> list[Span]:
    return union((max(first, start or first), min(last, end or last)) for first, last in spans)


def intersect(spans: Iterable[Span], other: Iterable[Span]) -> list[Span]:
    whole = union(spans)
    return subtract(whole, subtract(whole, other))


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def touches(merged: Sequence[Span], span: Span) -> bool:
    """Whether the span overlaps one of these, which must be sorted and merged."""
    position = bisect_right(merged, span[0], key=lambda each: each[1])
    return position < len(merged) and merged[position][0] < span[1]
