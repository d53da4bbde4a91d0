"""Builds the pod for one launch of a run."""

import copy
import hashlib
import json
from dataclasses import dataclass

from jobgate.core.executors.pod.own_templates import NOTIFY, adapter_template, notify_template
from jobgate.core.model.pods import ADAPTER
from jobgate.core.model.records import Attempt, Run
from jobgate.core.run.context import context_of
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod, restrict_nodes
from jobgate.protocol.base import StepName
from jobgate.protocol.context import RunContext
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec

ROOT = "/jobgate"
_STEP_CONTAINERS: dict[StepName, str] = {"prepare": "jobgate-prepare", "afterExecution": "jobgate-after-execution"}
_INHERITED = (
    "image", "imagePullPolicy", "workingDir", "env", "envFrom", "volumeMounts", "volumeDevices", "resources",
    "securityContext", "terminationMessagePolicy",
)  # fmt: skip
_NOT_FOR_INIT_CONTAINERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle")
MOUNTS: list[Json] = [
    {"name": "jobgate", "mountPath": ROOT, "readOnly": True},
    {"name": "jobgate-work", "mountPath": f"{ROOT}/work"},
]
_TOKEN_FILE = {"path": "token", "audience": names.TOKEN_AUDIENCE, "expirationSeconds": 3600}
_DO_NOT_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_FILES = {names.CONTEXT_ANNOTATION: "context.json", names.AUTHORITY_ANNOTATION: "ca.crt"}


@dataclass(frozen=True)
class Installation:
    api_url: str | None = None
    """How pods reach the HTTP API."""
    image: str | None = None
    """jobgate's own image, for the adapters of remote jobs and the pods of notify jobs."""
    authority: str | None = None
    """The CA certificate with which pods verify the API, if it is a private one."""
    console_url: str | None = None
    """Where people reach the hosted console."""


def pod_name(run: Run) -> str:
    """The same for every try at one launch, so that a repeated create cannot make a second pod."""
    digest = hashlib.sha256(run.id.encode()).hexdigest()[:6]
    adapter = f"-{run.current.remote.adapters}" if run.current and run.current.remote else ""
    return f"{run.name[:45].replace('.', '-').rstrip('-')}-{digest}-{run.launch}{adapter}"


def steps_of(spec: JobSpec) -> dict[StepName, str]:
    steps: dict[StepName, str] = {}
    if spec.prepare:
        steps["prepare"] = _STEP_CONTAINERS["prepare"]
    own = NOTIFY if spec.notify else ADAPTER
    first = spec.template["spec"]["containers"][0]["name"] if spec.template and not spec.main_container else own
    steps["main"] = spec.main_container or first
    if spec.after_execution:
        steps["afterExecution"] = _STEP_CONTAINERS["afterExecution"]
    return steps


def _environment(context: RunContext, installation: Installation) -> list[Json]:
    api = {"JOBGATE_URL": installation.api_url, "JOBGATE_CA_FILE": installation.authority and f"{ROOT}/ca.crt"}
    values = context.variables() | {name: value for name, value in api.items() if value}
    # Kubernetes would expand $(NAME) in a value, which lets a parameter read a secret.
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in values.items()]


def _volumes(annotations: dict[str, str], with_token: bool) -> list[Json]:
    files = [{"path": _FILES[key], "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for key in annotations]
    sources = [{"downwardAPI": {"items": files}}, *([{"serviceAccountToken": _TOKEN_FILE}] if with_token else [])]
    return [{"name": "jobgate", "projected": {"sources": sources}}, {"name": "jobgate-work", "emptyDir": {}}]


def without_nulls(value: object) -> object:
    """YAML such as `env:` with nothing after it means the same as no `env`."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def _arrange_steps(pod_spec: Json, spec: JobSpec) -> None:
    main = next(each for each in pod_spec["containers"] if each["name"] == steps_of(spec)["main"])
    for field in ("restartPolicy", "restartPolicyRules"):
        main.pop(field, None)

    def step(name: StepName, command: list[str]) -> Json:
        inherited = {field: copy.deepcopy(main[field]) for field in _INHERITED if field in main}
        return {"name": _STEP_CONTAINERS[name], **inherited, "command": command}

    first = [step("prepare", spec.prepare.command)] if spec.prepare else []
    if spec.after_execution:
        # Only init containers run in order, and only native sidecars run beside them.
        sidecars = [{**each, "restartPolicy": "Always"} for each in pod_spec["containers"] if each is not main]
        first = [*sidecars, *first, {key: value for key, value in main.items() if key not in _NOT_FOR_INIT_CONTAINERS}]
        pod_spec["containers"] = [step("afterExecution", spec.after_execution.command)]
    if first:
        pod_spec["initContainers"] = [*pod_spec.get("initContainers", []), *first]


def _template(spec: JobSpec, attempt: Attempt, installation: Installation) -> Json | None:
    if spec.notify:
        if not installation.image:
            raise UnbuildablePod("a notify job needs the operator's JOBGATE_IMAGE, which the chart sets")
        return notify_template(spec.notify, installation.image, installation.console_url)
    if spec.remote is None:
        return spec.template
    if not installation.image or not installation.api_url:
        raise UnbuildablePod("a remote job needs the operator's JOBGATE_IMAGE and JOBGATE_URL, which the chart sets")
    return adapter_template(spec.remote, attempt.remote.uri if attempt.remote else None, installation.image)


def _default_annotations(spec: JobSpec, attempt: Attempt, own: Json) -> dict[str, str]:
    """The template's own annotations override these."""
    defaults = {"kubectl.kubernetes.io/default-container": attempt.steps["main"]}
    if not spec.abortable:
        defaults |= _DO_NOT_EVICT
    if (spec.prepare or spec.after_execution) and "vault.hashicorp.com/agent-inject" in own:
        # Vault would fetch the secrets in the last init container, after the steps that need them.
        defaults["vault.hashicorp.com/agent-init-first"] = "true"
    return defaults


def later_labels_note(run: Run) -> dict[str, str]:
    return {names.LATER_LABELS_ANNOTATION: json.dumps(run.later_labels)}


def build_pod(run: Run, attempt: Attempt, exclusions: Exclusions, installation: Installation) -> Json:
    try:
        return _build(run, attempt, exclusions, installation)
    except (TypeError, AttributeError, KeyError) as error:
        # The API server stores a template without checking it, so any field may have any shape.
        raise UnbuildablePod(
            "the template is malformed: env, volumes, volumeMounts, initContainers and schedulingGates "
            f"must be lists of objects, and affinity an object ({error})"
        ) from error


def _build(run: Run, attempt: Attempt, exclusions: Exclusions, installation: Installation) -> Json:
    template = without_nulls(_template(run.spec, attempt, installation))
    assert isinstance(template, dict)
    metadata, spec = template.get("metadata", {}), template["spec"]
    context = context_of(run, attempt)

    _arrange_steps(spec, run.spec)
    restrict_nodes(spec, exclusions)
    environment = _environment(context, installation)
    ours = {variable["name"] for variable in environment}
    for container in [*spec.get("initContainers", []), *spec["containers"]]:
        # jobgate's variables come first, so that the template's own variables can refer to them.
        container["env"] = environment + [each for each in container.get("env", []) if each.get("name") not in ours]
        container["volumeMounts"] = container.get("volumeMounts", []) + MOUNTS
    files = {names.CONTEXT_ANNOTATION: context.model_dump_json(exclude_none=True)}
    files |= {names.AUTHORITY_ANNOTATION: installation.authority} if installation.authority else {}
    # A notify job's pod never calls the operator. Its result is its termination message.
    spec["volumes"] = spec.get("volumes", []) + _volumes(files, with_token=not run.spec.notify)
    spec["schedulingGates"] = [*spec.get("schedulingGates", []), {"name": names.SCHEDULING_GATE}]
    spec["restartPolicy"] = "Never"

    launch = {"runId": run.id, "attempt": attempt.to_json(), "labels": run.labels}
    owner = {"apiVersion": names.API_VERSION, "kind": kinds.JOB_RUN.name, "name": run.name, "uid": run.job_run_uid}
    labels = {names.ROLE_LABEL: "run", names.JOB_LABEL: run.job, names.RUN_LABEL: run.name, names.RUN_ID_LABEL: run.id}
    labels[names.NO_BACKUP_LABEL] = "true"  # A restored pod would run with no hold.
    own = metadata.get("annotations", {})
    annotations = {**_default_annotations(run.spec, attempt, own), **own, **files}
    annotations[names.LAUNCH_ANNOTATION] = json.dumps(launch)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": attempt.pod,
            "namespace": run.namespace,
            "labels": {**metadata.get("labels", {}), **labels},
            "annotations": annotations | (later_labels_note(run) if run.later_labels else {}),
            "finalizers": [names.FINALIZER],
            "ownerReferences": [{**owner, "controller": True}] if run.job_run_uid else [],
        },
        "spec": spec,
    }
