"""Reads a Job's attributes into a definition, with the checks that the API server would make."""

import inspect
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from jobgate.client.checks import name_of
from jobgate.client.errors import InvalidRequest
from jobgate.protocol.workers import NewJob
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, describe_errors
from jobgate.resources.definition import JobSpec, WhenBusy
from jobgate.resources.run import PARAMETER_NAME
from jobgate.resources.selector import Requirement
from jobgate.resources.triggers import Events
from jobgate.sdk.job import Job
from jobgate.sdk.loading import load
from jobgate.sdk.names import is_job, job_name

_SETTINGS = list(Job.__annotations__)
_STEPS = ["prepare", "execute", "after_execution", "on_error"]
# Names that users may try, and that differ too much from the real settings to be found as misspellings.
_SYNONYMS = {
    **dict.fromkeys(("retries", "max_retries", "retry_limit", "retry_delay"), "retry"),
    **dict.fromkeys(("catch_up", "starting_deadline", "jitter"), "schedule"),
    "concurrency": "max_concurrent",
    "hold_on_failure": "hold_after_failure",
    "interval": "every",
    "required_params": "required_parameters",
    "messages": "topic",
}
# Names such as query_parameters, delete_after and log_lines are close to these settings only by chance.
_BEGINNINGS = {"required_parameters": "requi", "late_after": "late", "log_size": "log_siz", "log_link": "log_link"}
# Classes use these words for attributes of their own too, so the value decides.
_COMMON_WORDS = ("after", "events")
_LISTS = (list, tuple, set, frozenset)


def definition_of(job: Job) -> NewJob:
    """The definition is for a job that runs on workers."""
    if not isinstance(job, Job):
        hint = f"; write {job.__name__}()" if isinstance(job, type) and issubclass(job, Job) else ""
        raise InvalidRequest(f"{job!r} is not an instance of jobgate.Job{hint}")
    kind = type(job).__name__
    try:
        _check_spelling(type(job))
        _check_steps(job)
        given = {name: getattr(job, name) for name in _SETTINGS if _is_set(job, name)}
        name, labels = given.pop("name") if "name" in given else job_name(job), given.pop("labels", {})
        spec = JobSpec.model_validate(_nested(given), extra="forbid")
        definition = NewJob(name=name, labels=labels, spec=spec)
        _check_rules(definition)
    except ValidationError as error:
        cause = describe_errors(error).replace("Extra inputs are not permitted", "there is no such setting")
        raise InvalidRequest(f"{kind}: {cause}") from None
    except ValueError as error:
        raise InvalidRequest(f"{kind}: {error}") from None
    return definition


def manifest(target: str, image: str | None, namespace: str | None = None) -> Json:
    """With no image, the job runs on workers. Fields that the class does not set are left to their defaults."""
    definition = definition_of(load(target))
    spec = definition.spec.model_dump(mode="json", exclude_none=True, exclude_unset=True)
    if image is not None:
        del spec["worker"]
        container = {"name": "main", "image": image, "command": ["jobgate", "exec", target]}
        spec["template"] = {"spec": {"containers": [container]}}
    namespace = namespace and name_of("namespace", namespace)
    metadata = {"name": definition.name, "namespace": namespace, "labels": definition.labels}
    return {
        "apiVersion": names.API_VERSION,
        "kind": kinds.JOB_DEFINITION.name,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": spec,
    }


def _is_set(job: Job, name: str) -> bool:
    value = getattr(job, name)
    if name not in _COMMON_WORDS or value is None:
        return value is not None
    if name == "events" and value is not getattr(type(job), name):
        return _can_only_be(name, value)  # An instance may collect things in self.events.
    return is_job(value) or isinstance(value, (str, type, Mapping, *_LISTS))


def _can_only_be(setting: str, value: object) -> bool:
    """Whether the value makes sense only for this setting, which is one of the common words."""
    if setting == "events" and isinstance(value, Mapping):
        return bool(value.keys() & Events.model_fields.keys())
    return any(map(is_job, _as_list(value)))


def _may_mean(setting: str, name: str, value: object) -> bool:
    return (
        _can_only_be(setting, value)
        if setting in _COMMON_WORDS
        else to_snake(name).startswith(_BEGINNINGS.get(setting, ""))
    )


def _check_spelling(kind: type[Job]) -> None:
    """A class may have attributes of its own, but a misspelt setting or step must not be silently ignored."""
    unwritten = [step for step in _STEPS if getattr(kind, step) is getattr(Job, step)]
    for name in dir(kind):
        if name.startswith("_") or name.isupper() or hasattr(Job, name):
            continue
        if callable(getattr(kind, name, None)):
            steps = [step for step in unwritten if not name.startswith(f"{step}_")]
            similar = get_close_matches(to_snake(name), steps, 1, 0.8)
        else:
            settings = [each for each in _SETTINGS if _may_mean(each, name, getattr(kind, name, None))]
            similar = [_SYNONYMS[name]] if name in _SYNONYMS else get_close_matches(to_snake(name), settings, 1, 0.8)
        if similar:
            raise ValueError(f"{name} means nothing to jobgate; use {similar[0]}, or call it _{name} if it is your own")


def _check_steps(job: Job) -> None:
    if getattr(job.execute, "__func__", None) is Job.execute:
        raise ValueError("it needs a method execute(self, ctx)")
    for step in _STEPS:
        method, arguments = getattr(job, step), ("ctx", "error") if step == "on_error" else ("ctx",)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise ValueError(f"{step} has a yield, so calling it would run none of its code")
        try:
            inspect.signature(method).bind(*arguments)
        except TypeError:
            raise ValueError(f"{step} must be a method that takes (self, {', '.join(arguments)})") from None


def _as_list(value: object) -> list[Any]:
    # A set has another order in each process, and a worker would take that for a changed definition.
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, _LISTS) else [value]


def _with_names(setting: str, fields: Mapping[str, Any], key: str) -> Json:
    """Turns the job or the jobs under `key` into a list of names."""
    try:
        return {**fields, key: list(map(job_name, _as_list(fields[key])))} if key in fields else dict(fields)
    except ValueError as error:
        raise ValueError(f"{setting}: {error}") from None


def _nested(given: dict[str, Any]) -> Json:
    """Moves the shorthands to where a JobSpec has them."""

    def take(*settings: str) -> Json:
        return {name: given.pop(name) for name in settings if name in given}

    for name in ("schedule", "slices", "timeouts", "retry", "history"):
        if not isinstance(given.get(name, {}), Mapping):
            raise ValueError(f"{name} must be a dict of settings, not {given[name]!r}")
    if not isinstance(given.get("events", {}), Mapping):
        raise ValueError('events must be a dict such as {"jobs": [Export]}; call it _events if it is your own')
    triggers = [name for name in ("every", "cron", "slices", "topic", "after", "events") if name in given]
    if len(triggers) > 1:
        hint = '; to follow other slices, write slices = {..., "after": [...]}' * (triggers == ["slices", "after"])
        raise ValueError(f"a job has at most one trigger, and this one has {' and '.join(triggers)}{hint}")

    nested = {"worker": take("release_after")}
    if "slices" in given:
        nested["slices"] = _with_names("slices.after", given.pop("slices"), "after") | take("time_zone", "batch_size")
    elif "after" in given:
        after = given.pop("after")
        nested["after"] = _with_names("after", after if isinstance(after, Mapping) else {"jobs": after}, "jobs")
    elif "events" in given:
        events = nested["events"] = _with_names("events.jobs", given.pop("events"), "jobs")
        if "types" in events:
            events["types"] = _as_list(events["types"])
    elif "topic" in given:
        nested["messages"] = take("topic", "batch_size")
    elif triggers:
        nested["schedule"] = {**given.pop("schedule", {}), **take("every", "cron", "time_zone")}
    needs = {"schedule": "every or cron", "time_zone": "cron or slices", "batch_size": "topic or slices"}
    if misplaced := next((name for name in needs if name in given), None):
        raise ValueError(f"{misplaced} goes with {needs[misplaced]}")
    return given | nested


def _check_rules(definition: NewJob) -> None:
    """Repeats the CRD's CEL rules, because local mode has no API server to apply them."""
    spec = definition.spec
    if spec.when_busy == WhenBusy.REPLACE and not spec.abortable:
        raise ValueError("when_busy Replace needs abortable")
    if (timed := spec.schedule or spec.slices) and timed.start and timed.end and timed.end <= timed.start:
        raise ValueError("end must be later than start")
    if spec.late_after and not (spec.schedule or spec.slices or spec.after):
        raise ValueError("late_after goes with every, cron, slices or after")
    if definition.name in (spec.after.jobs if spec.after else spec.slices.after if spec.slices else ()):
        raise ValueError(f"{definition.name} cannot run after itself; a subclass inherits the name that a class sets")
    for name in spec.parameters:
        if not re.fullmatch(PARAMETER_NAME, name):
            raise ValueError(f"parameter {name!r} must start with a letter and have at most 63 letters, digits, _ or -")
    selector = spec.events and spec.events.selector
    for each in selector.match_expressions if selector else ():
        if (each.operator in ("In", "NotIn")) != bool(each.values):
            raise ValueError("events.selector: In and NotIn need values; Exists and DoesNotExist take none")
    for key in (*definition.labels, *(selector.match_labels if selector else ())):
        try:
            Requirement(key=key, operator="Exists")
        except ValidationError:
            raise ValueError(f"{key!r} is not a valid name for a label") from None
