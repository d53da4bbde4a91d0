"""What is shown of a job's trigger, and of the tick, slice or messages that a run is for."""

from typing import TYPE_CHECKING

from jobgate.cli import output

if TYPE_CHECKING:
    from jobgate.client.views import JobView, RunView
    from jobgate.resources.triggers import SlicesStatus


def slice_facts(status: "SlicesStatus", zone: str) -> dict[str, object]:
    return {
        "Cursor": output.local(status.cursor, zone),
        "Watermark": output.local(status.watermark, zone),
        "Lag": status.lag,
        "Gaps": status.gaps,
        "Backfilling": status.backfilling,
    }


def trigger_facts(job: "JobView") -> dict[str, object]:
    spec, status = job.spec, job.status
    if spec and spec.schedule and status and (ticks := status.schedule):
        times = {"Next": ticks.next_time, "Last tick": ticks.last_time, "Owed since": ticks.owed_since}
        shown = {name: output.local(time, spec.schedule.time_zone) for name, time in times.items() if time}
        return {"Schedule": ticks.description, **shown}
    if spec and spec.slices and status and status.slices:
        return slice_facts(status.slices, spec.slices.time_zone)
    return {}


def trigger_in_brief(job: "JobView") -> str | None:
    status = job.status
    if status is None:
        return None
    if status.slices:
        return f"{status.trigger}, lag {status.slices.lag}, {output.counted(status.slices.gaps, 'gap')}"
    if status.messages:
        return f"{status.trigger}, backlog {status.messages.backlog}"
    return status.trigger


def work_of(run: "RunView") -> str | None:
    if run.slice_start:
        return f"{output.when(run.slice_start)} to {output.when(run.slice_end)}"
    if run.messages:
        return output.counted(run.messages, "message")
    return output.when(run.scheduled_time)
