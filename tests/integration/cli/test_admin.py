"""doctor, audit and cleanup, against a real API server and operator."""

import json

import pytest
import yaml

from jobgate.resources import names
from sandbox.host import CHECKOUT, free_ports
from tests.support.kube import KINDS, eventually, template
from tests.support.kubelet import set_node
from tests.support.operator import SYSTEM, Operator


def test_doctor_names_what_is_wrong(ns, kube, kubelet, jobgate, tmp_path):
    def findings(code, **env):
        found = json.loads(jobgate("doctor -o json", code, **env).stdout)
        return {each["check"]: (each["level"], each["message"]) for each in found if each["level"] != "OK"}

    ns.job("backup")
    ns.constraint("db", jobs=["backup", "tpyo"])
    ns.wait("db", "JobConstraint", unmatched=["tpyo"])
    assert findings(0) == {"JobConstraint": ("Warning", f"JobConstraint {ns.name}/db names no existing job with tpyo")}

    ns.job("broken", template=template(container={"name": "Not_A_Name"}))
    ns.policy("night", jobs=["broken"], quietHours={"windows": ["23:00-02:00"], "timeZone": "Mars/Olympus"})
    set_node(kube, ns.name)
    ns.run("backup-1")
    kubelet.start("backup-1", ns.name)
    set_node(kube, ns.name, "Unknown")
    ns.wait("backup-1", reason="NoEvidence")
    ns.wait("broken", "JobDefinition", state="Invalid")
    found = findings(11)
    assert found.keys() == {"JobConstraint", "JobDefinition", "JobPolicy", "API and holds"}
    assert "jobgate release backup-1" in found["API and holds"][1]
    assert "Mars/Olympus" in found["JobPolicy"][1]
    assert f"Fix: kubectl -n {ns.name} edit jobdefinition broken" in jobgate("doctor", 11).stdout
    kubelet.finish("backup-1")
    ns.delete("Node", ns.name)

    nobody = kube.write_kubeconfig(tmp_path / "config", ns.name, "default")
    assert {level for level, _ in findings(0, KUBECONFIG=str(nobody)).values()} == {"Unchecked"}


@pytest.mark.own_operator
def test_doctor_and_the_metrics_show_that_mongodb_is_away(operator, jobgate):
    operator.stop()
    operator.start(ready=False, JOBGATE_MONGODB_URI=f"mongodb://me:hunter2@127.0.0.1:{free_ports(1)[0]}")
    try:
        eventually(lambda: "\njobgate_leader 1" in operator.probe("/metrics")[1], "the operator to lead")
        found = {each["check"]: each for each in json.loads(jobgate("doctor -o json", 11).stdout)}
        assert (found["Readiness"]["level"], found["API and holds"]["level"]) == ("Problem", "Unchecked")
        assert "MongoDB" in found["Readiness"]["message"]
        eventually(lambda: "jobgate_mongodb_up 0.0" in operator.probe("/metrics")[1], "the gauge to drop")
        assert "jobgate_mongodb_errors_total 0.0" not in operator.probe("/metrics")[1]
        assert "hunter2" not in operator.log.read_text()
    finally:
        operator.stop()


def checks(jobgate, check):
    return [each for each in json.loads(jobgate("doctor -o json", 11).stdout) if each["check"] == check]


def test_doctor_checks_the_rights_of_the_operators_pods(ns, kube, jobgate):
    labels = {"app.kubernetes.io/name": "jobgate", "app.kubernetes.io/component": "operator"}
    served = {"env": [{"name": "JOBGATE_NAMESPACES", "value": ns.name}]}
    pods = {
        "jobgate": template(serviceAccountName="jobgate"),
        "jobgate-client": template(container=served, serviceAccountName="jobgate-client"),
    }
    try:
        for name, pod in pods.items():
            kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, **pod}, SYSTEM)
        own, reader = checks(jobgate, "Rights")
    finally:
        for name in pods:
            kube.call("DELETE", KINDS["Pod"].path(SYSTEM, name))
    assert (own["level"], reader["level"]) == ("OK", "Problem")
    assert f"may not create jobworkers in {ns.name}, patch jobworkers in" in reader["message"]
    assert reader["message"].endswith("create jobepochs, patch jobepochs")


def test_doctor_finds_two_leaders_whichever_has_its_turn(ns, kube, cluster, operator, database, jobgate, tmp_path):
    second = Operator(kube, tmp_path, database.name, KUBECONFIG=str(cluster.kubeconfig), JOBGATE_NAMESPACE=ns.name)
    try:
        second.lead()
        for url in (operator.url, second.url):
            found = json.loads(jobgate("doctor -o json", 11, JOBGATE_URL=url).stdout)
            assert "Leaders" in [each["check"] for each in found if "Two leaders" in each.get("fix", "")]
    finally:
        second.stop()
        # A new process takes over at once.
        operator.stop()


def test_audit_passes_a_true_history_and_catches_a_false_one(ns, kubelet, database, record, jobgate):
    for job in ("backup", "migrate"):
        ns.job(job)
    ns.constraint("db", jobs=["backup", "migrate"])
    ns.job("clock", worker={}, schedule={"every": "1s"}, whenBusy="Replace")
    eventually(lambda: database.runs.count_documents({"namespace": ns.name}) > 3, "some ticks")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("migrate-1")
    ns.wait("migrate-1", reason="Constraint")
    assert "holds: 1, violations: 0" in jobgate("audit --skew 0s").stdout
    for run in ("backup-1", "migrate-1"):
        kubelet.finish(run)
        ns.wait(run, phase="Succeeded")
    assert "violations: 0" in jobgate("audit --skew 0s").stdout

    late = {"attempts.0.finishedAt": record("migrate-1")["finishedAt"]}
    database.runs.update_one({"_id": record("backup-1")["_id"]}, {"$set": late})
    ticks = {"namespace": ns.name, "job": "clock", "phase": "Aborted"}
    eventually(lambda: database.runs.count_documents(ticks) > 4, "more ticks")
    database.runs.delete_one({"_id": database.runs.find(ticks).sort("scheduledTime")[3]["_id"]})
    report = json.loads(jobgate("audit --skew 0s -o json", 11).stdout)
    assert [(each["check"], each["job"].partition("/")[2]) for each in report["violations"]] == [
        ("Overlap", "migrate"),
        ("Gap", "clock"),
    ]
    assert "must be in the past" in jobgate("audit --since 2999-01-01", 2).stderr


def test_cleanup_strands_nothing_with_few_rights(ns, new_namespace, kube, kubelet, operator, jobgate, tmp_path):
    def grant(namespace, **rule):
        rbac, meta = "rbac.authorization.k8s.io", {"name": ns.name, "namespace": namespace}
        kube.apply({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": meta, "rules": [rule]})
        role = {"apiGroup": rbac, "kind": "Role", "name": ns.name}
        subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": ns.name}]
        kube.apply(
            {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": meta, "roleRef": role, "subjects": subjects}
        )

    def add_pod(namespace, name, finalizers=(names.FINALIZER,), **spec):
        metadata = {"name": name, "finalizers": list(finalizers)}
        namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, **template(**spec)})

    def finalizers(namespace):
        return {pod["metadata"]["name"]: pod["metadata"].get("finalizers") for pod in namespace.list("Pod")}

    grant(ns.name, apiGroups=[""], resources=["pods"], verbs=["list", "patch", "delete"])
    grant(SYSTEM, apiGroups=["coordination.k8s.io"], resources=["leases"], verbs=["get"])
    few = {"KUBECONFIG": str(kube.write_kubeconfig(tmp_path / "config", ns.name, "default")), "JOBGATE_URL": ""}
    elsewhere = new_namespace()
    ns.job("backup")
    ns.run("backup-1")
    running = kubelet.start("backup-1")["metadata"]["name"]
    for env in (few, {}):
        assert "an operator is running" in jobgate("cleanup", 10, **env).stderr

    operator.stop()
    assert "no operator leads" in jobgate("doctor", 11).stdout
    add_pod(ns, "gated", schedulingGates=[{"name": names.SCHEDULING_GATE}])
    add_pod(ns, "shared", [names.FINALIZER, "example.com/keep"])
    add_pod(ns, "foreign", [], schedulingGates=[{"name": "example.com/gate"}])
    add_pod(ns, "stranded")
    ns.delete("Pod", "stranded")
    add_pod(elsewhere, "untouched")
    before = finalizers(ns)
    planned = jobgate("cleanup --dry-run", **few).stdout
    assert finalizers(ns) == before
    done = jobgate("cleanup", **few)
    assert (done.stdout, "JobWorkers may still have the finalizer" in done.stderr) == (planned, True)
    assert finalizers(ns) == {running: None, "shared": ["example.com/keep"], "foreign": None}
    assert finalizers(elsewhere) == {"untouched": [names.FINALIZER]}

    operator.start()
    assert [
        each["name"]
        for each in json.loads(jobgate(f"cleanup --force --only-namespace {elsewhere.name} -o json").stdout)
    ] == ["untouched"]
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")


def test_the_uninstall_hook_lets_go_of_job_workers_and_keeps_them(
    ns, kube, cluster, new_worker, operator, jobgate, tmp_path
):
    ns.job("resize", worker={}, maxConcurrent=2)
    kept, deleted = new_worker("resize"), new_worker("resize")
    for number, worker in enumerate((kept, deleted)):
        ns.run(f"resize-{number}")
        worker.claim()
    # The usual cache is older than the CRDs, and kubectl does not refresh it for a category.
    exported = ns.kubectl("get", "jobgate", "-o", "yaml", f"--cache-dir={tmp_path}").stdout
    assert "only the operator writes them: JobWorker" in jobgate("run -f -", 3, exported).stderr

    options = ("-n", ns.name, f"--set=namespaces={{{ns.name}}}", "--show-only=templates/cleanup.yaml")
    *rights, hook = yaml.safe_load_all(
        cluster.helm("template", "jobgate", CHECKOUT / "charts/jobgate", *options).stdout
    )
    for manifest in rights:
        kube.apply(manifest)
    pod = hook["spec"]["template"]["spec"]
    line = " ".join(pod["containers"][0]["args"])
    as_hook = {"KUBECONFIG": str(kube.write_kubeconfig(tmp_path / "config", ns.name, pod["serviceAccountName"]))}
    operator.stop()
    ns.patch("JobWorker", kept.id, {"metadata": {"finalizers": [names.FINALIZER, "example.com/keep"]}})
    ns.delete("JobWorker", deleted.id)
    before = ns.get("JobWorker", kept.id)

    planned = jobgate(f"{line} --dry-run", **as_hook).stdout
    assert kept.id in planned and deleted.id in planned and len(ns.list("JobWorker")) == 2
    assert json.loads(jobgate(f"{line} -o json", **as_hook).stdout) == []
    (after,) = ns.list("JobWorker")
    assert (after["metadata"]["finalizers"], after["spec"]) == (["example.com/keep"], before["spec"])

    operator.start()
    eventually(lambda: names.FINALIZER in ns.get("JobWorker", kept.id)["metadata"]["finalizers"], "it to be taken up")
