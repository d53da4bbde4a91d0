"""The Client, as a tenant who has rights in one namespace only."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from jobgate import (
    AccessDenied,
    Client,
    InvalidRequest,
    JobAlreadyQueued,
    JobNotFound,
    JobRejected,
    JobSuspended,
    RunNotFound,
    Unreachable,
    WaitTimeout,
    WrongState,
)
from jobgate.resources import names
from tests.support.kube import eventually, template
from tests.support.kubelet import set_node


def kubeconfig_with(ns, folder, account, *rules):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": account}}
    ns.apply({**rbac, "kind": "Role", "rules": list(rules)})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": ns.name}
    ns.apply({**rbac, "kind": "RoleBinding", "roleRef": role, "subjects": [subject]})
    return ns.kube.write_kubeconfig(folder / account, ns.name, account)


@pytest.fixture
def client(ns, operator, tmp_path):
    ns.account("tenant", "jobgate-view", "jobgate-edit")
    mint = {"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]}
    kubeconfig = kubeconfig_with(ns, tmp_path, "tenant", mint)
    with Client(kubeconfig=kubeconfig, url=operator.url, service_account="tenant") as client:
        yield client


@pytest.fixture
def tokenless(ns, tmp_path):
    account = ns.account("plain", "jobgate-view", "jobgate-edit")
    with Client(kubeconfig=ns.kube.write_kubeconfig(tmp_path / account, ns.name, account)) as client:
        yield client


@pytest.mark.parallel
def test_a_run_from_request_to_end_needs_no_token(ns, kubelet, tokenless):
    tokenless.register("backup", {"template": template(), "parameters": {"to": "s3"}}, labels={"db": "main"})
    assert [(job.name, job.labels) for job in tokenless.jobs()] == [("backup", {"db": "main"})]

    run_id = tokenless.execute("backup", parameters={"to": "$(disk)"})
    run = tokenless.status(run_id)
    assert (run.parameters, run.requested_by) == ({"to": "$(disk)"}, f"system:serviceaccount:{ns.name}:plain")
    assert names.CREATED_BY_LABEL in ns.get("JobRun", run.name)["metadata"]["labels"]
    with pytest.raises(JobAlreadyQueued, match=run.name):
        tokenless.execute("backup")
    with pytest.raises(JobRejected, match="unknown parameter from"):
        tokenless.execute("backup", parameters={"from": "x"})
    with pytest.raises(WaitTimeout):
        tokenless.wait(run_id, timeout=0)

    kubelet.finish(run.name, 3)
    ended = tokenless.wait(run_id)
    assert (ended.phase, ended.exit_code, ended.ok) == ("Failed", 3, False)
    with pytest.raises(AccessDenied, match="--service-account"):
        tokenless.latest("backup")


@pytest.mark.parallel
def test_in_a_pod_it_uses_the_pods_account(ns, cluster, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(ns.kube.token(ns.name, ns.account("app", "jobgate-view"), audience=None))
    (tmp_path / "namespace").write_text(ns.name)
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(cluster.ca_file))
    monkeypatch.setattr(names, "OWN_NAMESPACE_FILE", tmp_path / "namespace")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", ns.kube.http.base_url.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(ns.kube.http.base_url.port))
    ns.job("backup")
    with Client() as client:
        assert [job.name for job in client.jobs()] == ["backup"]


@pytest.mark.parallel
def test_a_missing_job_leaves_no_waiting_run(ns, tokenless, tmp_path):
    with pytest.raises(JobNotFound):
        tokenless.execute("nothing")
    assert ns.list("JobRun") == []

    only_runs = {"apiGroups": ["jobgate.io"], "resources": ["jobruns"], "verbs": ["create", "get", "patch"]}
    kubeconfig = kubeconfig_with(ns, tmp_path, ns.account("requester"), only_runs)
    with Client(kubeconfig=kubeconfig) as requester, pytest.raises(JobNotFound, match="was withdrawn"):
        requester.execute("nothing")
    (withdrawn,) = tokenless.runs()
    assert tokenless.wait(withdrawn).phase == "Aborted"


def test_a_request_that_no_operator_answers_does_not_run_later(ns, operator, tokenless):
    ns.job("backup")
    operator.stop()
    with pytest.raises(Unreachable, match=r"no operator has answered.*withdrawn"):
        tokenless.execute("backup", answer_timeout=1)
    operator.start()
    (run,) = tokenless.runs()
    assert (tokenless.wait(run).phase, ns.pods()) == ("Aborted", [])


def test_the_status_of_an_earlier_pause_does_not_confirm_a_new_one(ns, operator, tokenless, monkeypatch):
    ns.job("backup")
    earlier = tokenless.pause("backup")
    tokenless.wait_until_idle(earlier)
    seen = ns.status(earlier[0].name, "JobPolicy")
    operator.stop()
    tokenless.resume("backup")
    (pause,) = tokenless.pause("backup")
    # As when the operator has written the policy's status, and is behind with those of the jobs.
    ns.patch("JobPolicy", pause.name, {"status": seen}, "/status")
    with monkeypatch.context() as patched, pytest.raises(Unreachable, match=f"job {ns.name}/backup does not show it"):
        patched.setattr("jobgate.client.policies.OUTAGE_SECONDS", 2)
        tokenless.wait_until_idle([pause])
    operator.start()
    tokenless.wait_until_idle([pause])
    assert ns.status("backup", "JobDefinition")["suspendedBy"] == [f"JobPolicy/{pause.name}"]


@pytest.mark.parallel
def test_a_pruned_run_is_read_from_its_record(ns, kubelet, client, tokenless):
    ns.job("backup", history={"failed": 0})
    run = client.submit("backup")
    kubelet.finish(run.name, 1)
    eventually(lambda: ns.get("JobRun", run.name) is None, "the JobRun to be pruned")

    assert {client.wait(ref).phase for ref in (run.name, run.run_id)} == {"Failed"}
    assert tokenless.wait(run).phase == "Failed"
    with pytest.raises(RunNotFound, match="records cannot be read"):
        tokenless.status(run.name)
    with pytest.raises(RunNotFound, match="there is no run other"):
        client.status("other")


@pytest.mark.parallel
def test_threads_share_a_client_and_queries_page(ns, kubelet, client, new_namespace):
    ns.job("backup", whenBusy="Queue")
    good = client.submit("backup")
    with ThreadPoolExecutor(5) as pool:
        aborted = set(pool.map(lambda _: client.abort(client.execute("backup")).run_id, range(5)))
    kubelet.finish(good.name)
    client.wait(good)

    assert {run.id for run in client.history("backup", phases=["Aborted"])} == aborted
    first = client.search(limit=4)
    assert len({run.id for run in first.runs + client.search(page=first.next).runs}) == 6
    assert [run.id for run in client.history(limit=1)] == [good.run_id] == [run.id for run in client.latest_runs()]
    assert client.latest("backup", successful=True).id == good.run_id
    assert client.latest("other") is None
    assert list(client.history(since=datetime.now(UTC) + timedelta(hours=1))) == []
    with pytest.raises(AccessDenied):
        client.search(all_namespaces=True)
    with pytest.raises(AccessDenied):
        client.in_namespace(new_namespace().name).jobs()


@pytest.mark.parallel
def test_abort_says_when_it_cannot(ns, kubelet, tokenless):
    ns.job("migrate", abortable=False)
    run = tokenless.submit("migrate")
    kubelet.start(run.name)
    ns.wait(run.name, phase="Running")
    with pytest.raises(WrongState, match="abortable: false"):
        tokenless.abort(run.name)
    assert not ns.get("JobRun", run.name)["spec"]["abort"]

    ns.job("migrate", abortable=True)
    with pytest.raises(WrongState, match="abortable: false"):
        tokenless.abort(run.name)
    kubelet.finish(run.name)
    tokenless.wait(run)
    with pytest.raises(WrongState, match="already ended Succeeded"):
        tokenless.abort(run.name)


@pytest.mark.parallel
@pytest.mark.parametrize("has_job_run", [True, False])
def test_release_needs_a_lack_of_evidence(ns, kubelet, client, has_job_run):
    set_node(ns.kube, ns.name)
    ns.job("migrate")
    run = client.submit("migrate")
    kubelet.start(run.name, ns.name)
    ns.wait(run.name, phase="Running")
    with pytest.raises(WrongState, match="only a hold that shows NoEvidence"):
        client.release(run.name, "it is off")
    assert "release" not in ns.get("JobRun", run.name)["spec"]
    ns.patch("JobRun", run.name, {"spec": {"release": "it is off"}})
    ns.wait(run.name, message="release was ignored")

    set_node(ns.kube, ns.name, ready="Unknown")
    ns.wait(run.name, reason="NoEvidence")
    if not has_job_run:
        ns.delete("JobRun", run.name)
        eventually(lambda: client.status(run.run_id).phase == "Stopping")
        assert client.abort(run.run_id).reason == "NoEvidence"
    released = client.release(run.run_id, "it is off")
    assert (released.reason, "it is off" in released.message) == ("Released", True)
    ns.delete("Node", ns.name)


@pytest.mark.parallel
def test_pauses_add_up_and_resume_says_what_is_left(ns, tokenless):
    ns.job("backup", suspend=True)
    ns.job("report")
    (lasting,) = tokenless.pause("report", reason="broken")
    (brief,) = tokenless.pause("report", duration="1h")
    assert [each.name for each in tokenless.pause("report", reason="broken")] == [lasting.name]
    everything = tokenless.pause_all(except_=["backup"])
    with pytest.raises(JobNotFound):
        tokenless.pause("report", "reprot")

    lifted = tokenless.resume_all()
    assert [each.name for each in lifted.removed] == [everything.name]
    assert {each.name for each in lifted.policies} == {lasting.name, brief.name}
    assert (lifted.jobs, lifted.complete) == ([f"{ns.name}/backup"], False)
    with pytest.raises(JobSuspended):
        tokenless.execute("report")

    ns.policy(names.failure_pause_name("report"), jobs=["report"], suspend=True)
    ns.policy("from-git", jobs=["report"], suspend=True)
    lifted = tokenless.resume("report")
    assert (len(lifted.removed), [each.name for each in lifted.policies], lifted.jobs) == (3, ["from-git"], [])


@pytest.mark.parallel
def test_a_pause_is_idle_only_once_the_work_has_ended(ns, kubelet, tokenless):
    ns.job("backup")
    run = tokenless.submit("backup")
    kubelet.start(run.name)
    pauses = tokenless.pause("backup")
    with pytest.raises(WaitTimeout):
        tokenless.wait_until_idle(pauses, timeout=1)
    tokenless.wait_until_idle(
        pauses, on_wait=lambda _: ns.pods()[0]["status"]["phase"] != "Running" or kubelet.finish(run.name)
    )
    assert tokenless.wait(run).ok


@pytest.mark.parallel
def test_one_bad_object_applies_none(ns, tokenless):
    good = "{apiVersion: jobgate.io/v1alpha1, kind: JobConstraint, metadata: {name: db}, spec: {jobs: [a]}}"
    for spec, words in (("{suspnd: true}", "suspnd"), ("{suspend: 3}", "suspend"), ("{until: soon}", "until")):
        bad = f"{{apiVersion: jobgate.io/v1alpha1, kind: JobPolicy, metadata: {{name: p}}, spec: {spec}}}"
        with pytest.raises(InvalidRequest, match=words):
            tokenless.apply(f"{good}\n---\n{bad}")
    assert ns.list("JobConstraint") == []


@pytest.mark.parallel
def test_any_text_survives_registration(ns, tokenless):
    values = {"emoji": "\U0001f680 \x7f\x85", "word": "y", "number": "1e3", "lines": "a\n b "}
    tokenless.register(
        "texts", {"template": template(container={"ports": [{"containerPort": 80}]}), "parameters": values}
    )
    spec = ns.get("JobDefinition", "texts")["spec"]
    assert (spec["parameters"], spec["template"]["spec"]["containers"][0]["ports"]) == (values, [{"containerPort": 80}])
