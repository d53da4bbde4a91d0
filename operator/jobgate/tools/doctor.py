"""The checks of `jobgate doctor`. They examine objects that client/doctor.py has read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from jobgate.core.executors.existing.probe import WebhookConfiguration
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import Constraint, JobDefinition, Meta, Policy
from jobgate.core.scheduling.policies import has_effect
from jobgate.core.status import ready_condition
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, Model
from jobgate.resources.crds import Crd
from jobgate.resources.kinds import Kind
from jobgate.resources.reasons import Reason
from jobgate.resources.selector import Selector, selector_text
from jobgate.tools.validate.review import PROBE_REFUSAL, VALIDATING_CONFIGURATION

_OLDEST_KUBERNETES = (1, 30)
_CHART_OR_CRDS = "the chart, or run: kubectl apply -f crds/"
TWO_LEADERS = 'see "Two leaders" in docs/runbook.md'
WEBHOOK_FAILS = 'see "When it fails" in docs/webhook.md'
_STRANDED = 'see "Stranded holds" in docs/runbook.md'
_OWN_LABELS = "it must match the labels in a JobDefinition's own metadata, not its pod's"
# The operator's rights on the kinds that it writes itself.
OPERATOR_RIGHTS = (
    *((verb, kinds.JOB_WORKER, "") for verb in ("get", "list", "watch", "create", "patch", "delete")),
    ("patch", kinds.JOB_WORKER, "status"),
    *((verb, kinds.JOB_HOLD, "") for verb in ("get", "list", "watch", "create", "patch", "delete")),
    ("patch", kinds.JOB_HOLD, "status"),
    *((verb, kinds.JOB_EPOCH, "") for verb in ("get", "list", "create", "patch")),
)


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
        yield problem(f"{crd.kind.name} {names.VERSION} is missing", f"install {_CHART_OR_CRDS}")
    elif lacking := sorted({*_fields(crd.schema())} - {*_fields(served["schema"]["openAPIV3Schema"])}):
        message = f"{crd.kind.name} is older than this command: it lacks {', '.join(lacking[:3])}"
        yield problem(message, f"upgrade {_CHART_OR_CRDS}")


def of_own_pod(pod: Json) -> Finding:
    meta, status = pod["metadata"], pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if conditions.get("Ready", {}).get("status") == "True":
        return ok(f"{meta['name']} is ready")
    containers = status.get("containerStatuses", [])
    waits = [each["state"]["waiting"] for each in containers if "waiting" in each.get("state", {})]
    cause = next(iter(waits), conditions.get("PodScheduled", {}))
    words = ": ".join(filter(None, (cause.get("reason"), cause.get("message")))) or status.get("phase", "Pending")
    command = f"kubectl -n {meta['namespace']} {'logs' if status.get('phase') == 'Running' else 'describe pod'}"
    return problem(f"{meta['name']} is not ready ({words})", f"see {command} {meta['name']}")


def of_leaders(leases: Collection[Json], epochs: Collection[Json]) -> Iterator[Finding]:
    """`leases` have not expired. Leaders of different namespaces have a JobEpoch each. Other leaders share one."""
    holders = {each["metadata"]["namespace"]: each["spec"]["holderIdentity"] for each in leases}
    with_epoch = {each["spec"]["operator"].rpartition(" ")[2] for each in epochs}
    if len(holders) > 1 and holders.keys() - with_epoch:
        named = ", ".join(f"{holder} in {namespace}" for namespace, holder in sorted(holders.items()))
        yield problem(f"several operators lead, and not each has namespaces of its own: {named}", TWO_LEADERS)


def of_webhook(name: str, has_ca_bundle: bool, gaps: Mapping[str, str | None]) -> list[Finding]:
    """`gaps` has the result of a probe in each governed namespace that was checked."""
    if not has_ca_bundle:
        return [problem(f"{name} has no caBundle, so governed namespaces refuse new batch pods", WEBHOOK_FAILS)]
    if not gaps:
        return [ok(f"{name} is installed; no checked namespace has the label {names.GOVERN_LABEL}=true")]
    problems = [problem(f"namespace {namespace}: {gap}", WEBHOOK_FAILS) for namespace, gap in gaps.items() if gap]
    return problems or [ok(f"{name} answers for the pods of {', '.join(gaps)}")]


def of_validation(name: str, configuration: WebhookConfiguration | None, refusal: str | None) -> Finding:
    """`refusal` is the answer to the dry run of an invalid definition. No job waits for this webhook, so it warns."""
    effect, fix = "so mistakes are not refused on apply", 'see "When it fails" in docs/validation.md'
    if configuration is None:
        return warning(f"the {VALIDATING_CONFIGURATION.name} {name} is missing, {effect}", "upgrade or sync the chart")
    if not configuration.ca_bundle:
        return warning(f"{name} has no caBundle, {effect}", fix)
    if refusal is None:
        return warning(f"the API server gets no answer from {name}, {effect}", fix)
    if PROBE_REFUSAL not in refusal:
        return Finding(level="Unchecked", message=f"a test definition did not get to the webhook: {refusal[:500]}")
    return ok(f"{name} refuses an invalid definition")


def _title(kind: Kind, meta: Meta) -> str:
    return f"{kind.name} {meta.key.lstrip('/')}"


def _edit(kind: Kind, meta: Meta) -> str:
    return f"kubectl {f'-n {meta.namespace} ' if meta.namespace else ''}edit {kind.name.lower()} {meta.name}"


def of_object(kind: Kind, read: JobDefinition | Constraint | Policy) -> Iterator[Finding]:
    title, edit, ready = _title(kind, read.meta), _edit(kind, read.meta), ready_condition(read.status)
    current = read.status.get("observedGeneration") == read.meta.generation
    if current and not read.problem and ready.get("reason") == Reason.NOT_ENFORCED:
        yield problem(f"{title} is not enforced: {ready['message']}", 'see "Job not enforced" in docs/runbook.md')
        return
    if cause := read.problem or (ready["message"] if current and ready.get("status") == "False" else None):
        yield problem(f"{title} is invalid: {cause}", edit)
        return
    if current and (unmatched := read.status.get("unmatched")):
        yield warning(f"{title} names no existing job with {', '.join(unmatched)}", f"if that is a typo: {edit}")
    if current and isinstance(read, Constraint) and (mistake := read.status.get("message")):
        yield warning(f"{title}: {mistake}", f"if that is a mistake: {edit}")
    if isinstance(read, Policy) and not has_effect(read.spec):
        settings = "suspend, quietHours, excludedNodes or excludedNodeSelector"
        yield warning(f"{title} has no effect, since it sets none of {settings}", f"set one, or delete it: {edit}")


def of_links(jobs: Sequence[JobDefinition]) -> Iterator[Finding]:
    """Finds parents and sources of events that do not exist, and late jobs. None of these makes a job invalid."""
    by_namespace = defaultdict[str, dict[str, Meta]](dict)
    for job in jobs:
        by_namespace[job.meta.namespace][job.meta.name] = job.meta
    for job in jobs:
        title, edit = _title(kinds.JOB_DEFINITION, job.meta), _edit(kinds.JOB_DEFINITION, job.meta)
        known, events, typo = by_namespace[job.meta.namespace], job.events, f"if that is a typo: {edit}"
        if missing := [name for name in job.parents if name not in known]:
            yield warning(f"{title} waits for a parent that does not exist: {', '.join(missing)}", typo)
        if events and (missing := [name for name in events.jobs if name not in known]):
            yield warning(f"{title} names no existing job with {', '.join(missing)}", typo)
        selector, others = events.selector if events else None, (each for each in known.values() if each != job.meta)
        if selector and selector_text(selector) and not any(selector.matches(each.labels) for each in others):
            yield warning(f"the events.selector of {title} matches no other job", f"{_OWN_LABELS}: {edit}")
        if late := job.status.get("late"):
            yield warning(f"{title}: {late['message']}", 'see "Job late" in docs/runbook.md')


def missing_secret(job: Meta, secret: str) -> Finding:
    message = f"{_title(kinds.JOB_DEFINITION, job)} cannot send notifications, as there is no Secret {secret}"
    return problem(message, f"kubectl -n {job.namespace} create secret generic {secret} --from-file=url=FILE")


def of_job_hold(hold: JobHold) -> Iterator[Finding]:
    title, failed = _title(kinds.JOB_HOLD, hold.meta), hold.spec.after_failure
    if hold.phase.final or not hold.given:
        return
    if hold.status.get("reason") == Reason.NO_EVIDENCE:
        yield problem(f"{title}: {hold.status.get('message')}", _STRANDED)
    elif failed:
        message = f"{title} keeps conflicting jobs waiting, because {failed.run} of job {failed.job} did not succeed"
        yield warning(message, 'see "Held after failure" in docs/runbook.md')
    elif hold.meta.deleting and not hold.spec.process:
        yield warning(f"{title} was deleted, but keeps jobs waiting until it is released", _STRANDED)


def selectors_of(rule: Constraint | Policy) -> dict[str, Selector]:
    """By the name of their field."""
    shared = rule.spec.shared if isinstance(rule, Constraint) else None
    fields = {"selector": rule.spec.selector, "shared.selector": shared.selector if shared else None}
    return {field: selector for field, selector in fields.items() if selector}


def of_selector(kind: Kind, rule: Constraint | Policy, jobs: Sequence[Meta]) -> Iterator[Finding]:
    """The rule's status does not show this, because its members also include the jobs that it names."""
    meta = rule.meta
    for field, selector in selectors_of(rule).items():
        in_scope = (job for job in jobs if meta.namespace in ("", job.namespace))
        if not rule.problem and not any(selector.matches(job.labels) for job in in_scope):
            fix = f"{_OWN_LABELS}: {_edit(kind, meta)}"
            yield warning(f"the {field} of {_title(kind, meta)} matches no job", fix)
