"""Turns a CronJob into a JobDefinition that behaves the same, and says where it does not."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import ValidationError

from jobgate.core.executors.pod.template import without_nulls
from jobgate.protocol.errors import Denied
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, describe_errors, format_duration
from jobgate.resources.cron import parse_cron
from jobgate.resources.definition import JobSpec
from jobgate.resources.triggers import Schedule
from jobgate.tools.cronjob import BatchJobSpec, CronJob, CronJobSpec

# Takeover sets this annotation to the generation that its suspension gives the CronJob. After any edit, the two differ.
_SUSPENDED_AT = f"{names.GROUP}/suspended-by-takeover"
# Labels and annotations that would make a deployment tool think that it owns the new object, and perhaps prune it.
_OWNERSHIP = re.compile(
    r"""
      app\.kubernetes\.io/(instance|managed-by)
    | argocd\.argoproj\.io/(instance|tracking-id|installation-id)
    | helm\.sh/chart | meta\.helm\.sh/.*
    | (kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace)
    | kubectl\.kubernetes\.io/last-applied-configuration | applyset\.kubernetes\.io/part-of
    """,
    re.VERBOSE,
)
_GO_UNITS = {"h": 3600, "ms": 0.001, "m": 60, "s": 1}
_GO_TERM = rf"(\d{{1,9}}(?:\.\d+)?)({'|'.join(_GO_UNITS)})"
_MAX_CONCURRENT, _MAX_RETRIES, _MAX_KEPT = 1000, 100, 1000


@dataclass(frozen=True)
class Conversion:
    definition: Json
    differences: list[str]
    stays_suspended: bool
    """The CronJob is switched off, so the job is not meant to run either."""


def convert(raw: Json, main_container: str | None = None) -> Conversion:
    """Returns a suspended definition. If a field has no equivalent, raises Denied with the field's name."""
    body = without_nulls(raw)
    assert isinstance(body, dict)
    notes: list[str] = []
    try:
        cronjob = CronJob.model_validate(body)
        spec = _spec(cronjob.spec, body["spec"]["jobTemplate"]["spec"]["template"], main_container, notes)
        JobSpec.model_validate(spec)
    except ValidationError as error:
        raise Denied(describe_errors(error)) from None
    given = cronjob.metadata
    if stays_suspended := is_switched_off(body):
        notes.insert(0, "The CronJob is suspended, so takeover leaves the job suspended, unless you give it --resume.")
    labels = {key: value for key, value in given.labels.items() if not _OWNERSHIP.fullmatch(key)}
    if dropped := sorted(given.labels.keys() - labels.keys()):
        notes.append(f"These labels are left out, or a deployment tool might delete the job: {', '.join(dropped)}.")
    annotations = {
        key: value for key, value in given.annotations.items() if key != _SUSPENDED_AT and not _OWNERSHIP.fullmatch(key)
    }
    metadata = _given(name=given.name, namespace=given.namespace, labels=labels, annotations=annotations)
    definition = {"apiVersion": names.API_VERSION, "kind": kinds.JOB_DEFINITION.name, "metadata": metadata}
    return Conversion({**definition, "spec": spec}, notes, stays_suspended)


def suspension(cronjob: Json) -> Json:
    """The patch that suspends a live CronJob, so that a takeover which is run again knows who did it."""
    generation = str(cronjob["metadata"]["generation"] + 1)
    return {"metadata": {"annotations": {_SUSPENDED_AT: generation}}, "spec": {"suspend": True}}


def is_switched_off(cronjob: Json) -> bool:
    """Whether something other than takeover has suspended the CronJob."""
    meta = cronjob["metadata"]
    by_takeover = meta.get("annotations", {}).get(_SUSPENDED_AT) == str(meta.get("generation"))
    return bool(cronjob["spec"].get("suspend")) and not by_takeover


def start_after(schedule: Schedule, last_tick: datetime) -> datetime:
    """The schedule's start that skips the CronJob's last tick, but no later tick."""
    # An interval is counted from the start, as the CronJob counted it from its last tick.
    start = last_tick + (schedule.every or timedelta(seconds=1))
    return max(start, schedule.start or start)


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(timedelta(seconds=max(1, seconds)))


def _capped(field: str, value: int, most: int, notes: list[str]) -> int:
    if value > most:
        notes.append(f"{field} is {value}, and becomes {most}, the maximum in jobgate.")
    return min(value, most)


def _spec(cronjob: CronJobSpec, template: Json, main_container: str | None, notes: list[str]) -> Json:
    job = cronjob.job_template.spec
    _refuse_what_has_no_equivalent(job)
    main = _main_container(job, main_container, notes)
    if cronjob.job_template.metadata.labels or cronjob.job_template.metadata.annotations:
        notes.append("No Job object is made, so jobTemplate's labels and annotations are left out. The pod's are kept.")
    if job.active_deadline_seconds is not None:
        notes.append(
            "activeDeadlineSeconds limited all attempts together. timeouts.execution limits each one, from when it "
            "starts, and one that times out is retried."
            if job.backoff_limit
            else "activeDeadlineSeconds counted from the Job's start. timeouts.execution counts from the container's."
        )
    if job.ttl_seconds_after_finished is not None:
        notes.append("ttlSecondsAfterFinished is left out: history keeps finished pods by their number.")
    return _given(
        suspend=True,
        schedule=_schedule(cronjob, notes),
        **_concurrency(cronjob, notes),
        timeouts=_given(execution=_duration(job.active_deadline_seconds)),
        retry=_retry(cronjob, main, notes),
        history={
            "succeeded": _capped("successfulJobsHistoryLimit", cronjob.successful_jobs_history_limit, _MAX_KEPT, notes),
            "failed": _capped("failedJobsHistoryLimit", cronjob.failed_jobs_history_limit, _MAX_KEPT, notes),
        },
        mainContainer=main if len(job.template.spec.containers) > 1 else None,
        template=_template(template, notes),
    )


def _refuse_what_has_no_equivalent(job: BatchJobSpec) -> None:
    usual = BatchJobSpec(template=job.template)
    one_pod = "a run is one pod. To split work, use slices or messages with maxConcurrent"
    causes = {
        "completions": job.completions not in (None, 1) and one_pod,
        "parallelism": (job.parallelism == 0 or (job.parallelism > 1 and job.completions is None)) and one_pod,
        "completionMode": job.completion_mode != usual.completion_mode and one_pod,
        "backoffLimitPerIndex": job.backoff_limit_per_index is not None and one_pod,
        "maxFailedIndexes": job.max_failed_indexes is not None and one_pod,
        "successPolicy": job.success_policy and one_pod,
        "selector": (job.selector or job.manual_selector) and "jobgate finds its pods by labels of its own",
        "managedBy": job.managed_by != usual.managed_by and "no Job is made for another controller to run",
        "suspend": job.suspend and "no Job is made for another controller to resume",
    }
    for field, cause in causes.items():
        if cause:
            raise Denied(f"spec.jobTemplate.spec.{field} has no equivalent: {cause}")


def _main_container(job: BatchJobSpec, named: str | None, notes: list[str]) -> str:
    containers = [each.name for each in job.template.spec.containers]
    if len(containers) == 1:
        return containers[0]
    if named is None or named not in containers:
        advice = "name the one that does the work with --main-container"
        raise Denied(f"its containers are {', '.join(containers)}; {advice}")
    notes.append(f"Only container {named} decides the result. The others are stopped when it ends.")
    return named


def _schedule(cronjob: CronJobSpec, notes: list[str]) -> Json | None:
    text, zone = " ".join(cronjob.schedule.split()), cronjob.time_zone
    if prefixed := re.fullmatch(r"(?:CRON_)?TZ=(\S+) (.*)", text):
        if zone not in (None, prefixed[1]):
            raise Denied(f"spec.schedule is in {prefixed[1]}, but spec.timeZone is {zone}; keep one")
        zone, text = prefixed.groups()
    catching_up = _given(catchUp="Latest", startingDeadline=_duration(cronjob.starting_deadline_seconds))
    if text.startswith("@every"):
        return {"every": _interval(text), **catching_up}
    if not text.startswith("@") and len(text.split()) != 5:
        raise Denied(f"spec.schedule: {text!r} must have five fields, or be a macro such as @daily")
    try:
        cron = parse_cron(text)
    except ValueError as error:
        if not _names_no_date(text):
            raise Denied(f"spec.schedule: {error}") from None
        notes.append(f"{text!r} matches no date, so the job has no schedule. Start it with jobgate run.")
        return None
    if zone is None:
        notes.append("The CronJob used the zone of the kube-controller-manager. If that is not UTC, set timeZone.")
    elif cron.fixed_times and zone not in ("UTC", "Etc/UTC"):
        notes.append("A time that a clock change skips or repeats runs once. The CronJob left it out, or ran it twice.")
    return {"cron": text, "timeZone": zone or "UTC", **catching_up}


def _interval(text: str) -> str | None:
    if not re.fullmatch(f"@every ({_GO_TERM})+", text):
        raise Denied(f"spec.schedule: {text!r} must give a duration such as 1h30m")
    return _duration(sum(float(count) * _GO_UNITS[unit] for count, unit in re.findall(_GO_TERM, text)))


def _names_no_date(text: str) -> bool:
    """Whether the date does not exist, such as 31 February. That is usual for a CronJob that is started by hand."""
    try:
        minute, hour, day, month, weekday = text.split()
        parse_cron(f"{minute} {hour} {day} * {weekday}")
        parse_cron(f"* * * {month} *")
    except ValueError:
        return False
    return True


def _concurrency(cronjob: CronJobSpec, notes: list[str]) -> Json:
    if cronjob.concurrency_policy == "Allow":
        notes.append(
            f"concurrencyPolicy is Allow, so up to {_MAX_CONCURRENT} runs may overlap. Lower maxConcurrent to limit it."
        )
        return {"maxConcurrent": _MAX_CONCURRENT, "whenBusy": "Queue"}
    if cronjob.concurrency_policy == "Replace":
        notes.append("A new run starts only once the one that it replaces has stopped.")
        return {"maxConcurrent": 1, "whenBusy": "Replace"}
    return {"maxConcurrent": 1, "whenBusy": "Reject"}


def _retry(cronjob: CronJobSpec, main: str, notes: list[str]) -> Json:
    job = cronjob.job_template.spec
    if not job.backoff_limit:
        return {}
    if job.template.spec.restart_policy == "OnFailure":
        notes.append("restartPolicy was OnFailure. Each retry now gets a new pod, and so empty emptyDir volumes.")
    return _given(
        limit=_capped("backoffLimit", job.backoff_limit, _MAX_RETRIES, notes),
        delay="10s",
        backoff=2,
        maxDelay="6m",
        # A Job that waits to retry is still active, and blocks the next tick.
        keepHold=cronjob.concurrency_policy != "Allow",
        fatalExitCodes=_fatal_exit_codes(job, main, notes),
    )


def _fatal_exit_codes(job: BatchJobSpec, main: str, notes: list[str]) -> list[int]:
    actions: dict[int, str] = {}
    for number, rule in enumerate(job.pod_failure_policy.rules, 1):
        codes = rule.on_exit_codes
        on_main = codes is not None and codes.container_name in (None, main)
        if codes and on_main:
            for code in range(1, 256):
                if (code in codes.values) == (codes.operator == "In"):
                    actions.setdefault(code, rule.action)  # The first rule that matches decides.
        if rule.action != "Count" and not (on_main and rule.action == "FailJob"):
            notes.append(f"podFailurePolicy rule {number} ({rule.action}) is left out: such a failure uses an attempt.")
    return sorted(code for code, action in actions.items() if action == "FailJob")


def _template(template: Json, notes: list[str]) -> Json:
    if re.search(r"job-name|controller-uid", json.dumps(template["spec"])):
        notes.append(f"The pod mentions a Job's labels, which it no longer gets. It has {names.RUN_LABEL} instead.")
    metadata = template.get("metadata", {})
    return _given(
        metadata=_given(labels=metadata.get("labels"), annotations=metadata.get("annotations")),
        spec={key: value for key, value in template["spec"].items() if key != "restartPolicy"},
    )
