"""What the validating webhook answers, and how `doctor` finds out whether it does."""

from typing import Literal

from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.crds import CRDS
from jobgate.resources.kinds import Kind
from jobgate.tools.validate import spec
from jobgate.tools.validate.mistakes import FieldMistake
from jobgate.tools.validate.pod_schema import PodSchema

VALIDATING_CONFIGURATION = Kind(
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    "admissionregistration.k8s.io/v1",
    namespaced=False,
)
Result = Literal["accepted", "warned", "refused"]
# The CRD accepts this definition, so only the webhook can refuse it.
PROBE: Json = {
    "apiVersion": names.API_VERSION,
    "kind": kinds.JOB_DEFINITION.name,
    "metadata": {"generateName": "jobgate-probe-"},
    "spec": {"worker": {}, "suspend": True, "schedule": {"cron": "0 25 * * *"}},
}
PROBE_REFUSAL = f'admission webhook "validate.{names.GROUP}" denied the request'
_CRDS = {each.kind.name: each for each in CRDS}
_MAX_SHOWN = 10


def review(request: Json, pod_schema: PodSchema | None) -> tuple[Result, Json]:
    """Takes the request of an AdmissionReview, and returns its response."""
    crd, new, old = _CRDS[request["kind"]["kind"]], request["object"], request.get("oldObject")
    mistakes = spec.mistakes(crd, new, pod_schema)
    # A stored object that is invalid must stay writable, so that it can be mended step by step, or lose a finalizer.
    if (errors := _errors(mistakes)) and not (old and _errors(spec.mistakes(crd, old, pod_schema))):
        return "refused", {"allowed": False, "status": _invalid(crd.kind, new, errors[:_MAX_SHOWN])}
    warnings = [" ".join(str(each).split()) for each in mistakes[:_MAX_SHOWN]]
    return "warned" if warnings else "accepted", {"allowed": True, "warnings": warnings}


def _errors(mistakes: list[FieldMistake]) -> list[FieldMistake]:
    return [each for each in mistakes if each.level == "error"]


def _invalid(kind: Kind, refused: Json, errors: list[FieldMistake]) -> Json:
    """In the form of the API server's own refusals, so that kubectl lists the causes, and `kubectl edit` reopens."""
    causes = [{"reason": "FieldValueInvalid", "field": each.field, "message": each.message} for each in errors]
    return {
        "code": 422,
        "reason": "Invalid",
        "message": "; ".join(map(str, errors)),
        "details": {"group": names.GROUP, "kind": kind.name, "name": refused["metadata"]["name"], "causes": causes},
    }
