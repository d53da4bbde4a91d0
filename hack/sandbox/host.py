"""Paths and small helpers for the machine that the sandbox runs on."""

import fcntl
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HACK = Path(__file__).resolve().parents[1]
CHECKOUT = HACK.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jobgate"

Arg = str | Path


class SandboxError(RuntimeError):
    """The sandbox cannot go on; the message says why."""


def say(message: str) -> None:
    print(f"sandbox: {message}", file=sys.stderr, flush=True)


def run(
    *args: Arg, stdin: str | None = None, check: bool = True, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command quietly. A failure carries the command's output."""
    result = subprocess.run(args, input=stdin or "", capture_output=True, text=True, cwd=cwd)
    if check and result.returncode:
        output = (result.stdout + result.stderr)[-4000:]
        raise SandboxError(f"{shlex.join(map(str, args))} exited with {result.returncode}:\n{output}")
    return result


def module_command(module: str, *args: Arg) -> list[Arg]:
    """The command that runs one of this package's modules as a process of its own."""
    return ["env", f"PYTHONPATH={HACK}", sys.executable, "-m", f"sandbox.{module}", *args]


def wait_until(condition: Callable[[], object], what: str, timeout: float = 180, interval: float = 0.1) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:.0f}s in vain for {what}")
        time.sleep(interval)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:  # All are held at once so that they differ.
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def cache_lock(name: str) -> Iterator[None]:
    """Keep two sandboxes from filling the same part of the cache at once."""
    path = CACHE / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def write_script(path: Path, body: str) -> None:
    """Replace a shell script in one step, since another sandbox may be running it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(f"#!/bin/sh\n{body}\n")
    draft.chmod(0o755)
    draft.replace(path)
