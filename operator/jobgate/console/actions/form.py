"""The fields that several forms have, and the answer to a form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from jobgate.client.errors import InvalidRequest
from jobgate.console.page_request import PageRequest
from jobgate.resources.base import Model

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Done:
    message: str
    location: str | None = None
    preview: bool = False
    """Nothing was changed, and the form stays open."""
    details: Sequence[str] = ()
    plan: str | None = None
    """What the preview has shown. The browser sends it back to confirm exactly that."""


def preview(message: str, *details: str, plan: Model | None) -> Done:
    """With no plan, there is nothing to confirm."""
    return Done(message, preview=True, details=details, plan=plan.model_dump_json() if plan else None)


def wants_preview(request: PageRequest) -> bool:
    return bool(request.text("preview"))


def confirmed(request: PageRequest, kind: type[M]) -> M:
    try:
        return kind.model_validate_json(request.text("plan"))
    except ValidationError:
        raise InvalidRequest("this action needs a preview first") from None


def request_id(request: PageRequest) -> str | None:
    return request.text("request_id") or None


def reason(request: PageRequest) -> str | None:
    return request.text("reason") or None


def release_reason(request: PageRequest) -> str:
    if not request.text("stopped"):
        raise InvalidRequest("confirm that the work has stopped")
    return request.text("reason")
