"""Debian's PostgreSQL on loopback. Only the benchmarks of other task queues use it."""

import os
import pwd
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox import debian
from sandbox.host import Arg, free_ports, run
from sandbox.processes import Processes

_NAME = "postgres"


@dataclass(frozen=True)
class Postgres:
    pid: int
    port: int
    password: str

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"


@contextmanager
def running(**settings: str) -> Iterator[Postgres]:
    """A new server with these settings. It is gone afterwards, however this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="jobgate-postgres-"))
    processes = Processes(folder)
    guard = processes.guard()
    try:
        yield _start(processes, settings)
    finally:
        processes.stop(_NAME, signal.SIGQUIT)  # After SIGKILL, its shared memory would stay.
        guard.communicate()


def _start(processes: Processes, settings: dict[str, str]) -> Postgres:
    folder, (port,), password = processes.folder, free_ports(1), secrets.token_hex(16)
    programs = _copy_programs(folder / "root")
    (folder / "password").write_text(password)
    libraries = os.pathsep.join(map(str, folder.glob("root/**/lib/*-linux-gnu*")))
    prefix = [*_leave_root(folder), "env", f"LD_LIBRARY_PATH={libraries}"]
    account = ["--username=postgres", "--auth=scram-sha-256", "--pwfile=password"]
    run(*prefix, programs / "initdb", "--pgdata=data", "--no-locale", "--encoding=UTF8", *account, cwd=folder)
    settings = settings | {"listen_addresses": "127.0.0.1", "port": str(port), "unix_socket_directories": ""}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    processes.start(_NAME, [*prefix, programs / "postgres", "-D", "data", *flags])
    processes.wait_for(_NAME, lambda: "ready to accept connections" in processes.log(_NAME).read_text())
    return Postgres(processes.pid(_NAME), port, password)


def _copy_programs(root: Path) -> Path:
    """A copy, because another user cannot read root's cache. Returns the folder of the programs."""
    server = next(name for name in debian.dependencies("postgresql") if name.removeprefix("postgresql-").isdigit())
    libraries = [name for name in debian.lacking(server) if name.startswith("lib")]
    root.mkdir()
    for package in (server, *libraries):
        run("cp", "--archive", f"{debian.unpack(package)}/.", root)
    return next(root.glob("usr/lib/postgresql/*/bin"))


def _leave_root(folder: Path) -> list[Arg]:
    """PostgreSQL refuses to run as root. Gives the folder to nobody, and returns how to run a program as that user."""
    if os.geteuid():
        return []
    user = pwd.getpwnam("nobody")
    run("chown", "--recursive", str(user.pw_uid), folder)
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
