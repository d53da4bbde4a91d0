import pytest

from jobgate.resources import kinds
from jobgate.resources.crds import CRDS
from jobgate.tools import doctor

RUN_CRD = next(crd for crd in CRDS if crd.kind == kinds.JOB_RUN)


@pytest.mark.parametrize(("version", "level"), [("v1.9.0", "Problem"), ("v1.29.9", "Problem"), ("v1.30.0-eks-1", "OK")])
def test_version(version, level):
    assert doctor.of_version(version).level == level


def test_a_crd_may_be_newer_but_not_older_or_missing():
    installed = RUN_CRD.manifest()
    spec = installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    spec["novelty"] = {"type": "string"}
    assert list(doctor.of_crd(RUN_CRD, installed)) == []
    del spec["release"]
    spec["priority"]["enum"].pop()
    (older,), (missing,) = doctor.of_crd(RUN_CRD, installed), doctor.of_crd(RUN_CRD, None)
    assert older.message.endswith("it lacks spec.priority=ForceExecution, spec.release")
    assert missing.message == "JobRun v1alpha1 is missing"


@pytest.mark.parametrize(("leading", "with_epoch", "problems"), [("a", "", 0), ("ab", "ab", 0), ("ab", "b", 1)])
def test_two_leaders_are_fine_if_each_has_an_epoch(leading, with_epoch, problems):
    leases = [{"metadata": {"namespace": each}, "spec": {"holderIdentity": "pod:8080"}} for each in leading]
    epochs = [{"spec": {"operator": f"earlier:8080 with its Lease in namespace {each}"}} for each in with_epoch]
    assert len(list(doctor.of_leaders(leases, epochs))) == problems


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
    assert doctor.of_operator_pod(pod).message == f"p {words}"
