"""Reads the SQLite file of local mode, and never writes to it."""

import sqlite3
from pathlib import Path

from jobgate.core.ports import UnusableStore
from jobgate.store import documents
from jobgate.store.sqlite import SCHEMA, SqliteStore

_TABLES_OF_EVERY_FORMAT = {"documents", "runs", "logs", "taken", "messages"}


class SqliteReader(SqliteStore):
    """The file is attached to a database in memory. That has the tables that an older format lacks."""

    def _connect(self) -> None:
        path = Path(self._path).resolve()
        self._stamp = _stamp(path)
        # With no -wal file, nobody has the database open. SQLite would then create files beside it, even to read.
        self._unlocked = not path.with_name(f"{path.name}-wal").exists()
        self._db = sqlite3.connect("file::memory:", uri=True, timeout=30)
        try:
            self._db.executescript(SCHEMA)
            self._attach(f"{path.as_uri()}?mode=ro&immutable={self._unlocked:d}")
        except BaseException:
            self._db.close()
            raise

    def _attach(self, uri: str) -> None:
        try:
            self._db.execute("ATTACH ? AS file", (uri,))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            raise UnusableStore("it is not a SQLite file") from None
        (version,) = self._db.execute("PRAGMA file.user_version").fetchone()
        tables = {name for (name,) in self._db.execute("SELECT name FROM file.sqlite_master WHERE type = 'table'")}
        if {"documents", "runs"} <= tables:
            documents.check_format({"format": version})
        if not version or not tables >= _TABLES_OF_EVERY_FORMAT:
            raise UnusableStore("it was not written by a jobgate Scheduler" if tables else "it is empty")
        for (name,) in self._db.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall():
            if name in tables:
                self._db.execute(f"DROP TABLE main.{name}")

    def _keep_copy(self, damaged: documents.Damaged) -> None:
        """Nothing overwrites the document here, so it needs no copy."""

    @property
    def overtaken(self) -> bool:
        """Whether a Scheduler has begun to write while this read with no lock. Then the results may be wrong."""
        return self._unlocked and _stamp(Path(self._path)) != self._stamp


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
