"""Decodes a listing while it arrives. The API server's cache sends all objects in one reply, however many there are."""

from collections.abc import Callable

from jobgate.connection.replies import UP_TO_BRACKET, decode
from jobgate.resources.base import Json

_IN_ITEMS = 2


class ListStream:
    def __init__(self, on_item: Callable[[Json], None]) -> None:
        self._on_item = on_item
        self._envelope = bytearray()
        """The reply without its items."""
        self._rest = bytearray()
        """What has arrived, and is neither in the envelope nor part of a whole item."""
        self._scanned = self._depth = 0
        self._in_items = False

    def feed(self, chunk: bytes) -> None:
        rest, items, used = self._rest + chunk, [], 0
        for match in UP_TO_BRACKET.finditer(rest, self._scanned):
            bracket = match[1]
            if bracket in (b"", b'"'):
                break  # The rest, or the end of this string, is in the next chunk.
            self._scanned = end = match.end()
            opens = bracket in b"[{"
            self._depth += 1 if opens else -1
            if self._depth > _IN_ITEMS:
                continue
            if self._depth == _IN_ITEMS and self._in_items:
                items.append(rest[used:end].lstrip(b", \t\r\n"))
            else:
                self._envelope += rest[used:end]
                self._in_items = self._depth == _IN_ITEMS and bracket == b"["
            used = end
        self._rest, self._scanned = rest[used:], self._scanned - used
        # Objects that are decoded together share the memory of their keys.
        for item in decode(b"[%b]" % b",".join(items)):
            self._on_item(item)

    def version(self) -> int:
        """Raises ValueError if the listing is not complete."""
        return int(decode(bytes(self._envelope + self._rest))["metadata"]["resourceVersion"])
