"""The bodies of the HTTP API that are not records or reports. The server and the Client share them."""

from typing import Annotated

from pydantic import ConfigDict, Field

from jobgate.core.model.records import Run
from jobgate.core.scheduling.ledger import Grant
from jobgate.resources.base import Model

MAX_BODY_BYTES = 1024 * 1024


class Input(Model):
    model_config = ConfigDict(extra="forbid")


class Problem(Model):
    error: str


class RunPage(Model):
    runs: list[Run]
    """Without their definitions, message bodies and reported log lines. Get one by id for those."""
    next: str | None = None
    """Pass this as `page` for more."""


class AttemptLog(Model):
    attempt: int
    text: str


class Logs(Model):
    logs: list[AttemptLog]
    """The saved tail of each finished attempt's containers."""


class Holds(Model):
    holds: list[Grant]


class Justification(Input):
    reason: Annotated[str, Field(min_length=1, max_length=500)]


class ReportReply(Model):
    stop: bool
    """The run has been aborted or has timed out, and the job should end."""
