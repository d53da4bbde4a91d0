"""Templates as people write them, and what a cluster does to pods. OOM is left out: the nodes have no cgroups."""

import base64
from contextlib import suppress
from pathlib import Path

import pytest

from jobgate.resources import kinds
from sandbox import host
from tests.e2e.space import FOREVER, JOURNAL, pod, until, wait_for_operator
from tests.support.kube import ApiRefusal

SIDECAR = {"name": "proxy", "image": "busybox:1.37", "command": ["sh", "-c", f"touch /jobgate/work/up; {FOREVER}"]}
NEEDS_SIDECAR = "until [ -e /jobgate/work/up ]; do sleep 0.2; done"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 12345,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
POLITE = f"trap 'echo bye; exit 0' TERM; echo up >> {JOURNAL}; {FOREVER} & wait"
NEVER_PASSES = {"exec": {"command": ["false"]}, "periodSeconds": 5, "failureThreshold": 3}
TIME_TO_EXIT = {"terminationGracePeriodSeconds": 10}
SMALL_DISK = {"resources": {"limits": {"ephemeral-storage": "1Mi"}}}
# A log counts as storage too, and the kubelet measures it more often than a volume.
MEGABYTES_OF_LOG = "yes $(printf %0999d 0) | head -n {}000"


def polite(script):
    return f"trap 'exit 0' TERM; {script}; {FOREVER} & wait"


def with_sidecar(script):
    return {"spec": pod()["spec"] | {"containers": [SIDECAR, *pod(script)["spec"]["containers"]]}}


def states(space, run):
    (only,) = space.pods(run)
    statuses = only["status"].get("initContainerStatuses", []) + only["status"]["containerStatuses"]
    return {each["name"]: next(iter(each["state"])) for each in statuses}


def evict(space, run):
    name = space.wait(run, phase="Running")["pod"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    space.kube.call("POST", space.path("Pod", name) + "/eviction", eviction)


@pytest.fixture
def injector(space, tmp_path):
    """Adds a sidecar to the namespace's pods that have the label `mesh`."""
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    host.run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
        *("-subj", "/CN=injector", "-addext", f"subjectAltName=DNS:injector.{space.name}.svc"),
        *("-keyout", key, "-out", certificate),
    )
    files = {each.name: each.read_text() for each in (certificate, key, Path(__file__).with_name("injector.py"))}
    space.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "injector"}, "stringData": files})
    server = pod(
        "exec python3 /injector/injector.py",
        "jobgate:dev",
        {"volumeMounts": [{"name": "files", "mountPath": "/injector"}]},
        volumes=[{"name": "files", "secret": {"secretName": "injector"}}],
    )
    space.create("Pod", "injector", server["spec"], labels={"app": "injector"})
    space.create("Service", "injector", {"selector": {"app": "injector"}, "ports": [{"port": 443, "targetPort": 8443}]})
    webhook = {
        "name": "injector.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "service": {"namespace": space.name, "name": "injector"},
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "objectSelector": {"matchLabels": {"mesh": "on"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    }
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    space.kube.call("POST", path, {"metadata": {"name": space.name}, "webhooks": [webhook]})

    def injects():
        probe = {"metadata": {"name": "probe", "labels": {"mesh": "on"}}, **pod()}
        with suppress(ApiRefusal):
            return len(space.kube.call("POST", space.path("Pod"), probe, dryRun="All")["spec"]["containers"]) == 2

    try:
        until(injects, "the webhook to answer")
        yield
    finally:
        space.kube.call("DELETE", f"{path}/{space.name}")


def test_an_injected_sidecar_is_stopped(space, injector):
    space.job("meshed", template={"metadata": {"labels": {"mesh": "on"}}, **pod()})
    space.run("meshed-1")
    space.wait("meshed-1", phase="Succeeded", exitCode=0)
    assert states(space, "meshed-1") == {"mesh": "terminated", "main": "terminated"}


@pytest.mark.job(template=pod(POLITE, terminationGracePeriodSeconds=30))
def test_exit_0_on_eviction_is_no_success(space, job, run):
    until(lambda: space.journal(job), "the trap to be set")
    evict(space, run)
    space.wait(run, phase="Failed", reason="Evicted")
    until(lambda: not space.pods(run), "the evicted pod to go")


@pytest.mark.job(
    template=pod(f"echo working; [ $JOBGATE_ATTEMPT = 2 ] || {FOREVER}"), retry={"limit": 1, "delay": "0s"}
)
def test_an_evicted_attempt_is_retried(space, run):
    evict(space, run)
    space.wait(run, phase="Succeeded", attempt=2)
    assert space.record(run)["attempts"][0]["outcome"]["reason"] == "Evicted"


@pytest.mark.job(template=pod(FOREVER), whenBusy="Queue")
def test_a_vanished_pod_holds_until_released(space, job, run):
    name = space.wait(run, phase="Running")["pod"]
    space.patch("Pod", name, {"metadata": {"finalizers": None}})
    space.delete("Pod", name, gracePeriodSeconds=0)
    space.wait(run, reason="NoEvidence", message=f"jobgate release {run}")
    space.run(f"{job}-2")
    space.wait(f"{job}-2", phase="Queued", message=run)

    space.patch("JobRun", run, {"spec": {"release": "I looked"}})
    space.wait(run, reason="Released", message="I looked")
    until(lambda: space.pods(f"{job}-2"), "the next run to be launched")


def test_an_image_that_cannot_be_pulled(space):
    # A Service with no pods refuses at once, inside the cluster.
    address = space.create("Service", "registry", {"ports": [{"port": 5000}]})["spec"]["clusterIP"]
    space.job("unpullable", template=pod(image=f"{address}:5000/missing:1"))
    space.run("unpullable-1")
    status = space.wait("unpullable-1", phase="Starting", message="missing:1")
    assert status["reason"] in ("ErrImagePull", "ImagePullBackOff")
    space.patch("JobRun", "unpullable-1", {"spec": {"abort": True}})
    space.wait("unpullable-1", phase="Aborted")


@pytest.mark.sandbox
def test_nodes_are_excluded_by_label(space):
    space.policy(
        "no-node-1", jobs=["picky"], excludedNodeSelector={"matchLabels": {"kubernetes.io/hostname": "node-1"}}
    )
    space.job("picky", template=pod(nodeSelector={"kubernetes.io/hostname": "node-1"}))
    space.run("picky-1")
    space.wait("picky-1", reason="Unschedulable", message="excluded")
    space.delete("JobPolicy", "no-node-1")
    space.wait("picky-1", phase="Succeeded", node="node-1", attempt=1)


@pytest.mark.job(
    template=pod(
        container={"volumeMounts": [{"name": "login", "mountPath": "/login"}]},
        volumes=[{"name": "login", "secret": {"secretName": "absent"}}],
    ),
    timeouts={"start": "40s"},
)
def test_a_missing_secret_is_named(space, run):
    space.wait(run, phase="TimedOut", reason="StartTimeout", message='secret "absent" not found')


@pytest.mark.job(template=pod(container={"resources": {"requests": {"cpu": 1000}}}), timeouts={"start": "30s"})
def test_an_unschedulable_pod_times_out_with_the_cause(space, run):
    space.wait(run, phase="TimedOut", reason="StartTimeout", message="Insufficient cpu")


@pytest.mark.job(template=pod(container={"command": ["no-such-program"]}))
def test_a_missing_program_is_named(space, run):
    space.wait(run, phase="Failed", message="no-such-program")


@pytest.mark.job(template=pod(NEEDS_SIDECAR, initContainers=[SIDECAR | {"restartPolicy": "Always"}]))
def test_a_native_sidecar(space, run):
    space.wait(run, phase="Succeeded")
    assert states(space, run) == {"proxy": "terminated", "main": "terminated"}


@pytest.mark.job(template=with_sidecar(f"{NEEDS_SIDECAR}; exit 3"), mainContainer="main")
def test_an_ordinary_sidecar_is_stopped(space, run):
    space.wait(run, phase="Failed", reason="Error", exitCode=3)
    assert states(space, run) == {"proxy": "terminated", "main": "terminated"}


@pytest.mark.job(template=with_sidecar(NEEDS_SIDECAR), mainContainer="main", afterExecution={"command": ["true"]})
def test_a_sidecar_runs_beside_the_steps(space, run):
    space.wait(run, phase="Succeeded")
    assert set(states(space, run).values()) == {"terminated"}


@pytest.mark.job(
    template=pod(
        f"echo $NODE >> {JOURNAL}; exit 1",
        container={"resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": 1}}},
        restartPolicy="OnFailure",
        nodeName="node-2",
    )
)
@pytest.mark.sandbox
def test_a_template_pasted_from_a_job_runs_once(space, job, run):
    space.wait(run, phase="Failed", exitCode=1, node="node-2")
    assert space.journal(job) == ["node-2"]


@pytest.mark.job(
    template=pod(
        "set -e; id -u; touch /jobgate/work/file; test -s /jobgate/token; head -c1 /jobgate/token > /dev/null; "
        "awk '$2 == \"/\" {print substr($4, 1, 2)}' /proc/mounts",
        container={"securityContext": RESTRICTED},
    )
)
def test_non_root_with_a_read_only_root(space, run):
    space.wait(run, phase="Succeeded")
    assert space.saved_logs(run) == ["12345\nro\n"]


@pytest.mark.job(template=pod(polite("true"), container={"livenessProbe": NEVER_PASSES}, **TIME_TO_EXIT))
def test_exit_0_after_a_failed_probe_is_no_success(space, run):
    space.wait(run, phase="Failed", reason="ProbeFailed", exitCode=0, message="Liveness probe failed")


@pytest.mark.job(
    template=pod(f"echo begun; sleep 15; {MEGABYTES_OF_LOG.format(12)}; sleep 20"), timeouts={"idle": "30s"}
)
def test_a_rotated_log_is_no_silence(space, run):
    space.wait(run, phase="Succeeded")


@pytest.mark.job(template=pod(polite("head -c 5000000 /dev/zero > /jobgate/work/f"), container=SMALL_DISK))
def test_exit_0_past_a_storage_limit_is_no_success(space, run):
    space.wait(run, phase="Failed", reason="Evicted", message="ephemeral local storage")


@pytest.mark.parallel
def test_pod_security_refuses_in_its_own_words(ns):
    ns.patch("Namespace", ns.name, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    ns.job("lax", template=pod())
    ns.job("strict", template=pod(container={"securityContext": RESTRICTED}), prepare={"command": ["true"]})
    ns.run("lax-1")
    ns.run("strict-1")
    ns.wait("lax-1", phase="Failed", reason="InvalidPod", message="violates PodSecurity")
    ns.wait("strict-1", phase="Succeeded")


def line_up_heir(ns, space, heir):
    """A run in `space` that waits for one in `ns`, which never ends."""
    spanning = {"jobs": [f"{ns.name}/doomed", f"{space.name}/{heir}"]}
    space.create("ClusterJobConstraint", ns.name, spanning)
    ns.job("doomed", template=pod(FOREVER))
    ns.run("doomed-1")
    ns.wait("doomed-1", phase="Running")
    space.job(heir, template=pod())
    space.run(f"{heir}-1")
    space.wait(f"{heir}-1", reason="Constraint")


@pytest.mark.parallel
def test_a_namespace_with_a_live_run_can_be_deleted(ns, space):
    line_up_heir(ns, space, "heir")
    ns.delete("Namespace", ns.name)
    space.wait("heir-1", phase="Succeeded")
    until(lambda: ns.get("Namespace", ns.name) is None, "the namespace to go")


@pytest.mark.sandbox
def test_evictions_and_a_deleted_namespace_keep_their_evidence_while_mongodb_is_away(ns, space, cluster):
    """One test, since it takes long to stop and start MongoDB."""
    go = "until [ -e /shared/$NAMESPACE.go ]; do sleep 0.5; done"
    for job, script in {"spill": polite(f"{go}; {MEGABYTES_OF_LOG.format(2)}"), "frugal": go}.items():
        space.job(job, template=pod(script, container=SMALL_DISK, **TIME_TO_EXIT), maxConcurrent=4, whenBusy="Queue")
    evicted, succeeded = [f"spill-{number}" for number in range(4)], ["frugal-0", "frugal-1"]
    for run in evicted + succeeded:
        space.run(run)
    line_up_heir(ns, space, "patient")
    pods = {run: space.wait(run, phase="Running")["pod"] for run in evicted + succeeded}

    cluster.stop_mongod()
    try:
        ns.delete("Namespace", ns.name)
        space.file("go").touch()
        for name in pods.values():
            until(lambda name=name: space.get("Pod", name)["status"]["phase"] != "Running", f"{name} to end")
        for run in evicted[:2]:
            # As when they have expired.
            space.kube.call("DELETE", kinds.EVENT.path(space.name), fieldSelector=f"involvedObject.name={pods[run]}")
        until(lambda: [each["status"]["phase"] for each in ns.pods()] == ["Failed"], "the doomed pod to end and stay")
        assert space.pods("patient-1") == []
    finally:
        cluster.start_mongod()
    for run in evicted:
        space.wait(run, phase="Failed", reason="Evicted")
    for run in (*succeeded, "patient-1"):
        space.wait(run, phase="Succeeded")
    until(lambda: ns.get("Namespace", ns.name) is None, "the namespace to go")
    wait_for_operator(cluster)


# This comes last, so that its minute passes while the others run.
@pytest.mark.job(
    template=pod(initContainers=[SIDECAR | {"restartPolicy": "Always", "startupProbe": NEVER_PASSES}]),
    timeouts={"start": "60s"},
)
def test_a_sidecar_that_is_never_ready_is_named(space, run):
    space.wait(run, phase="TimedOut", reason="StartTimeout", message="proxy")
