"""Two replicas, two leaders, TLS, and an operator that serves only some namespaces."""

import secrets
import signal
import ssl
import subprocess

import httpx
import pytest
from pymongo import MongoClient

from jobgate.resources import names
from sandbox import programs
from sandbox.host import free_ports
from tests.support.certificates import issue_certificate
from tests.support.installation import apply_accounts
from tests.support.kube import KINDS, eventually
from tests.support.operator import SYSTEM, Operator, allow_lease
from tests.support.worker import Worker


@pytest.fixture
def new_operator(kube, operator, database, tmp_path):
    """Operators in place of the usual one."""
    operator.stop()
    made = []

    def make(**settings):
        made.append(Operator(kube, tmp_path, database.name, **operator.scope | settings))
        return made[-1]

    yield make
    for each in made:
        each.stop()


def leader_port(kube, replica):
    home = replica.scope.get("JOBGATE_NAMESPACE", SYSTEM)
    holder = kube.call("GET", KINDS["Lease"].path(home, "jobgate"))["spec"]["holderIdentity"]
    return int(holder.rpartition(":")[2] or 0)


@pytest.mark.own_operator
def test_a_standby_answers_over_tls_and_takes_over(ns, kubelet, kube, new_operator, tmp_path):
    issue_certificate(tmp_path)
    tls = {"JOBGATE_TLS_FOLDER": str(tmp_path), "JOBGATE_URL": "https://localhost"}
    ports = free_ports(2)
    first = new_operator(**tls, JOBGATE_TLS_PORT=str(ports[0])).start()
    eventually(lambda: leader_port(kube, first) == first.port)
    standby = new_operator(**tls, JOBGATE_TLS_PORT=str(ports[1])).start()
    ns.job("backup", whenBusy="Queue")
    for name in ("backup-1", "backup-2"):
        ns.run(name)
    pod = kubelet.start("backup-1")
    token = kube.token(ns.name, "default", pod=pod["metadata"]["name"])
    assert standby.api(token).post("/v1/report", json={}).status_code == 426

    trusted = ssl.create_default_context(cadata=pod["metadata"]["annotations"][names.AUTHORITY_ANNOTATION])
    with httpx.Client(verify=trusted, headers={names.TOKEN_HEADER: token}, trust_env=False) as http:
        eventually(lambda: http.post(f"https://localhost:{ports[1]}/v1/report", json={"progress": 9}).is_success)
    ns.wait("backup-1", progress=9)
    renewed = issue_certificate(tmp_path)
    assert ssl.get_server_certificate(("127.0.0.1", ports[1])) == renewed

    assert first.stop(signal.SIGTERM) == 0
    assert leader_port(kube, first) in (0, standby.port), "a clean stop gives the Lease up"
    kubelet.finish("backup-1")
    kubelet.pod("backup-2")

    first.start()
    standby.kill()
    kubelet.finish("backup-2")
    ns.wait("backup-2", phase="Succeeded")


def superseded(operator):
    (line,) = (each for each in operator.probe("/metrics")[1].splitlines() if each.startswith("jobgate_superseded "))
    return float(line.split()[1])


@pytest.mark.own_operator
def test_of_two_leaders_on_one_database_one_works_and_the_other_says_why_it_yields(ns, kube, operator, new_operator):
    allow_lease(ns)
    first = operator.lead()
    ns.job("ship", worker={}, whenBusy="Queue")
    ns.run("ship-0")
    worker = Worker(ns, first, ["ship"])
    given = worker.claim()

    second = new_operator(JOBGATE_NAMESPACE=ns.name).lead()
    # Both try to admit these, which is how the first finds out.
    for number in range(1, 5):
        ns.run(f"ship-{number}")
    eventually(lambda: superseded(first), "the first to yield")
    # As a Service would, which sends only to those that are ready.
    worker.http.base_url = second.url
    worker.report()
    for _ in range(3):
        worker.finish()
        given += worker.claim()
        status, why = first.probe("/readyz")
        assert (status, superseded(first), second.probe("/readyz")[0], superseded(second)) == (503, 1, 200, 0)
        assert f":{second.port} with its Lease in namespace {ns.name}, has taken over" in why
        assert "give both the same JOBGATE_NAMESPACE" in why

    second.stop()
    eventually(lambda: first.probe("/readyz")[0] == 200, "the first to take over again")
    assert superseded(first) == 0
    worker.http.base_url = first.url
    worker.finish()
    given += worker.claim()
    worker.leave()
    assert sorted(each["run"] for each in given) == [f"ship-{number}" for number in range(5)]
    for each in given:
        ns.wait(each["run"], phase="Succeeded", attempt=1)


def test_limited_to_namespaces_it_needs_no_rights_elsewhere(new_namespace, kube, cluster, new_operator, tmp_path):
    one, two, outside = new_namespace(), new_namespace(), new_namespace()
    name, served = f"limited-{secrets.token_hex(3)}", f"{one.name},{two.name}"
    apply_accounts(kube, f"--set=fullnameOverride={name}", f"--set=namespaces={{{served}}}")
    kubeconfig = kube.write_kubeconfig(tmp_path / "limited", SYSTEM, name)
    assert (
        "forbidden"
        in cluster.kubectl("--kubeconfig", kubeconfig, "get", "pods", "-n", outside.name, check=False).stderr
    )
    limited = new_operator(KUBECONFIG=str(kubeconfig), JOBGATE_NAMESPACES=served).start()

    one.create("ClusterJobConstraint", name, {"jobs": [f"{one.name}/job", f"{two.name}/job"]})
    for each in (outside, one):
        each.job("job")
        each.run("job-1")
    one.wait("job-1", phase="Starting")
    two.job("job")
    two.run("job-1")
    two.wait("job-1", reason="Constraint")
    assert outside.status("job-1") == {}
    reply = limited.api(kube.token(SYSTEM, "jobgate-client")).get(f"/v1/namespaces/{outside.name}/runs")
    assert "does not serve" in reply.json()["error"]


@pytest.mark.own_operator
def test_mongodb_over_tls_with_a_password_that_is_never_logged(ns, kubelet, new_operator, tmp_path):
    (tmp_path / "both.pem").write_text(issue_certificate(tmp_path) + (tmp_path / "tls.key").read_text())
    (port,) = free_ports(1)
    tls = ["--tlsMode=requireTLS", "--tlsCertificateKeyFile=both.pem", "--tlsCAFile=ca.crt"]
    flags = ["--dbpath=.", "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket", "--auth", "--logpath=mongod.log"]
    mongod = subprocess.Popen(
        [programs.path("mongod"), *flags, *tls, "--tlsAllowConnectionsWithoutCertificates"], cwd=tmp_path
    )
    address = f"localhost:{port}/jobs?tls=true&tlsCAFile={tmp_path}/ca.crt"
    try:
        with MongoClient(f"mongodb://{address}", serverSelectionTimeoutMS=120_000) as client:
            client.admin.command("createUser", "jobgate", pwd="s3cret", roles=["readWriteAnyDatabase"])
        settings = {"JOBGATE_MONGODB_DATABASE": "jobs", "JOBGATE_LOG_LEVEL": "debug"}
        operator = new_operator(**settings).start(
            False, JOBGATE_MONGODB_URI=f"mongodb://jobgate:wr0ng@{address}&authSource=admin"
        )
        eventually(lambda: "Authentication failed" in operator.probe("/readyz")[1])
        operator.stop()

        operator.start(JOBGATE_MONGODB_URI=f"mongodb://jobgate:s3cret@{address}&authSource=admin")
        ns.job("backup")
        ns.run("backup-1")
        kubelet.finish("backup-1")
        ns.wait("backup-1", phase="Succeeded")
        operator.stop()
        assert not any(password in operator.log.read_text() for password in ("s3cret", "wr0ng"))
    finally:
        mongod.kill()
        mongod.wait()
