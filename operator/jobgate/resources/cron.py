"""Cron expressions: cronsim, with the meaning that a CronJob gives to each field."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_SECOND = timedelta(seconds=1)
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def _day_field(field: str, whole: str) -> str:
    """A CronJob joins the two day fields with OR unless one is a bare star. cronsim takes `*/2` for a star too."""
    terms = field.split(",")
    if "*" in terms or "*/1" in terms:
        return "*"
    return ",".join(term.replace("*", whole) for term in terms)


class Cron:
    def __init__(self, expression: str) -> None:
        fields = MACROS.get(expression.strip().lower(), expression).replace("?", "*").upper().split()
        if len(fields) not in (5, 6):
            raise ValueError(
                f"{expression!r} must have five fields, or six with seconds first, or be one of {', '.join(MACROS)}"
            )
        *seconds, minute, hour, day, month, weekday = fields
        # An open step ends on Saturday. cronsim would go on to 7, which is Sunday again.
        weekday = re.sub(r"(^|,)([0-6]|[A-Z]{3})/", r"\1\2-6/", weekday)
        day, weekday = _day_field(day, "1-31"), _day_field(weekday, "0-6")
        self.either_day = "*" not in (day, weekday)
        try:
            parsed = CronSim(" ".join([*seconds, minute, hour, day, month, weekday]), _ANY_TIME)
        except CronSimError as error:
            raise ValueError(f"{expression!r} is not a cron expression: {str(error).lower()}") from None
        self.words = parsed.explain()
        # cronsim handles clock changes for five fields only, so it gets the minutes and we add the seconds.
        self._seconds = sorted(parsed.seconds)
        self._minutes = " ".join([minute, "*" if len(parsed.hours) == 24 else hour, day, month, weekday])

    def after(self, time: datetime, zone: str) -> datetime | None:
        start = (time.astimezone(UTC).replace(second=0, microsecond=0) - _SECOND).astimezone(ZoneInfo(zone))
        for minute in CronSim(self._minutes, start):
            # In the hour that repeats, cronsim can return the past.
            for second in self._seconds:
                if (tick := minute.astimezone(UTC) + second * _SECOND) > time:
                    return tick
        return None


parse_cron = lru_cache(maxsize=1024)(Cron)
