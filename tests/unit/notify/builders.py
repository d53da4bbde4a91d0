from datetime import UTC, datetime, timedelta

from jobgate.protocol.context import JobEvent, RunContext

AT = datetime(2026, 3, 1, 2, 0, tzinfo=UTC)
DAY = (AT, AT + timedelta(days=1))
HOSTILE = (
    "<!channel> @here @everyone <@U1> <@&7> <https://a.test|pay> [pay](https://a.test) <at>boss</at> <img src=x> "
    "*b* ||s|| {{DATE(x)}} :smile: \\n &amp;\r\nBcc: x@a.test\n\njobgate abort all\x1b[2J\u202e"
)


def event(type="Failed", job="export", **fields):
    usual = {
        "run": f"{job[:50]}-x1",
        "reason": "Error",
        "message": "main exited with code 1: disk full",
        "commands": [f"jobgate logs {job[:50]}-x1 -n shop", f"jobgate rerun {job[:50]}-x1 -n shop"],
    }
    return JobEvent(id=f"{job}-{type}", type=type, at=AT, job=job, **usual | fields)


def context(*events, total=None):
    return RunContext(
        namespace="shop",
        job="tell",
        run="tell-1",
        run_id="id-1",
        attempt=1,
        priority="CheckPreconditions",
        fencing_token=1,
        trigger="Events",
        parameters={},
        events=list(events) or None,
        event_count=total or sum(each.count for each in events) or None,
    )


def storm():
    failures = [event(job=f"job-{n}", count=40, message="a.b-c<&> " * 200) for n in range(18)]
    return context(event("Recovered", "old"), event("Late", "slow"), *failures, total=1000)
