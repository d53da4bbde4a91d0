"""Reads what the API server answers."""

import json
import re
from array import array
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import accumulate
from typing import Any

# The API server stores 10,000 levels, and Python's recursion ends near 1,000. The models allow far fewer levels
# than this limit, so a truncated object is never accepted as valid.
MAX_DEPTH = 210

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+(.?)', re.DOTALL)


def decode(content: bytes) -> Any:
    return json.loads(limit_depth(content))


def limit_depth(content: bytes) -> bytes:
    """The same JSON, with null for each list or object that lies deeper than MAX_DEPTH."""
    if _depth(content) <= MAX_DEPTH:
        return content
    kept, start, depth = [], 0, 0
    for match in UP_TO_BRACKET.finditer(content):
        if match[1] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [content[start : match.start(1)], b"null"]
                start = len(content)
        elif match[1] in (b"]", b"}"):
            depth -= 1
            if depth == MAX_DEPTH:
                start = match.end()
    return b"".join([*kept, content[start:]])


def _depth(content: bytes) -> int:
    """This runs for every reply, so for speed it has no Python loop."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(steps.split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks us to wait, or 0."""
    value = headers.get("Retry-After", "")
    with suppress(ValueError, TypeError, OverflowError):
        if value.isdecimal():
            return float(value)
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return 0
