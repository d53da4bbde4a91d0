"""Everything that reaches the terminal. Jobs and other users write much of it, so it is only ever text."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

# Control characters, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STYLES = {
    **dict.fromkeys(("Succeeded", "Running"), "green"),
    **dict.fromkeys(("Failed", "TimedOut", "Invalid", "NoEvidence"), "red"),
    **dict.fromkeys(("Queued", "Suspended", "Stopping", "Aborted", "Rejected"), "yellow"),
}


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), _COLOUR.sub("", text))


def plain(value: object) -> str:
    """One line, which cannot move the cursor."""
    return "" if value is None else _escaped(re.sub(r"\s*[\n\t]\s*", " ", str(value)))


def say(text: str) -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Progress and errors go to stderr, which leaves stdout to the result."""
    sys.stderr.write(f"{plain(text)}\n")
    sys.stderr.flush()


def log(lines: Iterable[str]) -> None:
    """A file or a pipe gets the lines as they are."""
    for line in lines:
        sys.stdout.write(_escaped(line.rstrip("\r\n")) + "\n" if sys.stdout.isatty() else line)
        sys.stdout.flush()


def data(value: object, *, as_json: bool) -> None:
    from jobgate.client.manifests import write_yaml

    def to_json(model: Any) -> object:
        return model.to_json()

    text = json.dumps(value, indent=2, default=to_json)
    sys.stdout.write(f"{text}\n" if as_json else write_yaml(json.loads(text)))


def table(rows: Sequence[Mapping[str, object]], *, header: bool = True) -> None:
    """The first row's keys are the columns. Only the last one wraps, so that names can be copied."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[plain(value) for value in row.values()] for row in rows]
    titles = list(rows[0])
    widths = [max(map(cell_len, column)) + 2 for column in zip(titles, *cells, strict=True)]
    room = Console().width - sum(widths[:-1])
    grid = Table(box=None, pad_edge=False, show_header=header)
    for title in titles:
        grid.add_column(title, no_wrap=title != titles[-1], overflow="fold")
    for row in cells:
        grid.add_row(*(Text(cell, style=_STYLES.get(cell, "")) for cell in row))
    console = Console(width=None if sys.stdout.isatty() and room >= 30 else sum(widths))
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def details(fields: Mapping[str, object]) -> None:
    table([{"": f"{key}:", " ": value} for key, value in fields.items() if value not in (None, "")], header=False)


def when(time: datetime | None) -> str | None:
    from jobgate.resources.base import format_time

    return format_time(time) if time else None


def local(time: datetime, zone: str) -> str:
    return time.astimezone(ZoneInfo(zone)).isoformat(timespec="seconds").replace("+00:00", "Z")


def briefly(duration: timedelta) -> str:
    from jobgate.resources.base import format_duration

    return "".join(re.findall(r"\d+\D", format_duration(duration))[:2])


def ago(time: datetime | None) -> str | None:
    return f"{briefly(datetime.now(UTC) - time)} ago" if time else None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def speed(items_per_second: float | None) -> str | None:
    return None if items_per_second is None else f"{items_per_second:.{0 if items_per_second >= 100 else 2}f}/s"
