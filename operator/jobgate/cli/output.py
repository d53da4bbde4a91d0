"""Everything that is printed. Jobs and other users write much of it, so control characters are escaped."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from jobgate.client.words import uncoloured

Row = Mapping[str, object]
# Control characters, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLES = {
    **dict.fromkeys(("Succeeded", "Running"), "green"),
    **dict.fromkeys(("Failed", "TimedOut", "Invalid", "NoEvidence", "Late", "Missing"), "red"),
    **dict.fromkeys(("Queued", "Suspended", "Stopping", "Aborted", "Rejected"), "yellow"),
}


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), uncoloured(text))


def plain(value: object) -> str:
    """The value as one line, with no character that can move the terminal's cursor."""
    return "" if value is None else _escaped(re.sub(r"\s*[\n\t]\s*", " ", str(value)))


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)


def note(*lines: str) -> None:
    """Progress and errors go to stderr, so that stdout has only the result."""
    sys.stderr.write("".join(f"{plain(line)}\n" for line in lines))
    sys.stderr.flush()


def log(lines: Iterable[str]) -> None:
    """A file or a pipe gets the lines as they are."""
    for line in lines:
        sys.stdout.write(_escaped(line.rstrip("\r\n")) + "\n" if sys.stdout.isatty() else line)
        sys.stdout.flush()


def data(value: object, *, as_json: bool) -> None:
    from jobgate.client.manifests import write_yaml

    text = json.dumps(value, indent=2, default=lambda model: model.to_json())
    sys.stdout.write(f"{text}\n" if as_json else write_yaml(json.loads(text)))


def table(rows: Sequence[Row], *, header: bool = True) -> None:
    """The first row's keys are the columns. Only the last column wraps, so that names can be copied."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    titles = list(rows[0])
    cells = [[plain(row.get(title)) for title in titles] for row in rows]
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


def details(fields: Row, zone: str = "UTC") -> None:
    """One line for each field that has a value. Times are shown in `zone`."""
    texts = {key: when(value, zone) if isinstance(value, datetime) else value for key, value in fields.items()}
    table([{"": f"{key}:", " ": value} for key, value in texts.items() if value not in (None, "")], header=False)


def when(time: datetime, zone: str = "UTC") -> str:
    return time.astimezone(ZoneInfo(zone)).isoformat(timespec="seconds").replace("+00:00", "Z")


def briefly(duration: timedelta) -> str:
    from jobgate.resources.base import format_duration

    return "".join(re.findall(r"\d+\D", format_duration(duration))[:2])


def ago(time: datetime | None) -> str | None:
    return f"{briefly(datetime.now(UTC) - time)} ago" if time else None


def speed(items_per_second: float | None) -> str | None:
    return None if items_per_second is None else f"{items_per_second:.{0 if items_per_second >= 100 else 2}f}/s"
