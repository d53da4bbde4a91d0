import pytest

from jobgate.core import diagnosis
from jobgate.resources import kinds
from jobgate.resources.crds import CRDS

RUN_CRD = next(crd for crd in CRDS if crd.kind == kinds.JOB_RUN)


@pytest.mark.parametrize(("version", "level"), [("v1.9.0", "Problem"), ("v1.29.9", "Problem"), ("v1.30.0-eks-1", "OK")])
def test_version(version, level):
    assert diagnosis.of_version(version).level == level


def test_a_crd_may_be_newer_but_not_older_or_missing():
    installed = RUN_CRD.manifest()
    spec = installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    spec["novelty"] = {"type": "string"}
    assert list(diagnosis.of_crd(RUN_CRD, installed)) == []
    del spec["release"]
    spec["priority"]["enum"].pop()
    (older,), (missing,) = diagnosis.of_crd(RUN_CRD, installed), diagnosis.of_crd(RUN_CRD, None)
    assert older.message.endswith("it lacks spec.priority=ForceExecution, spec.release")
    assert missing.message == "JobRun v1alpha1 is missing"


UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"conditions": [{"type": "Ready", "status": "True"}]}, "is ready"),
        ({"conditions": [UNSCHEDULED]}, "is not ready (Unschedulable: no room)"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}, "is not ready (ErrImagePull)"),
        ({"phase": "Running"}, "is not ready (Running)"),
    ],
)
def test_operator_pod(status, words):
    pod = {"metadata": {"name": "p", "namespace": "n"}, "status": status}
    assert diagnosis.of_operator_pod(pod).message == f"p {words}"
