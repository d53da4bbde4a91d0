"""Pods and nodes, reduced to the facts that jobgate uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from jobgate.core.model.labels import merged
from jobgate.core.model.objects import Meta, labels_fit
from jobgate.core.model.records import Attempt, RemoteState
from jobgate.core.model.workloads import Governed, PodTrace, is_governed
from jobgate.protocol.remote import SETTINGS_VARIABLE
from jobgate.resources import names
from jobgate.resources.base import Json, Model, RunId
from jobgate.resources.keys import JobKey
from jobgate.resources.limits import read_json
from jobgate.resources.reasons import KubeletReason

ADAPTER = "adapter"
# On an adapter's pod, the progress of the start request: UNSENT, then SENT, then the remote job's address.
START_ANNOTATION = "jobgate.io/remote-start"
UNSENT, SENT = "unsent", "sent"

_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_MOST_ADAPTERS = 2**31
_LONGEST_GRACE = 365 * 86400
_ORDINARY_WAITS = ("PodInitializing", "ContainerCreating")
# The kubelet, or containerd, gives these reasons for a container whose exit it has not seen.
_GUESSED_ENDS = ("ContainerStatusUnknown", "Unknown")


def _time(text: str | None) -> datetime | None:
    # The kubelet writes the epoch for a container that never started.
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def _grace(seconds: int) -> int:
    """Kubernetes accepts any number, even one that is too large to add to a date."""
    return max(0, min(seconds, _LONGEST_GRACE))


def _condition(raw: Json, type_: str) -> Json:
    return next((each for each in raw.get("status", {}).get("conditions") or [] if each["type"] == type_), {})


def _false_since(raw: Json, type_: str) -> datetime | None:
    condition = _condition(raw, type_)
    return _time(condition.get("lastTransitionTime")) if condition.get("status") == "False" else None


def _has_storage_limit(spec: Json) -> bool:
    containers = [*spec.get("initContainers", []), *spec["containers"]]
    limited = any("ephemeral-storage" in each.get("resources", {}).get("limits", {}) for each in containers)
    return limited or any("sizeLimit" in each.get("emptyDir", {}) for each in spec.get("volumes", []))


def _restarts(spec: Json) -> bool:
    own = any(
        each.get("restartPolicy", "Never") != "Never" or "restartPolicyRules" in each for each in spec["containers"]
    )
    return own or spec.get("restartPolicy") == "OnFailure"


def _ends_with_containers(spec: Json) -> bool:
    inits = spec.get("initContainers", [])
    init_restarts = any(each.get("restartPolicy") == "OnFailure" or "restartPolicyRules" in each for each in inits)
    # In a shared PID namespace, a container's other processes may last until the kubelet stops the whole pod.
    lasts_longer = any(spec.get(field) for field in ("ephemeralContainers", "shareProcessNamespace", "hostPID"))
    return spec.get("restartPolicy") == "Never" and not (_restarts(spec) or init_restarts or lasts_longer)


def adapter_settings(pod_spec: Json) -> str | None:
    """None unless it is an adapter's pod. A webhook may have added containers, in any order."""
    adapter: Json = next((each for each in pod_spec["containers"] if each["name"] == ADAPTER), {})
    return next((each.get("value") for each in adapter.get("env", []) if each["name"] == SETTINGS_VARIABLE), None)


def _remote_trace(noted: Attempt, start: str | None, adapter: "Container") -> RemoteState | None:
    if noted.remote:
        # Anyone who may create pods can write the annotation, so limit the number to what the store can save.
        return RemoteState(uri=noted.remote.uri, adapters=max(1, min(noted.remote.adapters, _MOST_ADAPTERS)))
    # A pod from an operator that did not write the annotation may have sent the start as soon as it ran.
    start = start or (SENT if adapter.ran else UNSENT)
    return None if start == UNSENT else RemoteState(uri=None if start == SENT else start)


class _LaunchNote(Model):
    run_id: RunId
    attempt: Attempt
    labels: dict[str, str]


class _Parameters(Model):
    parameters: dict[str, str]


def _parameters(annotations: Json) -> dict[str, str]:
    try:
        return _Parameters.model_validate_json(annotations[names.CONTEXT_ANNOTATION]).parameters
    except (KeyError, ValueError):
        return {}


class _LaterLabels(Model):
    history: list[dict[str, str]]


def _later_labels(annotations: Json) -> list[dict[str, str]]:
    try:
        later = _LaterLabels.model_validate({"history": read_json(annotations[names.LATER_LABELS_ANNOTATION])})
    except (KeyError, ValueError):
        return []
    return merged(filter(labels_fit, later.history))


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    init: bool
    """An init container that runs to completion, not a native sidecar."""
    sidecar: bool
    running: bool
    started_at: datetime | None
    finished_at: datetime | None
    exit_code: int | None
    reason: KubeletReason
    message: str
    last_finished_at: datetime | None
    last_reason: str
    """Why it last ended, even if it has been restarted since."""
    has_last_state: bool
    """The kubelet writes a last state without times for a running container that it can no longer find."""
    was_lost: bool
    """Its end, or the end of its previous start, is only a guess."""
    has_status: bool
    can_fail_probe: bool
    """It has a probe whose failure makes the kubelet stop it."""
    has_readiness_probe: bool
    blocks_steps: bool
    """It is a native sidecar that has started, and has not passed its startup probe."""

    @property
    def ended(self) -> bool:
        return self.exit_code is not None

    @property
    def ran(self) -> bool:
        # The kubelet invents an exit code for a container that it cannot find, even one that never started.
        return self.running or (self.ended and self.reason != "ContainerStatusUnknown") or self.has_last_state

    @property
    def waiting(self) -> bool:
        return not self.running and not self.ended and self.reason != ""

    @property
    def stuck(self) -> bool:
        return self.waiting and self.reason not in _ORDINARY_WAITS

    @classmethod
    def read(cls, spec: Json, status: Json, *, init: bool) -> "Container":
        state = status.get("state", {})
        detail = state.get("terminated") or state.get("running") or state.get("waiting") or {}
        earlier = status.get("lastState", {}).get("terminated", {})
        latest = state.get("terminated") or earlier
        sidecar = init and spec.get("restartPolicy") == "Always"
        begun = "running" in state or bool(latest)
        return cls(
            name=spec["name"],
            init=init and not sidecar,
            sidecar=sidecar,
            running="running" in state,
            started_at=_time(detail.get("startedAt")),
            finished_at=_time(detail.get("finishedAt")),
            exit_code=detail.get("exitCode"),
            reason=detail.get("reason", ""),
            message=detail.get("message", "").strip(),
            last_finished_at=_time(earlier.get("finishedAt")),
            last_reason=f"{latest.get('reason', 'Error')}, exit code {latest.get('exitCode')}" if latest else "",
            has_last_state=bool(earlier),
            was_lost=any(each.get("reason") in _GUESSED_ENDS for each in (detail, earlier)),
            has_status=bool(status),
            can_fail_probe="livenessProbe" in spec or "startupProbe" in spec,
            has_readiness_probe="readinessProbe" in spec,
            blocks_steps=sidecar and "startupProbe" in spec and begun and not status.get("started"),
        )


@dataclass(frozen=True, slots=True)
class Pod:
    meta: Meta
    node: str | None
    phase: str
    reason: KubeletReason
    message: str
    containers: Mapping[str, Container]
    gated: bool
    other_gates: list[str]
    has_finalizer: bool
    deadline_seconds: int | None
    grace_seconds: int
    deleted_at: datetime | None
    disruption: Json
    scheduling: Json
    storage_limited: bool
    """The kubelet evicts it if it writes too much."""
    unready_since: datetime | None
    sandbox_down_since: datetime | None
    run_id: str
    attempt: Attempt | None
    """The attempt that it was built for. None if jobgate did not build it."""
    remote: RemoteState | None
    """The remote job of an adapter's pod, once the start may have been sent. The job can outlive the pod."""
    job_labels: dict[str, str]
    later_labels: list[dict[str, str]]
    """The other sets of labels that the job has had since the run was admitted."""
    parameters: dict[str, str]
    owner_uid: str | None
    restarts: bool = False
    """The kubelet may start a container again that has failed."""
    ends_with_containers: bool = False
    """Once its containers have all ended, it has no process left, and the kubelet starts none of them again."""
    governed: Governed | None = None
    """Set for a pod of existing work."""
    rejection_seen_at: datetime = _NEVER
    """When the operator first saw it rejected. The status has no time for that."""

    @classmethod
    def read(cls, raw: Json) -> "Pod":
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        listed = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        statuses = {each["name"]: each for each in listed}
        containers = {
            each["name"]: Container.read(each, statuses.get(each["name"], {}), init=field == "initContainers")
            for field in ("initContainers", "containers")
            for each in spec.get(field, [])
        }
        deletion_grace = metadata.get("deletionGracePeriodSeconds", 0)
        due = _time(metadata.get("deletionTimestamp")) if deletion_grace <= _LONGEST_GRACE else None
        disruption = _condition(raw, "DisruptionTarget")
        gates = [each["name"] for each in spec.get("schedulingGates", [])]
        try:
            note = _LaunchNote.model_validate_json(metadata["annotations"][names.LAUNCH_ANNOTATION])
        except (KeyError, ValueError):
            note = None
        governed = Governed.read(raw) if is_governed(raw) else None
        if governed or (note and not labels_fit(note.labels)):
            note = None
        run_id = note.run_id if note else metadata.get("labels", {}).get(names.RUN_ID_LABEL, "")
        remote = None
        if note and adapter_settings(spec):
            remote = _remote_trace(note.attempt, metadata["annotations"].get(START_ANNOTATION), containers[ADAPTER])
        return cls(
            meta=Meta.read(raw),
            node=spec.get("nodeName"),
            phase=status.get("phase", "Pending"),
            reason=status.get("reason", ""),
            message=status.get("message", ""),
            containers=containers,
            gated=names.SCHEDULING_GATE in gates,
            other_gates=[name for name in gates if name != names.SCHEDULING_GATE],
            has_finalizer=names.FINALIZER in metadata.get("finalizers", []),
            deadline_seconds=spec.get("activeDeadlineSeconds"),
            grace_seconds=_grace(spec.get("terminationGracePeriodSeconds", 30)),
            deleted_at=due and due - timedelta(seconds=_grace(deletion_grace)),
            disruption=disruption if disruption.get("status") == "True" else {},
            scheduling=_condition(raw, "PodScheduled"),
            storage_limited=_has_storage_limit(spec),
            unready_since=_false_since(raw, "ContainersReady"),
            sandbox_down_since=_false_since(raw, "PodReadyToStartContainers"),
            run_id=governed.workload.run_id(metadata["namespace"]) if governed else run_id,
            attempt=note.attempt if note else None,
            remote=remote,
            job_labels=note.labels if note else {},
            later_labels=_later_labels(metadata["annotations"]) if note else [],
            parameters=_parameters(metadata["annotations"]) if note else {},
            owner_uid=next((each["uid"] for each in metadata.get("ownerReferences", [])), None),
            restarts=_restarts(spec),
            ends_with_containers=_ends_with_containers(spec),
            governed=governed,
        )

    @property
    def job_key(self) -> JobKey:
        return JobKey.of(self.meta.namespace, self.meta.labels.get(names.JOB_LABEL, ""))

    @property
    def label_history(self) -> list[dict[str, str]]:
        return [self.job_labels, *self.later_labels]

    @property
    def trace(self) -> PodTrace | None:
        """The trace of a pod of existing work, for as long as it counts."""
        trace = self.governed.trace if self.governed else None
        return trace if trace and not trace.ended else None

    @property
    def terminal(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def ran(self) -> bool:
        return any(each.ran for each in self.containers.values())

    @property
    def started_at(self) -> datetime | None:
        return min((each.started_at for each in self.containers.values() if each.started_at), default=None)

    @property
    def finished_at(self) -> datetime | None:
        return max((each.finished_at for each in self.containers.values() if each.finished_at), default=None)

    @property
    def has_failed_container(self) -> bool:
        """Sidecars do not count, as in the pod's phase."""
        return any(each.exit_code for each in self.containers.values() if not each.sidecar)

    @property
    def stopped_by_kubelet(self) -> bool:
        """For an eviction or a deadline. The kubelet shows this only with the final phase."""
        return bool(self.reason) or self.disruption.get("reason") == "TerminationByKubelet"

    @property
    def disrupted_at(self) -> datetime | None:
        return min(filter(None, (_time(self.disruption.get("lastTransitionTime")), self.deleted_at)), default=None)

    @property
    def stuck(self) -> Container | None:
        return next((each for each in self.containers.values() if each.stuck), None)

    @property
    def unschedulable(self) -> bool:
        return self.node is None and self.scheduling.get("reason") == "Unschedulable"

    @property
    def ended_by_kubelet(self) -> bool:
        """The pod garbage collector also writes Failed, for a kubelet that it cannot reach, but with no such reason."""
        return self.reason not in ("", "NodeLost")

    @property
    def rejected(self) -> bool:
        """A restarted kubelet may reject even a running pod. It erases the containers' states, and kills them later."""
        erased = not any(each.has_status for each in self.containers.values())
        return self.node is not None and self.phase == "Failed" and self.ended_by_kubelet and erased

    def saw_exit_first(self, step: Container) -> bool:
        """Whether the kubelet reported the step's exit before it stopped the pod. In an eviction both come at once."""
        lasting = [each for each in self.containers.values() if not each.init]
        unready, down = self.unready_since, self.sandbox_down_since
        if not (unready and down and step.finished_at) or any(each.has_readiness_probe for each in lasting):
            return False
        # If the pod was unready before the exit, another container caused that, or the step was too short to be seen.
        return unready < down and (step.finished_at <= unready or lasting == [step])

    def bound_attempt(self) -> Attempt:
        assert self.attempt
        # Trust only these fields, since anyone who may create pods can write the annotation.
        noted = self.attempt.model_dump(include={"number", "launch", "token", "bound_at", "steps", "exclusions"})
        return Attempt(**noted, pod=self.meta.name, pod_uid=self.meta.uid, grace_seconds=self.grace_seconds)


@dataclass(frozen=True, slots=True)
class Node:
    meta: Meta
    ready: bool
    silent: bool
    since: datetime
    out_of_service: bool
    read_at: datetime | None = None
    """When the API server was asked for it. None for a cached one."""

    def was_ready_at(self, time: datetime, now: datetime) -> bool:
        """A reading proves nothing about any time after `read_at`."""
        return self.ready and self.read_at is not None and time <= min(self.read_at, now)

    @classmethod
    def read(cls, raw: Json) -> "Node":
        meta, ready, taints = Meta.read(raw), _condition(raw, "Ready"), raw.get("spec", {}).get("taints") or []
        return cls(
            meta=meta,
            ready=ready.get("status") == "True",
            silent=ready.get("status") == "Unknown",
            since=_time(ready.get("lastTransitionTime")) or meta.created_at,
            out_of_service=any(taint["key"] == "node.kubernetes.io/out-of-service" for taint in taints),
        )
