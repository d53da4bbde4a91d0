"""The daemons of one sandbox, tracked in its folder so that any process can stop them.

Each daemon inherits a lock on its pid file. A held lock proves that the pid is still that daemon's,
so a stale file never gets a stranger killed.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sandbox.host import Arg, SandboxError, module_command, wait_until


class Processes:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(self, name: str, command: Sequence[Arg], *, pass_fds: Sequence[int] = ()) -> None:
        if self.running(name):
            raise SandboxError(f"{name} is already running")
        with self._pid_file(name).open("w") as pid_file, self.log(name).open("a") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            child = subprocess.Popen(
                # The child writes its own pid, in case this process is killed right now.
                ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self._pid_file(name), *command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno(), *pass_fds],
                start_new_session=True,
            )
        threading.Thread(target=child.wait, daemon=True).start()  # Reaps it.

    def running(self, name: str) -> bool:
        try:
            with self._pid_file(name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def pid(self, name: str) -> int:
        wait_until(self._pid_file(name).read_text, f"the pid of {name}", timeout=10, interval=0.01)
        return int(self._pid_file(name).read_text())

    def stop(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        if self.running(name):
            with suppress(ProcessLookupError):
                os.killpg(self.pid(name), how)
            wait_until(lambda: not self.running(name), f"{name} to stop", timeout=60, interval=0.02)

    def wait_for(self, name: str, ready: Callable[[], object], interval: float = 0.2) -> None:
        """Wait until a daemon is ready, failing at once, and with its log, if it dies."""

        def check() -> object:
            if not self.running(name):
                raise SandboxError(f"{name} exited")
            return ready()

        try:
            wait_until(check, name, interval=interval)
        except SandboxError as error:
            raise SandboxError(f"{error}. Its log ends:\n{self.log(name).read_text()[-4000:]}") from None

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def destroy(self) -> None:
        """Stop every daemon, newest first, and remove the folder."""
        for file in sorted(self.folder.glob("*.pid"), key=lambda file: -file.stat().st_mtime):
            self.stop(file.stem)
        shutil.rmtree(self.folder, ignore_errors=True)

    def guard(self) -> subprocess.Popen[bytes]:
        """Start a process that calls destroy() when its input closes, as it does however this process ends."""
        return subprocess.Popen(module_command("processes", self.folder), stdin=subprocess.PIPE, start_new_session=True)

    def _pid_file(self, name: str) -> Path:
        return self.folder / f"{name}.pid"


if __name__ == "__main__":
    sys.stdin.read()
    Processes(Path(sys.argv[1])).destroy()
