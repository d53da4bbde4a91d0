"""Values that the tests of schedules, slices and messages share."""

from datetime import UTC, datetime, timedelta

from jobgate.core.model.objects import JobDefinition, Meta
from jobgate.core.model.records import Attempt
from jobgate.core.triggers import slices
from jobgate.resources.definition import JobSpec
from jobgate.resources.run import Phase

SECOND, MINUTE, HOUR, DAY = (timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days"))
# A zone, and a day on which its clocks change: by an hour, half an hour or two, at midnight, or by a whole day.
CLOCK_CHANGES = [
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Chatham", "2026-04-05"),
    ("Pacific/Chatham", "2026-09-27"),
    ("America/Santiago", "2025-04-06"),
    ("America/Santiago", "2025-09-07"),
    ("America/Havana", "2025-11-02"),
    ("Antarctica/Troll", "2026-03-29"),
    ("Antarctica/Troll", "2026-10-25"),
    ("Pacific/Apia", "2011-12-30"),
]


def at(text):
    """In UTC, unless it has an offset."""
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


T0 = at("2026-01-01")


def hours(*pairs):
    return [(T0 + start * HOUR, T0 + end * HOUR) for start, end in pairs]


def job(name="job", uid="uid", generation=1, created=T0, status=None, **spec):
    template = {"spec": {"containers": [{"name": "main"}]}}
    meta = Meta("shop", name, uid, 1, generation, created)
    return JobDefinition(meta, JobSpec.model_validate({"template": template, **spec}), None, status or {})


class Walk:
    """One sliced job and its cursor."""

    def __init__(self, status=None, **spec):
        self.job = job(slices={"start": T0, "step": "1h", **spec}, status=status)
        self.spec = self.job.spec.slices
        self.cursor = slices.new_cursor(self.job, self.spec)

    def cut(self, now=T0 + 1000 * HOUR):
        if run := slices.next_slice(self.cursor, self.job, self.spec, now):
            self.cursor = slices.moved_past(self.cursor, run)
        return run

    def end(self, run, phase=Phase.SUCCEEDED, started=True):
        attempts = [Attempt(number=1, launch=1, token=1, bound_at=T0, started_at=T0)] if started else []
        self.cursor = slices.settle(self.cursor, run.id, run.but(phase=phase, attempts=attempts))

    def play(self, results):
        """A slice for each letter: succeeded, failed or still running."""
        for letter in results:
            run = self.cut()
            if letter != "r":
                self.end(run, Phase.SUCCEEDED if letter == "s" else Phase.FAILED)
        return self
