"""The lines of a run's log that wait to be reported. It drops only lines that the record would drop too."""

from collections import deque

from jobgate.core.logs.reported import clipped, fits_beginning, line_bytes

# JSON can make text six times as long, and one report of a worker must fit into a request.
_MOST_BYTES_IN_UPDATE = 64 * 1024


class UnsentLines:
    def __init__(self, size: int) -> None:
        self._size = size
        self._first: deque[str] = deque()
        self._last: deque[str] = deque()
        self._skipped = 0
        """How many lines were dropped between the first and the last ones."""
        self._logged_bytes = self._last_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._first or self._last)

    def add(self, text: str) -> None:
        text = clipped(text, self._size)
        if fits_beginning(text, self._logged_bytes, self._size):
            self._first.append(text)
        else:
            self._last.append(text)
            self._last_bytes += line_bytes(text)
        self._logged_bytes += line_bytes(text)
        while self._last_bytes > self._size:
            self._last_bytes -= line_bytes(self._last.popleft())
            self._skipped += 1

    def take(self) -> tuple[int, list[str]]:
        """The lines for one update, after the count of the lines that were dropped just before them."""
        skipped, lines, used = 0, [], 0
        if not self._first:
            skipped, self._skipped = self._skipped, 0
        while self._first and used < _MOST_BYTES_IN_UPDATE:
            lines.append(self._first.popleft())
            used += line_bytes(lines[-1])
        while self._last and not self._skipped and used < _MOST_BYTES_IN_UPDATE:
            lines.append(self._last.popleft())
            used += line_bytes(lines[-1])
            self._last_bytes -= line_bytes(lines[-1])
        return skipped, lines
