"""The command that previews a schedule."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from jobgate.cli import arguments, output
from jobgate.cli.session import Session, with_session
from jobgate.client.errors import InvalidRequest, WrongState

if TYPE_CHECKING:
    from jobgate.resources.triggers import Schedule

commands = typer.Typer()


@commands.command("next")
@with_session
def next_times(
    session: Session,
    subject: Annotated[
        str,
        typer.Argument(
            metavar="JOB|EXPRESSION",
            help="A job's name, or in quotes a cron expression, a macro or '@every 90s'.",
            autocompletion=arguments.job_names,
        ),
    ],
    time_zone: Annotated[str | None, typer.Option(metavar="ZONE", help="An expression's zone. Default: UTC.")] = None,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Begin here, or this long from now.")] = None,
    count: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many times to show.")] = 5,
) -> None:
    """Preview when a schedule fires. An expression needs no cluster."""
    from jobgate.core.triggers import ticks
    from jobgate.resources.keys import JobKey

    if any(character in subject for character in " \t@*"):
        schedule, job_key = _of_expression(subject, time_zone or "UTC"), JobKey()
    elif time_zone:
        raise InvalidRequest("--time-zone goes with an expression; a job has its own")
    else:
        schedule, job_key = _of_job(session, subject), JobKey.of(session.client.namespace, subject)
    now, times = datetime.now(UTC), list[datetime]()
    time = arguments.instant("--after", after, ahead=True, zone=schedule.time_zone) or now
    while len(times) < count and (following := ticks.next_due(schedule, job_key, time)):
        times.append(time := following)

    words = ticks.describe(schedule)
    if delay := ticks.jitter(job_key, schedule):
        words += f"; jitter adds {output.briefly(delay)}"
    if session.printed_as_data({"description": words, "times": list(map(output.when, times))}):
        return
    output.say(words)
    if not times:
        output.note("it does not fire again")
        return
    zone = ZoneInfo(schedule.time_zone)
    output.table(
        [
            {"TIME": f"{time.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}"}
            | ({} if schedule.time_zone == "UTC" else {"UTC": output.when(time)})
            | {"FROM NOW": output.briefly(time - now) if time > now else output.ago(time)}
            for time in times
        ]
    )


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
    if job.spec is None or job.spec.schedule is None:
        raise WrongState(f"job {name} {'has no schedule' if job.spec else 'is invalid; jobgate status says why'}")
    if job.spec.suspend or (job.status and job.status.state == "Suspended"):
        output.note(f"{name} is suspended, so no tick runs until it is resumed")
    return job.spec.schedule
