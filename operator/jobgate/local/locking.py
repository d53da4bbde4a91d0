"""Lets one Scheduler at a time run the jobs in a file."""

import os
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

import filelock

# SQLite locks the 512 bytes from 2**30, and no others.
_OUR_BYTE = 2**30 + 512
_FLOCK = struct.Struct("hhqqi0q")
# Every descriptor that a RecordsLock has open, and whether it is still needed.
_descriptors: dict[int, bool] = {}
_changing_descriptors = threading.Lock()


class RecordsLock:
    """Locks a `.lock` file and, on Linux, the database file too, so that it still holds if either file is replaced.

    Unless it is closed, the system frees this lock only when its holder dies.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock_file = filelock.FileLock(f"{path}.lock")
        self._fd: int | None = None

    def acquire(self) -> bool:
        """Does not wait. Call `close` even if it never succeeded."""
        if sys.platform == "linux" and not self._lock_database():
            return False
        try:
            self._lock_file.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def close(self) -> None:
        self._lock_file.release()
        self._unlock_database()

    def _lock_database(self) -> bool:
        """This lock holds whatever path is used to open the file.

        It belongs to the descriptor. A POSIX lock belongs to the process, so it would not block a second Scheduler
        in the same process, and a job that only read the file would release it.
        """
        while True:
            if self._fd is None:
                with _changing_descriptors:
                    self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
                    _descriptors[self._fd] = True
            if not _set_lock(self._fd, _OUR_BYTE, 1):
                return False
            if self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._fd)):
                return True
            # The file was removed or replaced while we waited for its holder.
            self._unlock_database()

    def _unlock_database(self) -> None:
        if self._fd is None:
            return
        with _changing_descriptors:
            _set_lock(self._fd, _OUR_BYTE, 1, locked=False)
            _descriptors[self._fd], self._fd = False, None
            for fd, needed in list(_descriptors.items()):
                # A close drops all of SQLite's locks on that file in this process. Getting a lock on the whole file
                # shows that there are none. Otherwise the descriptor stays open until a later release.
                if not needed and _set_lock(fd, 0, 0):
                    del _descriptors[fd]
                    os.close(fd)


def is_locked(path: Path) -> bool | None:
    """Whether a Scheduler runs the jobs in the file. None if that cannot be known without taking the lock."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), path.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, _OUR_BYTE, 1, 0))
            return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
    return None


def _set_lock(fd: int, start: int, length: int, *, locked: bool = True) -> bool:
    """A length of 0 means up to the end of the file."""
    import fcntl  # Windows does not have this module.

    request = _FLOCK.pack(fcntl.F_WRLCK if locked else fcntl.F_UNLCK, os.SEEK_SET, start, length, 0)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, request)
    except BlockingIOError:
        return False
    return True


def _close_in_child() -> None:
    """A forked child must not keep the lock after its Scheduler dies. filelock does the same for its lock."""
    while _descriptors:
        os.close(_descriptors.popitem()[0])
    _changing_descriptors.release()


if sys.platform == "linux":
    os.register_at_fork(
        before=_changing_descriptors.acquire,
        after_in_parent=_changing_descriptors.release,
        after_in_child=_close_in_child,
    )
