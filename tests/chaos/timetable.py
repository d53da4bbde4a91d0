"""The jobs that the clock starts, and the checks on them. These share no code with the operator.

They are in the long form only, since their pods would slow the short one down.
"""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from tests.chaos.journal import REMOTE, STEP_SCRIPT
from tests.chaos.judge import Rule

STEPPED, REMOTE_JOB, POLL = "publish", "crawl", "poll"
PARENT, CHILD, NOTIFY = "extract", "rollup", "tell"
# The seconds between two ticks, and in one slice.
TICKS = {STEPPED: 40, REMOTE_JOB: 40, POLL: 3}
STEPS = {PARENT: 30, CHILD: 60}
ON_WORKERS = (POLL, CHILD)
# `poll` is nearly always waiting, and needs no pod. So it would start at once if another's hold were freed too early.
CONSTRAINT = Rule("timetable", set(TICKS))
RULES = (CONSTRAINT, *(Rule(job, {job}, 1) for job in TICKS | STEPS))


def stamp(time):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def _now():
    return datetime.now(UTC).replace(microsecond=0)


class Timetable:
    def __init__(self, ns, api, outside, template):
        """`template` makes a pod that writes to the journal."""
        self.start, self.end = _now() - timedelta(seconds=STEPS[CHILD]), None
        self._ns, self._api = ns, api
        secret = {"url": f"json://{outside.address}/chat"}
        ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}, "stringData": secret})
        ns.constraint(CONSTRAINT.name, jobs=sorted(CONSTRAINT.jobs))
        retry, step = {"retry": {"limit": 1, "delay": "1s"}}, {"command": ["sh", "-c", STEP_SCRIPT]}
        events = {"jobs": [STEPPED, REMOTE_JOB], "types": ["Succeeded", "Failed"], "interval": "30s"}
        specs = {
            NOTIFY: {"notify": {"secret": "chat"}, "events": events},
            STEPPED: {"template": template(STEPPED, sidecar_beats=12), "prepare": step, "afterExecution": step},
            REMOTE_JOB: {"remote": {"url": f"http://{outside.address}/jobs/", "pollInterval": "1s"}},
            PARENT: {"template": template(PARENT), **retry},
            **{job: {"worker": {}, "parameters": {"shard": ""}, **retry} for job in ON_WORKERS},
        }
        for job, seconds in TICKS.items():
            specs[job] |= {"schedule": {"every": f"{seconds}s"}}
        for job, seconds in STEPS.items():
            after = {"after": [PARENT]} if job == CHILD else {}
            specs[job] |= {"slices": {"start": stamp(self.start), "step": f"{seconds}s", **after}}
        for job, spec in specs.items():
            ns.create("JobDefinition", job, spec | {"history": {"succeeded": 1, "failed": 1}})
        self.began = datetime.now(UTC)

    def stop(self):
        self.end = _now()
        for job in TICKS | STEPS:
            trigger = "schedule" if job in TICKS else "slices"
            self._ns.patch("JobDefinition", job, {"spec": {trigger: {"end": stamp(self.end)}}})

    def fill_gaps(self):
        """As a person would, since faults end some slices. Returns the jobs that still lack a slice."""
        shown = {job: self._ns.get("JobDefinition", job).get("status", {}).get("slices", {}) for job in STEPS}
        for job in (job for job in STEPS if shown[job].get("gaps")):
            with suppress(httpx.TransportError):
                self._api.post(f"{self._ns.name}/jobs/{job}/backfills", json={"mode": "Gaps"})
        return [f"{job} lacks slices: {it}" for job, it in shown.items() if it.get("watermark", "") < stamp(self.end)]


def counts(work, notifications):
    attempts = Counter(each.job for each in work)
    return {
        "attempts with steps and a sidecar that restarts": attempts[STEPPED],
        "attempts on a remote executor": sum(each.place == REMOTE for each in work),
        "attempts of ticks on workers": attempts[POLL],
        "attempts of slices in pods": attempts[PARENT],
        "attempts of dependent slices": attempts[CHILD],
        "notifications": len(notifications),
    }


def _times(first, last, seconds):
    """Without `last`."""
    return [first + timedelta(seconds=each) for each in range(0, int((last - first).total_seconds()), seconds)]


def wrong_ticks(records, since):
    """Each tick after `since`, the last wipe or restore, is in exactly one record."""
    for job, seconds in TICKS.items():
        ticked = (each for each in records if each["job"] == job and each.get("scheduledTime"))
        ranges = [(each["scheduledTime"], each.get("skippedThrough") or each["scheduledTime"]) for each in ticked]
        found = Counter(tick for first, last in ranges for tick in (*_times(first, last, seconds), last))
        first = datetime.fromtimestamp((since.timestamp() // seconds + 1) * seconds, UTC)
        for tick in _times(first, max(found, default=first) + timedelta(seconds=1), seconds) if found else ():
            if found[tick] != 1:
                yield f"{'doubled' if found[tick] else 'lost'} tick: {job} has {found[tick]} records for {stamp(tick)}"


def wrong_slices(work, start, end):
    """By the journal, in which a slice's key is its start."""
    successes = [each for each in work if each.job in STEPS and each.ended and not each.failed]
    for job, seconds in STEPS.items():
        done = {each.key for each in successes if each.job == job}
        for missing in sorted(set(map(stamp, _times(start, end, seconds))) - done):
            yield f"lost slice: {job} never succeeded for {missing}"
    for child in (each for each in work if each.job == CHILD):
        first = datetime.fromisoformat(child.key)
        needed = map(stamp, _times(first, min(end, first + timedelta(seconds=STEPS[CHILD])), STEPS[PARENT]))
        done = {each.key for each in successes if each.job == PARENT and each.last < child.first}
        if missing := sorted(set(needed) - done):
            yield f"early slice: {child} began before {PARENT} had succeeded for {missing}"


def unsent_notifications(records, notifications):
    succeeded = sum((each["job"], each["phase"]) == (NOTIFY, "Succeeded") for each in records)
    if succeeded > len(notifications):
        yield f"lost notification: {succeeded} runs of {NOTIFY} succeeded, but {len(notifications)} arrived"
