"""Builds the CustomResourceDefinitions from the models."""

from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from jobgate.resources import kinds
from jobgate.resources.base import Json, Model
from jobgate.resources.constraint import ClusterConstraintSpec, ConstraintSpec, ConstraintStatus
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.epoch import JobEpochSpec
from jobgate.resources.hold import JobHoldSpec, JobHoldStatus
from jobgate.resources.names import GROUP, VERSION
from jobgate.resources.policy import ClusterPolicySpec, PolicySpec, PolicyStatus
from jobgate.resources.run import JobRunSpec, JobRunStatus
from jobgate.resources.schemas import PATTERN_MESSAGE, VALIDATIONS, cel
from jobgate.resources.worker import JobWorkerSpec, JobWorkerStatus


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": type_, "jsonPath": path, **({"priority": 1} if wide else {})}


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_JOB_COLUMNS = [
    _column("Trigger", ".status.trigger"),
    _column("State", ".status.state"),
    _column("Running", ".status.running", "integer"),
    _column("Queued", ".status.queued", "integer"),
    _column("Last result", ".status.lastResult"),
    _column("Finished", ".status.lastFinishedAt", "date"),
    _column("Next", ".status.schedule.nextTime"),
    _column("Late", ".status.late.since", "date"),
    _column("Watermark", ".status.slices.watermark", wide=True),
    _column("Lag", ".status.slices.lag", wide=True),
    _column("Gaps", ".status.slices.gaps", "integer", wide=True),
    _column("Backlog", ".status.messages.backlog", "integer", wide=True),
    _AGE,
    _column("Message", ".status.message"),
]
_RUN_COLUMNS = [
    _column("Job", ".spec.job"),
    _column("Phase", ".status.phase"),
    _column("Priority", ".spec.priority"),
    _column("Key", ".status.key"),
    _column("Node", ".status.node"),
    _column("Duration", ".status.duration"),
    _AGE,
    _column("Reason", ".status.reason"),
    _column("Attempt", ".status.attempt", "integer", wide=True),
    _column("Progress", ".status.progress", "integer", wide=True),
    _column("Message", ".status.message"),
]
_CONSTRAINT_COLUMNS = [
    _column("Max running", ".spec.maxRunning", "integer"),
    _column("Key", ".spec.concurrencyKey"),
    _column("Members", ".status.members"),
    _column("Shared", ".status.shared", wide=True),
    _column("Unmatched", ".status.unmatched"),
    _AGE,
    _column("Message", ".status.message"),
]
_HOLD_COLUMNS = [
    _column("Constraint", ".spec.constraint"),
    _column("Cluster constraint", ".spec.clusterConstraint", wide=True),
    _column("Key", ".status.key"),
    _column("Shared", ".spec.shared", "boolean", wide=True),
    _column("Phase", ".status.phase"),
    _AGE,
    _column("Reason", ".status.reason"),
    _column("Message", ".status.message"),
]
_POLICY_COLUMNS = [
    _column("State", ".status.state"),
    _column("Jobs", ".status.memberCount", "integer"),
    _column("Suspend", ".spec.suspend", "boolean"),
    _column("Excluded nodes", ".spec.excludedNodes"),
    _column("Quiet", ".spec.quietHours.windows"),
    _column("Dates", ".spec.quietHours.dates", wide=True),
    _column("From", ".spec.from"),
    _column("Until", ".spec.until"),
    _column("Reason", ".spec.reason"),
    _column("Unmatched", ".status.unmatched", wide=True),
    _AGE,
]
_WORKER_COLUMNS = [
    _column("App", ".spec.app"),
    _column("Host", ".spec.host"),
    _column("State", ".status.state"),
    _column("Jobs", ".status.jobs"),
    _column("Pod", ".spec.pod", wide=True),
    _column("Node", ".spec.node", wide=True),
    _AGE,
    _column("Message", ".status.message"),
]
_EPOCH_COLUMNS = [_column("Operator", ".spec.operator"), _column("Epoch", ".spec.epoch"), _AGE]
_NAME_RULE = {"the name becomes a label, so it has at most 63 characters": "size(self.metadata.name) <= 63"}


@dataclass(frozen=True)
class Crd:
    kind: kinds.Kind
    short_name: str | None
    spec: type[Model]
    status: type[Model] | None
    columns: list[Json]

    @property
    def description(self) -> str:
        return self.spec.__doc__ or ""

    def manifest(self) -> Json:
        version: Json = {
            "name": VERSION,
            "served": True,
            "storage": True,
            **({"subresources": {"status": {}}} if self.status else {}),
            "additionalPrinterColumns": self.columns,
            "schema": {"openAPIV3Schema": self.schema()},
        }
        if self.kind == kinds.JOB_RUN:
            version["selectableFields"] = [{"jsonPath": ".spec.job"}, {"jsonPath": ".status.phase"}]
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{self.kind.plural}.{GROUP}"},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced" if self.kind.namespaced else "Cluster",
                "names": {
                    "kind": self.kind.name,
                    "plural": self.kind.plural,
                    "singular": self.kind.name.lower(),
                    **({"shortNames": [self.short_name], "categories": ["jobgate"]} if self.short_name else {}),
                },
                "versions": [version],
            },
        }

    def schema(self) -> Json:
        by_user = self.kind in kinds.USER_KINDS
        owner = "What you ask for. jobgate never edits it." if by_user else "jobgate writes this. Do not edit it."
        properties = {"spec": {**structural_schema(self.spec), "description": owner}}
        if self.status:
            properties["status"] = {**structural_schema(self.status), "description": "What jobgate reports."}
        rules = cel(_NAME_RULE) if self.kind in (kinds.JOB_DEFINITION, kinds.JOB_RUN, kinds.JOB_HOLD) else {}
        schema = {"type": "object", "description": self.description, "required": ["spec"], "properties": properties}
        return schema | rules


CRDS = [
    Crd(kinds.JOB_DEFINITION, "jd", JobSpec, JobStatus, _JOB_COLUMNS),
    Crd(kinds.JOB_RUN, "jr", JobRunSpec, JobRunStatus, _RUN_COLUMNS),
    Crd(kinds.CONSTRAINT, "jc", ConstraintSpec, ConstraintStatus, _CONSTRAINT_COLUMNS),
    Crd(kinds.CLUSTER_CONSTRAINT, "cjc", ClusterConstraintSpec, ConstraintStatus, _CONSTRAINT_COLUMNS),
    Crd(kinds.POLICY, "jp", PolicySpec, PolicyStatus, _POLICY_COLUMNS),
    Crd(kinds.CLUSTER_POLICY, "cjp", ClusterPolicySpec, PolicyStatus, _POLICY_COLUMNS),
    Crd(kinds.JOB_HOLD, "jh", JobHoldSpec, JobHoldStatus, _HOLD_COLUMNS),
    Crd(kinds.JOB_WORKER, "jw", JobWorkerSpec, JobWorkerStatus, _WORKER_COLUMNS),
    Crd(kinds.JOB_EPOCH, None, JobEpochSpec, None, _EPOCH_COLUMNS),
]


def structural_schema(model: type[Model]) -> Json:
    """The model's JSON schema, in the subset that the API server accepts."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})
    _fill_defaults(model, schema, definitions)
    return _convert(schema, definitions)


def _fill_defaults(model: type[Model], schema: Json, definitions: Json) -> None:
    """Writes defaults as users would: 10m for a duration, and {} for a section so that its own defaults apply."""
    written = model.model_construct().model_dump(mode="json", warnings=False)
    for field in model.model_fields.values():
        assert field.alias
        property_ = schema["properties"][field.alias]
        if field.default_factory:
            property_["default"] = {}
        elif "default" in property_:
            del property_["default"]
            if written[field.alias] not in (None, [], {}):
                property_["default"] = to_jsonable_python(written[field.alias])
        for inner in (field.annotation, *getattr(field.annotation, "__args__", ())):
            if isinstance(inner, type) and issubclass(inner, Model):
                _fill_defaults(inner, definitions[inner.__name__], definitions)


def _convert(schema: Json, definitions: Json) -> Json:
    schema = dict(schema)
    if "anyOf" in schema:
        (only,) = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        schema = only | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
    schema.pop("title", None)
    if PATTERN_MESSAGE in schema:
        # Use a rule, because the API server shows the message of a failed rule, but only the text of a failed pattern.
        rule = {schema.pop(PATTERN_MESSAGE): f"self.matches(r'{schema.pop('pattern')}')"}
        schema[VALIDATIONS] = cel(rule)[VALIDATIONS] + schema.get(VALIDATIONS, [])
    if "properties" in schema:
        schema["properties"] = {name: _convert(each, definitions) for name, each in schema["properties"].items()}
    for child in ("items", "additionalProperties"):
        if child in schema:
            schema[child] = _convert(schema[child], definitions)
    return schema
