"""Cron expressions: cronsim, with the meaning that a CronJob gives to each field."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobgate.resources.limits import quoted

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
MAX_LENGTH = 400
_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_AROUND = (-_MINUTE, timedelta(0), timedelta(hours=3))
_YEARS_SEARCHED = 50
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def _day_field(field: str, whole: str) -> str:
    """A CronJob joins the two day fields with OR unless one is a bare star. cronsim treats `*/2` as a star too."""
    terms = field.split(",")
    if "*" in terms or "*/1" in terms:
        return "*"
    return ",".join(term.replace("*", whole) for term in terms)


class Cron:
    def __init__(self, expression: str) -> None:
        if len(expression) > MAX_LENGTH:
            raise ValueError(f"{quoted(expression)} is not a cron expression: it has over {MAX_LENGTH} characters")
        fields = MACROS.get(expression.strip().lower(), expression).replace("?", "*").upper().split()
        if len(fields) not in (5, 6):
            forms = f"five fields, or six with seconds first, or be one of {', '.join(MACROS)}"
            raise ValueError(f"{quoted(expression)} must have {forms}")
        # A CronJob ignores the empty terms of a list, as in `1,15,`.
        *seconds, minute, hour, day, month, weekday = (re.sub(",+", ",", field).strip(",") or field for field in fields)
        # A step with no end, such as `1/2`, ends on Saturday. cronsim would continue to 7, which is Sunday again.
        weekday = re.sub(r"(^|,)([0-6]|[A-Z]{3})/", r"\1\2-6/", weekday)
        day, weekday = _day_field(day, "1-31"), _day_field(weekday, "0-6")
        self.either_day = "*" not in (day, weekday)
        try:
            parsed = CronSim(" ".join([*seconds, minute, hour, day, month, weekday]), _ANY_TIME)
        except CronSimError as error:
            raise ValueError(f"{quoted(expression)} is not a cron expression: {str(error).lower()}") from None
        self.words = parsed.explain()
        # cronsim misses ticks around some clock changes. So it gets times without a zone, and _moments adds the zone.
        self._minutes = " ".join([minute, hour, day, month, weekday])
        self._seconds = [second * _SECOND for second in sorted(parsed.seconds)]
        once_a_day = len(parsed.hours) == len(parsed.minutes) == 1
        self.fixed_times = once_a_day or (len(parsed.hours) < 24 and "*" not in minute + hour)

    def after(self, time: datetime, zone: str) -> datetime | None:
        time, local = time.astimezone(UTC), ZoneInfo(zone)
        # If clocks are about to go back, an earlier time of day can occur a second time.
        earliest = min((time + shift).astimezone(local).replace(tzinfo=None) - shift for shift in _AROUND)
        found: list[datetime] = []
        for wall in CronSim(self._minutes, earliest.replace(second=0, microsecond=0) - _SECOND):
            if wall.year > time.year + _YEARS_SEARCHED:
                break
            moments = self._moments(wall, local)
            found += [moment + second for moment in moments for second in self._seconds if moment + second > time]
            if moments and moments[0] + self._seconds[-1] > time:
                break
        return min(found, default=None)

    def _moments(self, wall: datetime, zone: ZoneInfo) -> list[datetime]:
        """The UTC times of a local minute. If clocks skip or repeat that minute, a fixed time still fires once."""
        while True:
            first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
            if first <= second:
                return [first] if self.fixed_times or first == second else [first, second]
            if not self.fixed_times:
                return []
            wall += _MINUTE  # The clock jumps over this minute, so a fixed time fires right after the jump.


parse_cron = lru_cache(maxsize=1024)(Cron)
