"""What would make the API server refuse a job's pod: Kubernetes' schema, and the most common of its other rules."""

from collections.abc import Collection, Iterable, Iterator
from math import isclose

from jobgate.core.executors.pod.template import MOUNTS, without_nulls
from jobgate.resources.base import Json
from jobgate.resources.limits import quoted
from jobgate.resources.quantities import quantity
from jobgate.tools.validate import metadata, schema
from jobgate.tools.validate.mistakes import (
    FieldMistake,
    FieldPath,
    combined,
    items_at,
    mapping_at,
    suggestion,
    text_at,
    value_at,
)
from jobgate.tools.validate.pod_schema import PodSchema

_Members = list[tuple[FieldPath, Json]]
_TEMPLATE: FieldPath = ("spec", "template")
_SPEC: FieldPath = (*_TEMPLATE, "spec")
_OWN_VOLUMES = [each["name"] for each in MOUNTS]
_OWN_PATHS = [each["mountPath"] for each in MOUNTS]
_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def mistakes(spec: Json, pod_schema: PodSchema | None) -> Iterator[FieldMistake]:
    """`spec` is a JobDefinition's."""
    template = without_nulls(mapping_at(spec, "template"))
    # jobgate sets the restartPolicy itself, whatever the template says.
    pod = {key: each for key, each in mapping_at(template, "spec").items() if key != "restartPolicy"}
    if pod:
        of_schema = schema.mistakes(pod, pod_schema.spec, _SPEC) if pod_schema else ()
        yield from combined(of_schema, _of_pod(pod))
    yield from _of_metadata(mapping_at(template, "metadata"), pod_schema)
    for settings in (("remote", "adapter"), ("notify", "pod")):
        yield from metadata.of_labels_and_annotations(mapping_at(spec, *settings), ("spec", *settings))
        yield from _of_placement(mapping_at(spec, *settings), ("spec", *settings))


def _members(owner: Json, field: str, path: FieldPath) -> _Members:
    return [((*path, field, n), each) for n, each in enumerate(items_at(owner, field)) if isinstance(each, dict)]


def _of_metadata(own: Json, pod_schema: PodSchema | None) -> Iterator[FieldMistake]:
    yield from metadata.of_labels_and_annotations(own, (*_TEMPLATE, "metadata"))
    for key in own:
        if pod_schema and key not in (known := pod_schema.metadata["properties"]):
            message = f"there is no such field, so it is ignored{suggestion(key, known)}"
            yield FieldMistake((*_TEMPLATE, "metadata", key), message, "warning")


def _of_placement(pod: Json, path: FieldPath) -> Iterator[FieldMistake]:
    yield from metadata.of_labels(pod, "nodeSelector", path)
    for at, toleration in _members(pod, "tolerations", path):
        exists = toleration.get("operator") == "Exists"
        if not exists and not toleration.get("key"):
            yield FieldMistake((*at, "operator"), "must be Exists if there is no key")
        if exists and toleration.get("value"):
            yield FieldMistake((*at, "value"), "must be left out if the operator is Exists")


def _of_pod(pod: Json) -> Iterator[FieldMistake]:
    containers = [*_members(pod, "initContainers", _SPEC), *_members(pod, "containers", _SPEC)]
    volumes = _members(pod, "volumes", _SPEC)
    for at, each in (*containers, *volumes):
        yield from metadata.of_short_name(text_at(each, "name"), (*at, "name"))
    yield from _of_repeats(containers, "name", ())
    yield from _of_repeats(volumes, "name", _OWN_VOLUMES)
    mountable = {*_OWN_VOLUMES, *(text_at(each, "name") for _, each in volumes)}
    for at, container in containers:
        yield from _of_container(container, at, mountable)
    yield from _of_placement(pod, _SPEC)
    if type(seconds := pod.get("activeDeadlineSeconds")) is int and seconds < 1:
        yield FieldMistake((*_SPEC, "activeDeadlineSeconds"), "must be at least 1")


def _of_repeats(members: _Members, field: str, of_jobgate: Collection[str]) -> Iterator[FieldMistake]:
    seen = set()
    for at, each in members:
        if (value := text_at(each, field)) in of_jobgate:
            yield FieldMistake((*at, field), f"jobgate itself uses {value}, so choose another {field}")
        elif value and value in seen:
            yield FieldMistake((*at, field), f"{quoted(value)} is used twice")
        seen.add(value)


def _of_container(container: Json, path: FieldPath, volumes: Collection[str]) -> Iterator[FieldMistake]:
    if not (image := text_at(container, "image")) or image != image.strip():
        yield FieldMistake((*path, "image"), "must not begin or end with a space" if image else "is required")
    mounts = _members(container, "volumeMounts", path)
    yield from _of_repeats(mounts, "mountPath", _OWN_PATHS)
    for at, mount in mounts:
        if (name := text_at(mount, "name")) not in volumes:
            yield FieldMistake((*at, "name"), f"the pod has no volume {quoted(name)}{suggestion(name, volumes)}")
    for at, variable in _members(container, "env", path):
        if variable.get("value") and "valueFrom" in variable:
            yield FieldMistake((*at, "valueFrom"), "give either value or valueFrom")
    for at, port in _members(container, "ports", path):
        if type(number := port.get("containerPort")) is int and not 0 < number < 2**16:
            yield FieldMistake((*at, "containerPort"), f"must be between 1 and 65535, but is {number}")
    yield from _of_resources(mapping_at(container, "resources"), (*path, "resources"))


def _of_resources(resources: Json, path: FieldPath) -> Iterable[FieldMistake]:
    for part in ("requests", "limits"):
        for name, value in mapping_at(resources, part).items():
            at, amount = (*path, part, name), quantity(value)
            limit = quantity(value_at(resources, "limits", name))
            if name not in _RESOURCES and "/" not in name and not name.startswith("hugepages-"):
                yield FieldMistake(at, f"there is no such resource{suggestion(name, _RESOURCES)}")
            elif amount is not None and amount < 0:
                yield FieldMistake(at, "must not be negative")
            elif amount is not None and limit is not None and amount > limit and not isclose(amount, limit):
                yield FieldMistake(at, f"must not be more than the limit of {str(resources['limits'][name])[:50]}")
