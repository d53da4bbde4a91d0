"""The one task that all three systems run, and the settings that their workers get."""

import itertools
import json
import os
import random
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

NAME = "task"
_VARIABLE = "BENCHMARK_SETUP"
_numbers = itertools.count()


@dataclass(frozen=True)
class Setup:
    folder: str
    slots: int
    keyed: bool
    # How long a task works, on average.
    seconds: float = 0
    # Both peers find a freed lock only by polling. Their defaults of 5 s and 1 s would be all that we measure.
    polling_interval: float = 0.01
    # After how many seconds the system's own recovery takes a lock from its holder. None leaves it off.
    timeout: float | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ[_VARIABLE]))

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @cached_property
    def journal(self) -> Path:
        return Path(self.folder, "journal")

    @cached_property
    def start_signal(self) -> Path:
        """No task ends before this file exists. So a worker can be running while its queue is filled."""
        return Path(self.folder, "go")


class Task:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._journal = os.open(setup.journal, os.O_WRONLY | os.O_APPEND)

    def pauses(self, key: str) -> Iterator[float]:
        """Runs the task once. The caller sleeps for each value, in a thread or in an event loop."""
        execution = f"{os.getpid()}-{next(_numbers)}"
        self._write("start", execution, key)
        while not self._setup.start_signal.exists():
            yield 0.05
        if self._setup.seconds:
            # A fixed time would fall into step with a poll.
            yield self._setup.seconds * random.uniform(0.5, 1.5)
        self._write("end", execution, key)

    def run(self, key: str) -> None:
        for seconds in self.pauses(key):
            time.sleep(seconds)

    def _write(self, event: str, execution: str, key: str) -> None:
        # Linux has one monotonic clock for all processes, and does not mix two appends.
        os.write(self._journal, f"{event},{execution},{key},{time.monotonic()}\n".encode())
