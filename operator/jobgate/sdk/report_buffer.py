"""Keeps a run's log, progress and data until the operator has them. Every update that it makes is valid."""

import threading
from collections.abc import Iterator, MutableMapping
from datetime import UTC, datetime

from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.reports import MAX_DATA_KEYS, Update
from jobgate.resources.logs import DEFAULT_LOG_BYTES
from jobgate.sdk.unsent_lines import UnsentLines

MESSAGE_LENGTH = 1000
_LINE_LENGTH = 8000
_LINES_AT_ONCE = 1000


def sendable(text: str, length: int = MESSAGE_LENGTH) -> str:
    """Lone surrogates, as in a file name that is not UTF-8, would make JSON fail."""
    text = text[: length + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= length else text[: length - 1] + "…"


class Data(MutableMapping[str, str]):
    """Text by key, which outlives the attempt. Setting a value that the record cannot store raises an error."""

    def __init__(self, values: dict[str, str]) -> None:
        # This dict is replaced and never changed, so that any thread may read it.
        self.current = values
        self._lock = threading.Lock()

    def __setitem__(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"ctx.data holds text, not {type(value if isinstance(key, str) else key).__name__}")
        try:
            Update(data={key: None})
        except ValueError:
            raise ValueError(
                f"{key!r} cannot be a key of ctx.data: use up to 63 letters, digits, _ . and -, from a letter or digit"
            ) from None
        with self._lock:
            try:
                update = Update(data={key: value})
                self.current = reports.merge(Report(data=self.current), update, 0, datetime.now(UTC)).data
            except (OverLimit, ValueError) as error:
                cause = error if isinstance(error, OverLimit) else "the value is not valid Unicode"
                raise ValueError(f"cannot set ctx.data[{key!r}]: {cause}") from None

    def __delitem__(self, key: str) -> None:
        with self._lock:
            rest = dict(self.current)
            del rest[key]
            self.current = rest

    def __getitem__(self, key: str) -> str:
        return self.current[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.current)

    def __len__(self) -> int:
        return len(self.current)

    def __repr__(self) -> str:
        return repr(self.current)


class ReportBuffer:
    """The job's threads write to it. One sender asks for the next update, and confirms it once it is delivered."""

    def __init__(self, data: dict[str, str], log_bytes: int | None = None) -> None:
        self.data = Data(data)
        self.result = ""
        self._lock = threading.Lock()
        self._lines = UnsentLines(log_bytes or DEFAULT_LOG_BYTES)
        self._fields: dict[str, object] = {}
        self._sent_data: dict[str, str | None] = dict(data)
        self._unconfirmed: Update | None = None

    def log(self, text: str) -> None:
        lines = text.splitlines() or [""]
        # A huge text must not keep the lock, and with it the worker's reports, for long.
        for start in range(0, len(lines), _LINES_AT_ONCE):
            with self._lock:
                for line in lines[start : start + _LINES_AT_ONCE]:
                    self._lines.add(sendable(line, _LINE_LENGTH))

    def note(self, **fields: object) -> None:
        with self._lock:
            self._fields |= {name: value for name, value in fields.items() if value is not None}

    @property
    def has_more(self) -> bool:
        """Whether there is more to send after the unconfirmed update."""
        return bool(self._lines or self._fields or self._sent_data != self.data.current)

    def next_update(self) -> Update | None:
        """Returns the same update until it is confirmed."""
        if self._unconfirmed is None and self.has_more:
            with self._lock:
                skipped, lines = self._lines.take()
                data = self._take_data_changes()
                self._unconfirmed = Update(**self._fields, log=lines, skipped_lines=skipped, data=data)
                self._fields = {}
        return self._unconfirmed

    def confirm(self) -> None:
        self._unconfirmed = None

    def resend_data(self) -> None:
        """Makes the next update carry all the data, for when the operator has lost the record."""
        self._sent_data = dict.fromkeys(self._sent_data)

    def _take_data_changes(self) -> dict[str, str | None]:
        current, sent = self.data.current, self._sent_data
        removed = dict.fromkeys(sent.keys() - current.keys())
        changed = {key: value for key, value in current.items() if sent.get(key) != value}
        if len(removed) + len(changed) > MAX_DATA_KEYS:
            changed = {}
        self._sent_data = {key: value for key, value in sent.items() if key not in removed} | changed
        return removed | changed
