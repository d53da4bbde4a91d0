"""The file that all work appends to. The order of its lines is the only clock that the judge needs."""

from dataclasses import dataclass
from typing import NamedTuple

# As PID 1 the shell ignores SIGTERM, so it works on through its grace period. It also stays while it is pinned.
POD_SCRIPT = """
me="$(cat /proc/sys/kernel/random/uuid) $JOBGATE_JOB $JOBGATE_RUN_ID $JOBGATE_ATTEMPT $JOBGATE_FENCING_TOKEN $NODE"
beats=0
while [ $beats -lt 10 ] || [ -e "/shared/pin-$NODE" ] || [ -e /shared/pin-all ]; do
  echo "alive $me" >>/shared/journal
  beats=$((beats + 1))
  sleep 0.25
done
echo "end $me" >>/shared/journal
case "$JOBGATE_ATTEMPT$JOBGATE_RUN_ID" in 10*) exit 1;; esac
"""
WORKER = "worker"


@dataclass
class Work:
    """One process or thread. It surely ran from its first line to its last, even if it was then killed."""

    job: str
    run: str
    attempt: str
    token: str
    place: str
    first: int
    last: int
    ended: bool = False


class Loss(NamedTuple):
    """A wipe or a restore, between two lines."""

    began: int
    ended: int
    remembered: frozenset = frozenset()
    """The attempts, by run and number, that the restored copy knew enough of never to start again."""


def append(path, *words):
    with path.open("ab", buffering=0) as file:
        file.write(" ".join(map(str, words)).encode() + b"\n")


class Journal:
    def __init__(self):
        self.length = 0
        self._work = {}

    @property
    def work(self):
        return list(self._work.values())

    def add(self, line):
        event, instance, *facts = line.split()
        self.length += 1
        work = self._work.setdefault(instance, Work(*facts, first=self.length, last=self.length))
        work.last, work.ended = self.length, event == "end"

    def read_on(self, file):
        """Takes in the whole lines that are new."""
        while (line := file.readline()).endswith(b"\n"):
            self.add(line.decode())
        file.seek(-len(line), 1)
