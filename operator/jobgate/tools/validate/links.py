"""Mistakes that show only when objects are seen together. What is missing is a warning, since it may be elsewhere."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from jobgate.core.executors.existing.selection import selected_twice
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import JobDefinition
from jobgate.core.scheduling.admission import parameter_problem
from jobgate.resources import kinds
from jobgate.resources.base import Json, Model
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import ExistingSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.kinds import Kind
from jobgate.resources.limits import shortened
from jobgate.resources.run import JobRunSpec
from jobgate.resources.selector import Selector, selector_text
from jobgate.tools.validate.mistakes import FieldMistake, FieldPath, mapping_at, suggestion, text_at, value_at
from jobgate.tools.validate.spec import graph_node, of_place_in_graph

M = TypeVar("M", bound=Model)
_MEMBERS: list[tuple[FieldPath, Kind]] = [
    (path, kinds.JOB_DEFINITION) for path in (("jobs",), ("shared", "jobs"), ("except",))
]
_REFERENCES: dict[Kind, list[tuple[FieldPath, Kind]]] = {
    kinds.JOB_DEFINITION: [
        (path, kinds.JOB_DEFINITION) for path in (("after", "jobs"), ("slices", "after"), ("events", "jobs"))
    ],
    kinds.JOB_RUN: [(("job",), kinds.JOB_DEFINITION)],
    kinds.JOB_HOLD: [(("constraint",), kinds.CONSTRAINT), (("clusterConstraint",), kinds.CLUSTER_CONSTRAINT)],
    **dict.fromkeys(kinds.RULE_KINDS, _MEMBERS),
}
_SELECTORS: list[FieldPath] = [("selector",), ("shared", "selector"), ("events", "selector")]
# Each suggestion compares a name with all others.
_MAX_SUGGESTIONS = 100


class InputObject(NamedTuple):
    kind: Kind
    namespace: str
    """Empty for a kind that has none."""
    stored: Json

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, text_at(self.stored, "metadata", "name"))


def _read(model: type[M], stored: Json, *path: str | int) -> M | None:
    """None if it is missing or wrong. The checks of the one object report that."""
    with suppress(ValidationError):
        return model.model_validate(value_at(stored, "spec", *path))
    return None


class InputLinks:
    def __init__(self, objects: Sequence[InputObject]) -> None:
        """Of two objects with one name, the later one counts, as it would after kubectl apply."""
        self._named: dict[Kind, dict[ObjectKey, InputObject]] = defaultdict(dict)
        for each in objects:
            if each.key.name:
                self._named[each.kind][each.key] = each
        self._jobs = self._named[kinds.JOB_DEFINITION]
        self._nodes = {key: graph_node(each.stored, each.namespace) for key, each in self._jobs.items()}
        self._graph = JobGraph(self._nodes)
        self._labels: dict[str, list[Json]] = defaultdict(list)
        self._governing: dict[tuple[str, str], list[JobDefinition]] = defaultdict(list)
        for key, each in self._jobs.items():
            for scope in (each.namespace, ""):
                self._labels[scope].append(mapping_at(each.stored, "metadata", "labels"))
            if work := self._work_of(each):
                self._governing[work].append(self._nodes[key])
        self._suggestions_left = _MAX_SUGGESTIONS

    def mistakes(self, of: InputObject) -> Iterator[FieldMistake]:
        if self._named[of.kind].get(of.key, of) is not of:
            message = f"a later {of.kind.name} in the input has the same name, and replaces this one"
            yield FieldMistake(("metadata", "name"), message, "warning")
            return
        if of.kind == kinds.JOB_DEFINITION and of.key in self._nodes:
            yield from of_place_in_graph(self._graph, self._nodes[of.key])
            if (work := self._work_of(of)) and len(same := self._governing[work]) > 1:
                yield FieldMistake(("spec", "existing"), selected_twice("its work", same))
        if of.kind == kinds.JOB_RUN:
            yield from self._of_parameters(of)
        for path, kind in _REFERENCES[of.kind]:
            yield from self._of_reference(of, ("spec", *path), kind)
        for path in _SELECTORS:
            yield from self._of_selector(of, path)

    def _work_of(self, job: InputObject) -> tuple[str, str] | None:
        existing = _read(ExistingSpec, job.stored, "existing")
        return (job.namespace, json.dumps(existing.to_json(), sort_keys=True)) if existing else None

    def _of_parameters(self, run: InputObject) -> Iterator[FieldMistake]:
        request = _read(JobRunSpec, run.stored)
        # A rerun also has the parameters of the earlier run, which are not known here.
        job = self._jobs.get(ObjectKey.of(run.namespace, request.job)) if request and not request.rerun_of else None
        spec = _read(JobSpec, job.stored) if job else None
        if request and spec and (problem := parameter_problem(spec.parameters | request.parameters, spec)):
            yield FieldMistake(("spec", "parameters"), shortened(problem, 500))

    def _of_reference(self, of: InputObject, path: FieldPath, kind: Kind) -> Iterator[FieldMistake]:
        value = value_at(of.stored, *path)
        named = [((*path, n), each) for n, each in enumerate(value)] if isinstance(value, list) else [(path, value)]
        # Only a cluster-wide rule writes namespace/name.
        prefix = "/" if not kind.namespaced else f"{of.namespace}/" if of.namespace else ""
        for at, name in named:
            if isinstance(name, str) and prefix + name not in self._named[kind]:
                message = f"the input has no {kind.name} {shortened(name)}{_where(prefix[:-1])}"
                yield FieldMistake(at, message + self._suggestion(name, kind, prefix), "warning")

    def _suggestion(self, name: str, kind: Kind, prefix: str) -> str:
        self._suggestions_left -= 1
        if self._suggestions_left < 0:
            return ""
        return suggestion(name, [key.removeprefix(prefix) for key in self._named[kind] if key.startswith(prefix)])

    def _of_selector(self, of: InputObject, path: FieldPath) -> Iterator[FieldMistake]:
        selector = _read(Selector, of.stored, *path)
        if selector and not any(map(selector.matches, self._labels[of.namespace])):
            message = f"matches no JobDefinition of the input{_where(of.namespace)}"
            advice = ". It must match the labels of the JobDefinition, and not those of its pod"
            yield FieldMistake(("spec", *path), message + (advice if selector_text(selector) else ""), "warning")


def _where(namespace: str) -> str:
    return f" in namespace {shortened(namespace)}" if namespace else ""
