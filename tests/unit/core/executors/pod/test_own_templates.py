import subprocess
import sys

import pytest

from jobgate.core.executors.pod import adoption
from jobgate.core.executors.pod.template import Installation, build_pod
from jobgate.core.executors.registry import POD, REMOTE, executor_of
from jobgate.core.model.pods import Pod
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod
from tests.unit.builders import NOW, RUNS, attempt_for, job, queued

OWN = {"labels": {"egress": "chat"}, "annotations": {"note": "$(X)"}, "nodeSelector": {"zone": "dmz"}}
NOTIFY = job(template=None, events={"jobs": ["b"]}, notify={"secret": "chat", "retryFor": "1m", "pod": OWN})
REMOTE_JOB = job(template=None, remote={"url": "http://executor.test/"})
INSTALLED = Installation(api_url="http://operator.test", image="jobgate:1")


def build(of=NOTIFY, installation=INSTALLED):
    run = queued(of=of)
    return build_pod(run, attempt_for(run), Exclusions(["n7"]), installation)


def running(of):
    built = build(of)
    built["metadata"] |= {"uid": "u", "creationTimestamp": NOW.isoformat(), "resourceVersion": "1"}
    built["spec"] |= {"schedulingGates": [], "nodeName": "n1"}
    statuses = [{"name": built["spec"]["containers"][0]["name"], "state": RUNS}]
    return built | {"status": {"phase": "Running", "containerStatuses": statuses}}


def test_a_notify_pod_is_restricted_and_has_no_token():
    spec = build()["spec"]
    (container,) = spec["containers"]
    assert (container["name"], container["image"], container["command"][-1]) == (
        "notify",
        "jobgate:1",
        "jobgate.notify",
    )
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert spec["automountServiceAccountToken"] is False and "serviceAccountToken" not in str(spec)
    assert "serviceAccountToken" in str(build(REMOTE_JOB)["spec"])


def test_a_notify_pod_starts_without_its_secret_and_has_its_own_settings():
    built = build()
    assert {"name": "secret", "secret": {"secretName": "chat", "optional": True}} in built["spec"]["volumes"]
    assert built["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] == "notify"
    assert (built["metadata"]["labels"]["egress"], built["spec"]["nodeSelector"]) == ("chat", {"zone": "dmz"})
    assert "n7" in str(built["spec"]["affinity"])


def test_a_notify_job_needs_the_image_and_not_the_api():
    assert build(installation=Installation(image="jobgate:1"))
    with pytest.raises(UnbuildablePod, match="JOBGATE_IMAGE"):
        build(installation=Installation(api_url="http://operator.test"))


@pytest.mark.parametrize("today", [NOTIFY, REMOTE_JOB, job(), None], ids=["notify", "remote", "template", "deleted"])
@pytest.mark.parametrize(("then", "executor"), [(NOTIFY, POD), (REMOTE_JOB, REMOTE)], ids=["notify", "remote"])
def test_a_rebuilt_record_has_the_executor_of_its_pod(then, executor, today):
    spec = adoption.rebuild(running(then), today).spec
    assert (spec.notify, spec.remote, spec.template) == (then.spec.notify, then.spec.remote, None)
    assert executor_of(spec) is executor


def test_a_notify_pod_shows_no_remote_job_whatever_its_annotations_say():
    raw = running(NOTIFY)
    raw["metadata"]["annotations"]["jobgate.io/remote-start"] = "sent"
    assert Pod.read(raw).remote is None


def test_the_operator_does_not_import_apprise():
    check = "import sys, jobgate.cli, jobgate.service.process; assert 'apprise' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
