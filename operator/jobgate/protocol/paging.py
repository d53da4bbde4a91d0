"""Names a position in a list that is sorted by time and id."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from jobgate.resources.schemas import Matches

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

Page = Annotated[str, Matches("^[0-9]{1,13}:.{1,256}$", "must be the `next` of an earlier page")]


def page_after(time: datetime, id_: str) -> str:
    return f"{(time - _EPOCH) // _MILLISECOND}:{id_}"


def position(page: str | None) -> tuple[datetime, str] | None:
    milliseconds, _, id_ = (page or "").partition(":")
    return (_EPOCH + int(milliseconds) * _MILLISECOND, id_) if page else None
