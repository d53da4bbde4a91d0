"""Converts between stored values and the bodies of the API. They are separate types, so each can change alone."""

from jobgate.core.model import stored
from jobgate.core.model.records import Run
from jobgate.protocol.records import RunBody
from jobgate.resources.base import Model


def body_of(body: type[stored.M], value: Model) -> stored.M:
    """Copies the fields that the body declares, and leaves out the others."""
    return stored.read(body, value.model_dump())


def record_of(body: RunBody) -> Run:
    """For the Client. The fields that only the operator needs get their defaults."""
    return stored.read(Run, body.model_dump())
