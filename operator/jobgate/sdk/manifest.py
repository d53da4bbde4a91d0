"""The JobDefinition for a class."""

from jobgate.client.checks import name_of
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.sdk.definition import definition_of
from jobgate.sdk.loading import load


def manifest(target: str, image: str | None, namespace: str | None = None) -> Json:
    """With no image, for workers. It has only what the class sets, so the rest follows the cluster's defaults."""
    definition = definition_of(load(target))
    spec = definition.spec.model_dump(mode="json", exclude_none=True, exclude_unset=True)
    if image is not None:
        del spec["worker"]
        container = {"name": "main", "image": image, "command": ["jobgate", "exec", target]}
        spec["template"] = {"spec": {"containers": [container]}}
    metadata = {
        "name": definition.name,
        "namespace": namespace and name_of("namespace", namespace),
        "labels": definition.labels,
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": kinds.JOB_DEFINITION.name,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": spec,
    }
