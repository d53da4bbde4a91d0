"""What the operator finds wrong with one object, whatever other objects exist. The webhook refuses exactly this."""

from collections.abc import Iterator

from pydantic import ValidationError

from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import MAX_LABEL_BYTES, JobDefinition, Meta, labels_fit
from jobgate.resources import kinds
from jobgate.resources.base import EARLIEST, Json, Model, cause_of_error
from jobgate.resources.crds import Crd
from jobgate.tools.validate import pod
from jobgate.tools.validate.mistakes import FieldMistake, combined, items_at, mapping_at, of_rule, text_at, value_at
from jobgate.tools.validate.pod_schema import PodSchema


def mistakes(crd: Crd, stored: Json, pod_schema: PodSchema | None) -> list[FieldMistake]:
    """With no `pod_schema`, the names and types of the pod's fields are not checked."""
    spec = value_at(stored, "spec")
    if not isinstance(spec, dict):
        return []
    found = combined(_of_model(crd.spec, spec))
    # A template that the model refuses may be nested too deeply to be walked.
    if crd.kind != kinds.JOB_DEFINITION or any(each.path[:2] == ("spec", "template") for each in found):
        return found
    return combined(found, _of_definition(stored), pod.mistakes(spec, pod_schema))


def _of_model(model: type[Model], spec: Json) -> Iterator[FieldMistake]:
    try:
        model.model_validate(spec)
    except ValidationError as error:
        for each in error.errors(include_url=False, include_context=False):
            path = ("spec", *(step for step in each["loc"] if step != "[key]"))
            yield of_rule(path, each["input"], cause_of_error(each))


def _of_definition(stored: Json) -> Iterator[FieldMistake]:
    if not labels_fit(mapping_at(stored, "metadata", "labels")):
        yield FieldMistake(("metadata", "labels"), f"the labels take more than {MAX_LABEL_BYTES} bytes together")
    job = graph_node(stored, "any")
    yield from of_place_in_graph(JobGraph({job.key: job}), job)


def graph_node(stored: Json, namespace: str) -> JobDefinition:
    """Has only what JobGraph needs, and no problem of its own, which would hide a cycle."""
    meta = Meta(namespace, text_at(stored, "metadata", "name"), uid="", version=0, generation=0, created_at=EARLIEST)
    named = items_at(stored, "spec", "slices", "after") or items_at(stored, "spec", "after", "jobs")
    parents = tuple(dict.fromkeys(each for each in named if isinstance(each, str)))
    return JobDefinition(meta, None, None, {}, parents=parents, sliced=value_at(stored, "spec", "slices") is not None)


def of_place_in_graph(graph: JobGraph, job: JobDefinition) -> Iterator[FieldMistake]:
    if problem := graph.problem(job.key):
        field, _, cause = problem.partition(": ")
        yield FieldMistake(tuple(field.split(".")), cause)
