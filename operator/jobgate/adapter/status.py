"""A job's status, read in bounded memory however long its log is.

Streaming JSON parsers hold each string whole, and one line of a log can be of any length. So this only takes the log
out of the text as it passes, and leaves the parsing to `json`.
"""

import json
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, Field

LONGEST_STRING = 2**16
MAX_OUTLINE = 4 * 2**20
_KEPT_LOG_BYTES = 16 * 2**20

_CONTENT = re.compile(r'(?:[^"\\]+|\\u....|\\[^u])*')
_UP_TO_STRING_END = re.compile(f'([^"]*)"({_CONTENT.pattern})("?)')
_ARRAY_START = re.compile(r"\s*:\s*\[\s*")


class TooLong(Exception):
    def __init__(self) -> None:
        super().__init__(f"without its log it is longer than {MAX_OUTLINE} characters")


class Result(BaseModel):
    ok: bool
    exit_code: int | None = None
    message: str | None = None


class Status(BaseModel):
    status: Literal["RUNNING", "FINISHED"]
    log_lines: Annotated[list[str], Field(fail_fast=True)] | None = None
    message: str | None = None
    finish_time: object = None
    result: Result | None = None

    @property
    def is_guess(self) -> bool:
        """Otto's executor also says FINISHED, with -1, when it cannot find out the job's state.

        A job that a signal ended also has -1, but it has a finish time. In a guess, the time is the word "None".
        """
        timed = any(each.isdigit() for each in str(self.finish_time))
        return self.status == "FINISHED" and self.result is not None and self.result.exit_code == -1 and not timed


class _Tail:
    def __init__(self) -> None:
        self.lines: deque[str] = deque()
        self.dropped = self._bytes = 0

    def add(self, line: str) -> None:
        self.lines.append(line)
        self._bytes += sys.getsizeof(line)
        while self._bytes > _KEPT_LOG_BYTES:
            self._bytes -= sys.getsizeof(self.lines.popleft())
            self.dropped += 1


def read_status(chunks: Iterable[str]) -> tuple[Status, int]:
    """The status with the end of its log, and how many lines came before those."""
    outline, size, tail = [], 0, _Tail()
    depth, last, in_log = 0, "", False
    for between, string in _strings(chunks):
        if in_log and between.strip() == ",":
            tail.add(json.loads(string))
            continue
        in_log = depth == 1 and last == '"log_lines"' and _ARRAY_START.fullmatch(between) is not None
        if in_log:
            # The first line also stays in the outline, so that the outline is still valid JSON.
            tail.add(json.loads(string))
        depth, last = depth + between.count("{") - between.count("}"), string
        outline.append(between + string)
        if (size := size + len(outline[-1])) > MAX_OUTLINE:
            raise TooLong
    status = Status.model_validate(json.loads("".join(outline)))
    return status.model_copy(update={"log_lines": list(tail.lines)}), tail.dropped


def _strings(chunks: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each string of a JSON text, cut to length, with the text before it. The last pair has the remaining text."""
    pending = ""
    for chunk in chunks:
        pending, position = pending + chunk, 0
        while (found := _UP_TO_STRING_END.match(pending, position)) and found[3]:
            yield found[1], f'"{_cut(found[2], LONGEST_STRING)}"'
            position = found.end()
        if found:
            # Longer than the final cut, so that the result does not depend on where the chunks end.
            pending = f'{found[1]}"{_cut(found[2], 2 * LONGEST_STRING)}{pending[found.end() :]}'
        else:
            pending = pending[position:]
        if len(pending) > MAX_OUTLINE:
            raise TooLong
    yield pending, ""


def _cut(content: str, length: int) -> str:
    """Never cuts inside an escape sequence."""
    found = _CONTENT.match(content, 0, length) if len(content) > length else None
    return found[0] if found else content
