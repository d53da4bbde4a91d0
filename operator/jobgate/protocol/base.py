"""What the bodies have in common."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from jobgate.resources.base import Model

MAX_BODY_BYTES = 1024 * 1024
# Well within what BSON and JSON can hold.
Count = Annotated[int, Field(ge=0, le=2**53)]
TriggerName = Literal["Request", "Schedule", "Slice", "Backfill", "Repair", "Messages", "After", "Events", "Existing"]
StepName = Literal["prepare", "main", "afterExecution"]


class Input(Model):
    model_config = ConfigDict(extra="forbid")


class Problem(Model):
    error: str
