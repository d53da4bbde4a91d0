"""The file that all work appends to. The order of its lines is the only clock that the judge needs."""

from dataclasses import dataclass
from typing import NamedTuple

# With INSTANCE, all containers of a pod and all their restarts are one piece of work, which spans the pauses between.
_WHO = """
me="${INSTANCE:-$(cat /proc/sys/kernel/random/uuid)} $JOBGATE_JOB $JOBGATE_RUN_ID $JOBGATE_ATTEMPT"
me="$me $JOBGATE_FENCING_TOKEN $NODE $JOBGATE_PARAM_SHARD$JOBGATE_SLICE_START"
"""
STEP_SCRIPT = f"""{_WHO}
echo "alive $me" >>/shared/journal
sleep 0.5
echo "alive $me" >>/shared/journal
"""
# It ends after BEATS beats, if that is positive, and is then restarted. After SIGTERM it works on for a second.
SIDECAR_SCRIPT = f"""{_WHO}
trap 'BEATS=5' TERM
while [ $BEATS -ne 0 ]; do
  echo "alive $me" >>/shared/journal
  BEATS=$((BEATS - 1))
  sleep 0.25
done
"""
# As PID 1 the shell ignores SIGTERM, so it works on through its grace period. It also stays while it is pinned.
POD_SCRIPT = f"""{_WHO}
beats=0
while [ $beats -lt 10 ] || [ -e "/shared/pin-$NODE" ] || [ -e /shared/pin-all ]; do
  echo "alive $me" >>/shared/journal
  beats=$((beats + 1))
  sleep 0.25
done
case "$JOBGATE_ATTEMPT$JOBGATE_RUN_ID" in $FAILING) echo "fail $me" >>/shared/journal; exit 1;; esac
echo "end $me" >>/shared/journal
"""
WORKER, HOLD, REMOTE = "worker", "hold", "remote"
BEGUN = "the command has begun"
HOLD_SCRIPT = f"""
me="$(cat /proc/sys/kernel/random/uuid) $JOB $JOBGATE_HOLDS 1 $JOBGATE_FENCING_TOKEN {HOLD} $SHARD"
echo "{BEGUN}"
beats=0
while [ $beats -lt 4 ] || [ -e "$SHARED/pin-$PIN" ]; do
  echo "alive $me" >>"$SHARED/journal"
  beats=$((beats + 1))
  sleep 0.25
done
echo "end $me" >>"$SHARED/journal"
"""
# The jobs with holdAfterFailure: one in pods, and one on workers.
CAREFUL_JOBS = ("upgrade", "patch")
# The jobs that govern existing work, and how many pods of one Job may run side by side.
EXISTING_JOBS = {"nightly": 1, "spread": 2, "task": 1}


def failing(job):
    """A shell pattern for the attempt's number and the run's id. It matches the attempts that must fail."""
    if job == "enrich":  # Some of its runs fail for good, so that the join after it is skipped.
        return "[12][0-2]*"
    return "[12][0-6]*" if job in CAREFUL_JOBS else "10*"


def existing_script(job, retries):
    """The journal takes such a pod's Job for its run, its name for its attempt, and its index for its key."""
    return f"""
JOBGATE_JOB={job} JOBGATE_RUN_ID=${{OWNER:-$POD}} JOBGATE_ATTEMPT=$POD JOBGATE_FENCING_TOKEN=none
JOBGATE_PARAM_SHARD=$JOB_COMPLETION_INDEX FAILING=never
{"mkdir /shared/tried-$JOBGATE_RUN_ID 2>/dev/null && FAILING='*'" * retries}
{POD_SCRIPT}"""


@dataclass
class Work:
    """One process or thread. It surely ran from its first line to its last, even if it was then killed."""

    job: str
    run: str
    attempt: str
    token: str
    place: str
    key: str = ""
    first: int = 0
    last: int = 0
    ended: bool = False
    failed: bool = False

    @property
    def in_pod(self):
        return self.place not in (WORKER, HOLD, REMOTE)


class Release(NamedTuple):
    """A person is about to release the hold that a failure has left."""

    line: int
    job: str
    key: str = ""


class Loss(NamedTuple):
    """A wipe or a restore, between two lines."""

    began: int
    ended: int
    remembered: frozenset = frozenset()
    """The attempts, by run and number, that the restored copy knew enough of never to start again."""


def append(path, *words):
    with path.open("ab", buffering=0) as file:
        file.write(" ".join(map(str, words)).encode() + b"\n")


def append_release(path, job, key):
    append(path, "release", job, key)


class Journal:
    def __init__(self):
        self.length = 0
        self.releases = []
        self._work = {}

    @property
    def work(self):
        return list(self._work.values())

    def add(self, line):
        event, *words = line.split()
        self.length += 1
        if event == "release":
            self.releases.append(Release(self.length, *words))
            return
        instance, *facts = words
        work = self._work.setdefault(instance, Work(*facts, first=self.length, last=self.length))
        work.last, work.ended, work.failed = self.length, event != "alive", event == "fail"

    def read_on(self, file):
        """Takes in the whole lines that are new."""
        while (line := file.readline()).endswith(b"\n"):
            self.add(line.decode())
        file.seek(-len(line), 1)
