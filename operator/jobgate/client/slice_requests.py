"""The rules and words that the command and the console share for backfills and cursor moves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.client.words import counted, some_of

if TYPE_CHECKING:
    from jobgate.client.views import JobView
    from jobgate.protocol.slices import BackfillMode, MovePreview
    from jobgate.resources.base import Span
    from jobgate.resources.triggers import Slices

TimeFormat = Callable[[datetime], str]
NOTHING_TO_RUN = "no slice of the range is missing, except those that are running or planned"


def slices_of(job: "JobView") -> "Slices":
    if job.spec is None or job.spec.slices is None:
        raise WrongState(f"job {job.name} {'has no slices' if job.spec else 'is invalid; jobgate status says why'}")
    return job.spec.slices


def check_start(mode: "BackfillMode", start: str | None, *, mode_field: str, start_field: str) -> None:
    if mode == "Rerun" and not start:
        raise InvalidRequest(f"{mode_field} needs {start_field}, so that the whole history does not run by mistake")


def ranges_in_words(ranges: Sequence["Span"], when: TimeFormat) -> str:
    return some_of([f"{when(start)} to {when(end)}" for start, end in ranges])


def dependent_in_words(by_job: Mapping[str, int], *, run_too: bool = True) -> Iterator[str]:
    """One sentence, or none if no slice of another job is affected."""
    if total := sum(by_job.values()):
        named = [f"{count:,} of {job}" for job, count in sorted(by_job.items(), key=lambda each: -each[1]) if count]
        effect = "run too" if run_too else "be left as a gap" if total == 1 else "be left as gaps"
        yield f"{counted(total, 'dependent slice')} would {effect}: {some_of(named, 10)}."


def move_in_words(move: "MovePreview", when: TimeFormat) -> Iterator[str]:
    yield f"The cursor would move from {when(move.cursor)} to {when(move.to)}."
    skip = "be skipped, and not count as missing" if move.restart else "be skipped, and count as missing"
    for slices, noun, effect in (
        (move.rerun, "slice", "run, whatever has run before"),
        (move.skipped, "slice", skip),
        (move.forgotten, "gap", "be forgotten"),
    ):
        if slices.total:
            yield f"{counted(slices.total, noun)} would {effect}: {ranges_in_words(slices.ranges, when)}."
    if not (move.rerun.total or move.skipped.total):
        yield "No slice would run again or be skipped."
    yield from dependent_in_words(move.downstream_slices)
    if move.in_future:
        yield f"That time is in the future. No new slice would run before {when(move.to)}."
