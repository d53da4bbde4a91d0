"""What is left behind by a clock that was ahead, and has been set right."""

from dataclasses import dataclass
from datetime import datetime

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.run.lifecycle import CLOCK_SKEW
from jobgate.core.triggers import ticks
from jobgate.core.triggers.grid import Grid
from jobgate.resources.base import format_time


@dataclass(frozen=True)
class CursorAhead:
    """jobgate cannot tell which of two clocks was right, so a person decides whether the times come again."""

    message: str
    command: str


def cursor_ahead(job: JobDefinition, cursors: Cursors, now: datetime) -> CursorAhead | None:
    spec, target = job.spec, f"{job.meta.name} -n {job.meta.namespace}"
    if spec and spec.schedule and cursors.ticks and (tick := ticks.passed_over(cursors.ticks, now)):
        # A start at the next tick is an edit that leaves the times as they are.
        patch = f'{{"spec":{{"schedule":{{"start":"{format_time(tick)}"}}}}}}'
        return CursorAhead(
            f"no tick runs until after {format_time(cursors.ticks.through)}, since the schedule got there while a "
            "clock was ahead. If the clock is right now, edit the schedule to resume it",
            f"kubectl patch jobdefinition {target} --type merge -p '{patch}'",
        )
    if spec and spec.slices and (cursor := cursors.slices):
        # Not by the position, which a person may have moved into the future.
        end = max((end for _, end in (*cursor.done, *cursor.running)), default=now)
        if end > now + CLOCK_SKEW:
            start = Grid(spec.slices).floor(now - spec.slices.offset)
            return CursorAhead(
                f"the slices up to {format_time(end)} were run early, while a clock was ahead. "
                "If the clock is right now, move the cursor back to run them at their times",
                f"jobgate cursor {target} --set {format_time(start)}",
            )
    return None
