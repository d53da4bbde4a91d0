"""The pod's log: the job's lines on stdout, and the adapter's own on stderr."""

import sys

_REMEMBERED = 100


def note(text: str) -> None:
    print(f"jobgate: {text}", file=sys.stderr, flush=True)


def one_line(text: str, limit: int) -> str:
    """Shortens an executor's text and removes control characters, for use in a status."""
    return "".join(each if each.isprintable() else " " for each in text.strip()[:limit])


class Log:
    """Prints each line once, although the executor sends the whole log, or its last lines, each time."""

    def __init__(self) -> None:
        self._count = 0
        self._tail: list[str] = []

    def show(self, lines: list[str], dropped: int = 0) -> bool:
        """Prints the new lines, and returns whether there were any. `dropped` lines were cut before `lines`."""
        if not lines:
            return False
        latest = self._count - dropped
        if latest < 0:
            note(f"{-latest} lines of the log are left out")
        # The second try is for a last line that was still being written.
        seen = _end_of(self._tail, lines, latest) or _end_of(self._tail[:-1], lines, latest - 1)
        for line in lines[seen:]:
            sys.stdout.buffer.write(line.removesuffix("\n").encode(errors="replace") + b"\n")
        sys.stdout.buffer.flush()
        self._count, self._tail = dropped + len(lines), lines[-_REMEMBERED:]
        return seen < len(lines)


def _end_of(tail: list[str], lines: list[str], latest: int) -> int:
    """Where `tail` ends in `lines`, whose start may have been cut off since. 0 if nowhere."""
    for end in range(min(latest, len(lines)), 0, -1):
        size = min(end, len(tail))
        if lines[end - 1] == tail[-1] and lines[end - size : end] == tail[-size:]:
            return end
    return 0
