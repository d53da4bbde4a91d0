"""Cuts a log between two characters, and marks the place."""

import io

# A character of UTF-8 has at most this many bytes after its first one.
_MOST_CONTINUATIONS = 3
LIVE_LINES = 200
_LIVE_BYTES = 32 * 1024


def notice(text: str) -> str:
    return f"==> jobgate: {text} <=="


def decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def _continues_character(data: bytes, position: int) -> bool:
    return position < len(data) and data[position] & 0xC0 == 0x80


def first_bytes(data: bytes, count: int) -> bytes:
    end = count
    while end > max(0, count - _MOST_CONTINUATIONS) and _continues_character(data, end):
        end -= 1
    return data[:end]


def last_bytes(data: bytes, count: int) -> bytes:
    start = earliest = max(0, len(data) - count)
    while start < earliest + _MOST_CONTINUATIONS and _continues_character(data, start):
        start += 1
    return data[start:]


def live_tail(text: str) -> str:
    """The end of a running pod's log, for a page that is refreshed. It begins with a notice if anything was cut."""
    lines = io.StringIO(text, newline="\n").readlines()[-LIVE_LINES:]
    kept = decoded(last_bytes("".join(lines).encode(), _LIVE_BYTES))
    return text if kept == text else f"{notice('earlier output is not shown while the pod runs')}\n{kept}"
