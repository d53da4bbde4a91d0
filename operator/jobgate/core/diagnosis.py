"""What an installation's objects say of its health."""

import re
from collections.abc import Iterator
from typing import Literal

from jobgate.core.judging import NO_EVIDENCE
from jobgate.core.objects import Constraint, Job, Policy
from jobgate.core.records import Run
from jobgate.core.status import ready_condition
from jobgate.resources import names
from jobgate.resources.base import Json, Model
from jobgate.resources.crds import Crd
from jobgate.resources.kinds import Kind

_OLDEST_KUBERNETES = (1, 30)
_UPGRADE_CRDS = "upgrade the chart, or run: kubectl apply -f crds/"


class Finding(Model):
    level: Literal["OK", "Warning", "Problem", "Unchecked"]
    message: str
    fix: str | None = None
    check: str = ""


def ok(message: str) -> Finding:
    return Finding(level="OK", message=message)


def warning(message: str, fix: str) -> Finding:
    return Finding(level="Warning", message=message, fix=fix)


def problem(message: str, fix: str) -> Finding:
    return Finding(level="Problem", message=message, fix=fix)


def of_version(git_version: str) -> Finding:
    if tuple(map(int, re.findall(r"\d+", git_version)[:2])) >= _OLDEST_KUBERNETES:
        return ok(git_version)
    return problem(f"{git_version} is too old", "upgrade to Kubernetes {}.{} or later".format(*_OLDEST_KUBERNETES))


def _fields(schema: Json, prefix: str = "") -> Iterator[str]:
    schema = schema.get("items", schema)
    yield from (f"{prefix[:-1]}={value}" for value in schema.get("enum", []))
    for name, field in schema.get("properties", {}).items():
        yield prefix + name
        yield from _fields(field, f"{prefix}{name}.")


def of_crd(crd: Crd, installed: Json | None) -> Iterator[Finding]:
    versions = installed["spec"]["versions"] if installed else []
    served = next((each for each in versions if each["name"] == names.VERSION and each["served"]), None)
    if served is None:
        yield problem(
            f"{crd.kind.name} {names.VERSION} is missing", "install the chart, or run: kubectl apply -f crds/"
        )
    elif lacking := sorted({*_fields(crd.schema())} - {*_fields(served["schema"]["openAPIV3Schema"])}):
        yield problem(f"{crd.kind.name} is older than this command: it lacks {', '.join(lacking[:3])}", _UPGRADE_CRDS)


def of_operator_pod(pod: Json) -> Finding:
    meta, status = pod["metadata"], pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if conditions.get("Ready", {}).get("status") == "True":
        return ok(f"{meta['name']} is ready")
    containers = status.get("containerStatuses", [])
    waits = [each["state"]["waiting"] for each in containers if "waiting" in each.get("state", {})]
    cause = next(iter(waits), conditions.get("PodScheduled", {}))
    words = ": ".join(filter(None, (cause.get("reason"), cause.get("message")))) or status.get("phase", "Pending")
    look = "logs" if status.get("phase") == "Running" else "describe pod"
    return problem(
        f"{meta['name']} is not ready ({words})", f"see kubectl -n {meta['namespace']} {look} {meta['name']}"
    )


def of_run(run: Run) -> Iterator[Finding]:
    if run.reason == NO_EVIDENCE:
        yield problem(f"{run.namespace}/{run.name}: {run.message}", 'see "Stuck holds" in docs/runbook.md')


def of_object(kind: Kind, read: Job | Constraint | Policy) -> Iterator[Finding]:
    meta, ready = read.meta, ready_condition(read.status)
    title = f"{kind.name} {meta.key.lstrip('/')}"
    edit = f"kubectl {f'-n {meta.namespace} ' if meta.namespace else ''}edit {kind.name.lower()} {meta.name}"
    current = read.status.get("observedGeneration") == meta.generation
    if cause := read.problem or (ready["message"] if current and ready.get("status") == "False" else None):
        yield problem(f"{title} is invalid: {cause}", edit)
    elif current and (unmatched := read.status.get("unmatched")):
        yield warning(f"{title} names no existing job with {', '.join(unmatched)}", f"if that is a typo: {edit}")
