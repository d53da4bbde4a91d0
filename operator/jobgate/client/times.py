"""Times as people type them, in the command and the console. Every start of the command imports this: keep it light."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from jobgate.client.errors import InvalidRequest
from jobgate.resources.limits import quoted


def _interpretations(text: str, ahead: bool, zone: str) -> list[datetime]:
    """Always two, because a local time can occur twice when clocks change."""
    from jobgate.resources.base import parse_duration

    if text == "now":
        return [datetime.now(UTC)] * 2
    if text.endswith(tuple("dhms")):
        return [datetime.now(UTC) + parse_duration(text) * (1 if ahead else -1)] * 2
    # Python would read the offset in 2027-01-05+02:00 as the time of day.
    time = datetime.fromisoformat(re.sub(r"^(\d{4}-?\d\d-?\d\d) ?(?=[-+Z])", r"\1T00:00", text.upper()))
    return [time.replace(tzinfo=time.tzinfo or ZoneInfo(zone), fold=fold) for fold in (0, 1)]


def instant(field: str, text: str | None, *, ahead: bool = False, zone: str = "UTC") -> datetime | None:
    """Parses a duration from now, or a time. A time without an offset is in `zone`."""
    from jobgate.resources.base import in_utc

    if text is None:
        return None
    try:
        interpretations = _interpretations(text, ahead, zone)
    except ValueError:
        expected = "a duration such as 2h, or a time such as 2027-01-05T08:00Z"
        raise InvalidRequest(f"{field}: {quoted(text)} is not {expected}") from None
    try:
        one, other = map(in_utc, interpretations)
    except ValueError as error:
        raise InvalidRequest(f"{field}: {quoted(text)} {error}") from None
    if one != other and ":" in text:
        cause = "occurs twice" if one < other else "does not exist"
        raise InvalidRequest(f"{field}: {text} {cause} in {zone}, because the clocks change; add an offset")
    return one


def local_time(time: datetime, zone: str) -> str:
    """Has an offset only if the time occurs twice in the zone, so that `instant` reads it back as the same time."""
    local = time.astimezone(ZoneInfo(zone))
    occurs_once = local.replace(fold=0).utcoffset() == local.replace(fold=1).utcoffset()
    return (local.replace(tzinfo=None) if occurs_once else local).isoformat(" ", "seconds")
