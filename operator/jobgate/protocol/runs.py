"""The bodies for runs, their logs, their holds and the answer to `why`."""

from typing import Annotated

from pydantic import Field

from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.records import RunBody, WaitBody
from jobgate.resources.base import Instant, Model
from jobgate.resources.keys import JobKey
from jobgate.resources.run import Phase


class RunPage(Model):
    runs: list[RunBody]
    """Definitions, message bodies and reported log lines are left out. To see them, get a run by its id."""
    next: str | None = None
    """Pass this as `page` to get the next page."""


class Queue(Model):
    runs: list[RunBody]
    """The next in line comes first. They are shortened as in a list of records."""


class Chain(Model):
    runs: list[RunBody]
    """Every run of the chain that the run belongs to, reruns too, oldest first. They are shortened as in a list."""
    latest: dict[str, str]
    """For the run's job and each job after it that has a record, the id of the run that counts. Parents come first."""
    waiting: list[str]
    """The jobs after the run whose next record is still to be made."""
    result: Phase | None = None
    """Set once the run and all runs after it have ended. It is Succeeded only if all of `latest` succeeded."""


class AttemptLog(Model):
    attempt: int
    text: str


class Logs(Model):
    logs: list[AttemptLog]
    """The saved log of each finished attempt's containers."""


class LiveLogs(Model):
    steps: dict[str, str]
    """The last lines of each step that has started. Empty if the run has no pod."""


class HoldBody(Model):
    run: str
    """The run's id. It is empty for a worker that has not reported its runs yet."""
    launch: int
    job: JobKey
    name: str
    labels: dict[str, str]
    parameters: dict[str, str] = {}
    """The run's parameters. If they are not known, this is empty and the hold counts under every key."""
    token: int
    since: Instant
    worker: str | None = None
    """The worker's id, if the hold is for work that has no record."""


class Holds(Model):
    holds: list[HoldBody]


class Justification(ActionRequest):
    reason: Annotated[str, Field(min_length=1, max_length=500)]


class ChainLink(Model):
    phase: Phase
    reason: str
    message: str
    id: str | None = None
    """The id, namespace, job and name are left out if the caller may not read the run's namespace."""
    namespace: str | None = None
    job: str | None = None
    name: str | None = None


class Explanation(Model):
    summary: str
    position: int | None = None
    """The run's position in the queue. 1 is next."""
    chain: list[ChainLink] = []
    """The run, then the run that it waits for, and so on. The last entry is the root cause."""
    omitted: int = 0
    """How many waiting runs are left out of the chain, just before its last entry."""
    commands: list[str] = []
    """Commands that would unblock the run."""
    waits: list[WaitBody] = []
    """The run's waits that are over, oldest first."""
    omitted_waits: int = 0
    """How many waits are left out of the middle of a long list."""
