"""The command that previews a schedule."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

from jobgate.cli import arguments, output
from jobgate.cli.arguments import argument, job_names
from jobgate.cli.session import Commands, Session, option
from jobgate.client.errors import InvalidRequest, WrongState

if TYPE_CHECKING:
    from jobgate.resources.triggers import Schedule

commands = Commands()

_SUBJECT = "A job's name, or in quotes a cron expression, a macro or '@every 90s'."


@commands.add("next")
def next_times(
    session: Session,
    subject: Annotated[str, argument("JOB|EXPRESSION", _SUBJECT, job_names)],
    time_zone: Annotated[str | None, option("--time-zone ZONE", "An expression's zone. Default: UTC.")] = None,
    after: Annotated[str | None, option("--after TIME", "Begin at this time, or this long from now.")] = None,
    count: Annotated[int, option("--count N", "How many times to show.", min=1, max=1000)] = 5,
) -> None:
    """Preview when a schedule fires. An expression needs no cluster."""
    from jobgate.core.triggers import ticks
    from jobgate.resources.keys import JobKey

    if any(character in subject for character in " \t@*"):
        schedule, job_key = _of_expression(subject, time_zone or "UTC"), JobKey()
    elif time_zone:
        raise InvalidRequest("--time-zone requires an expression; a job has its own time zone")
    else:
        schedule, job_key = _of_job(session, subject), JobKey.of(session.client.namespace, subject)
    now, times = datetime.now(UTC), list[datetime]()
    time = arguments.instant("--after", after, ahead=True, zone=schedule.time_zone) or now
    while len(times) < count and (following := ticks.next_due(schedule, job_key, time)):
        times.append(time := following)

    description = ticks.describe(schedule)
    if delay := ticks.jitter(job_key, schedule):
        description += f"; jitter adds {output.briefly(delay)}"
    if session.printed_as_data({"description": description, "times": list(map(output.when, times))}):
        return
    output.say(description)
    if not times:
        output.note("it does not fire again")
        return
    session.print_table([_row(time, schedule.time_zone, now) for time in times], optional=["UTC"])


def _row(time: datetime, zone: str, now: datetime) -> output.Row:
    return {
        "TIME": f"{time.astimezone(ZoneInfo(zone)):%a %Y-%m-%d %H:%M:%S %Z}",
        "UTC": None if zone == "UTC" else output.when(time),
        "FROM NOW": output.briefly(time - now) if time > now else output.ago(time),
    }


def _of_expression(text: str, zone: str) -> "Schedule":
    from jobgate.client.checks import valid
    from jobgate.resources.triggers import Schedule

    if text.startswith("@every"):
        return valid(Schedule, every=text.removeprefix("@every").strip(), timeZone=zone)
    if "TZ=" in text:
        raise InvalidRequest("give the zone with --time-zone, not in the expression")
    return valid(Schedule, cron=text, timeZone=zone)


def _of_job(session: Session, name: str) -> "Schedule":
    job = session.client.job(name)
    if job.spec and job.spec.after:
        first = f"its chain begins with the first job that this shows: {session.command('graph', name)}"
        raise WrongState(f"job {name} has no schedule. It runs after {', '.join(job.spec.after.jobs)}, and {first}")
    if job.spec is None or job.spec.schedule is None:
        raise WrongState(f"job {name} {'has no schedule' if job.spec else 'is invalid; jobgate status says why'}")
    if job.spec.suspend or (job.status and job.status.state == "Suspended"):
        output.note(f"{name} is suspended, so no tick runs until it is resumed")
    return job.spec.schedule
