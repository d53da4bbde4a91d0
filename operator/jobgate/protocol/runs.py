"""The bodies for runs, their logs, their holds and the answer to `why`."""

from typing import Annotated

from pydantic import Field

from jobgate.protocol.base import Input
from jobgate.protocol.records import RunBody
from jobgate.resources.base import Instant, Model
from jobgate.resources.keys import JobKey
from jobgate.resources.run import Phase


class RunPage(Model):
    runs: list[RunBody]
    """Without their definitions, message bodies and reported log lines. Get one by id for those."""
    next: str | None = None
    """Pass this as `page` for more."""


class AttemptLog(Model):
    attempt: int
    text: str


class Logs(Model):
    logs: list[AttemptLog]
    """The saved tail of each finished attempt's containers."""


class HoldBody(Model):
    run: str
    """Empty for a worker that has not yet said what it runs."""
    launch: int
    job: JobKey
    name: str
    labels: dict[str, str]
    token: int
    since: Instant
    worker: str | None = None
    """The worker's id, if the hold is for work that no record shows."""


class Holds(Model):
    holds: list[HoldBody]


class Justification(Input):
    reason: Annotated[str, Field(min_length=1, max_length=500)]


class ChainLink(Model):
    phase: Phase
    reason: str
    message: str
    id: str | None = None
    """This and the names are left out for a run in a namespace that the caller may not read."""
    namespace: str | None = None
    job: str | None = None
    name: str | None = None


class Explanation(Model):
    summary: str
    position: int | None = None
    """The run's place in line. 1 is next."""
    chain: list[ChainLink] = []
    """The run, what it waits for, and so on to the root blocker."""
    omitted: int = 0
    """Waiting runs left out of the chain, just before its last link."""
    commands: list[str] = []
    """What would unblock it."""
