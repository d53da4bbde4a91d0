"""What is saved of the logs of an attempt's containers, and how the logs of all attempts fit into one record."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from jobgate.core.logs.text import decoded, first_bytes, last_bytes, notice
from jobgate.resources.limits import MIB

# MongoDB's 16 MiB for a document also hold a record of up to 8 MiB, and a report of less than 2 MiB.
MAX_BYTES_OF_RUN = 4 * MIB
REMOVED = notice("this log was removed to make room for the logs of later attempts") + "\n"


class Excerpt(NamedTuple):
    """Both ends of one container's log. They overlap if the log is short."""

    beginning: bytes
    end: bytes
    """Empty if the end could not be read."""
    length: int
    """The log's length in bytes, as far as it was read."""
    is_longer: bool = False
    """The log goes on after `length`."""


def saved_text(excerpts: Mapping[str, Excerpt], size: int, *, titled: bool) -> str:
    """The containers share `size`. What a short log does not need goes to the longer ones."""
    shares, left = {}, size
    for done, name in enumerate(sorted(excerpts, key=lambda name: excerpts[name].length)):
        shares[name] = min(excerpts[name].length, left // (len(excerpts) - done))
        left -= shares[name]
    return "".join(
        f"==> {name} <==\n" * titled + _cut(excerpt, shares[name])
        for name, excerpt in excerpts.items()
        if excerpt.length
    )


def _cut(excerpt: Excerpt, size: int) -> str:
    if excerpt.length <= size and not excerpt.is_longer:
        return _as_lines(excerpt.beginning)
    # A cut moves to a line's end, unless that would cost more than half of the part.
    first = first_bytes(excerpt.beginning, size // 4 if excerpt.end else size)
    if (line_end := first.rfind(b"\n") + 1) > len(first) // 2:
        first = first[:line_end]
    last = last_bytes(excerpt.end, size - len(first))
    begins_line = len(last) == len(excerpt.end) or excerpt.end[-len(last) - 1] == ord("\n")
    if not begins_line and (line_start := last.find(b"\n") + 1) < len(last) // 2:
        last = last[line_start:]
    missing = excerpt.length - len(first) - len(last)
    amount = f"{'more than ' * excerpt.is_longer}{missing:,} byte{'s' * (missing > 1)}"
    return f"{_as_lines(first)}{notice(f'{amount} left out here')}\n{_as_lines(last)}"


def _as_lines(data: bytes) -> str:
    return decoded(data if not data or data.endswith(b"\n") else data + b"\n")


def writes(stored: Mapping[int, str], launch: int, text: str, attempts: Collection[int]) -> dict[int, str]:
    """What to write, by launch and in this order, so that `text` is saved. Empty text removes a log.

    `attempts` has the launches of the record's attempts. The log of the first one is removed last, since the failures
    of later attempts often only follow from it.
    """
    # Only a pod with thousands of containers has so much text.
    text = decoded(last_bytes(text.encode(), MAX_BYTES_OF_RUN - len(REMOVED) * len(stored)))
    # An attempt that did not start, or that the job delayed, leaves the record. Nothing shows its log.
    changes = {each: "" for each in stored if each < launch and each not in attempts}
    sizes = {each: len(stored[each].encode()) for each in sorted(stored) if each != launch and each not in changes}
    excess = sum(sizes.values()) + len(text.encode()) - MAX_BYTES_OF_RUN
    for each in (*list(sizes)[1:], *list(sizes)[:1]):
        if excess > 0 and sizes[each] > len(REMOVED):
            changes[each] = REMOVED
            excess -= sizes[each] - len(REMOVED)
    return changes | {launch: text}
