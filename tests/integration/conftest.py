import secrets
import shlex
from pathlib import Path

import pytest
from pymongo import MongoClient
from typer.testing import CliRunner

from jobgate.cli import app
from jobgate.resources.epoch import epoch_name
from sandbox.control_plane import ControlPlane
from tests.suites import handed_over
from tests.support.installation import install_without_pods
from tests.support.kube import Namespace, eventually
from tests.support.kubelet import Kubelet, is_live
from tests.support.operator import SYSTEM, Operator, SharedOperator, allow_lease
from tests.support.worker import Worker


@pytest.fixture(scope="session")
def cluster():
    if shared := handed_over():
        yield ControlPlane.at(Path(shared["sandbox"]))
        return
    with ControlPlane.for_tests() as cluster:
        install_without_pods(cluster)
        yield cluster


def operators_lifetime(fixture_name, config):
    return "function" if handed_over().get("own_operators") else "session"


def any_namespace(kube):
    return Namespace(kube, f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope=operators_lifetime)
def database(cluster):
    with MongoClient(cluster.mongodb_uri, tz_aware=True) as client:
        if name := handed_over().get("database"):
            yield client[name]
            return
        database = client[f"jobgate-{secrets.token_hex(4)}"]
        yield database
        client.drop_database(database)


@pytest.fixture(scope=operators_lifetime)
def served_namespaces(kube, request):
    """Empty, unless the test's operator runs beside others and so may not serve all namespaces."""
    if not handed_over().get("own_operators"):
        return []
    count = request.node.get_closest_marker("own_operator").kwargs.get("namespaces", 1)
    return [any_namespace(kube) for _ in range(count)]


@pytest.fixture(scope=operators_lifetime)
def operator_scope(kube, served_namespaces):
    if not served_namespaces:
        yield {}
        return
    home, served = any_namespace(kube), [each.name for each in served_namespaces]
    allow_lease(home)
    yield {"JOBGATE_NAMESPACE": home.name, "JOBGATE_NAMESPACES": ",".join(served)}
    home.delete("Lease", "jobgate")
    home.delete("JobEpoch", epoch_name(served))


@pytest.fixture(scope=operators_lifetime)
def operator_process(kube, database, operator_scope, tmp_path_factory):
    if shared := handed_over().get("operator"):
        yield SharedOperator(**shared)
        return
    operator = Operator(kube, tmp_path_factory.mktemp("operator"), database.name, **operator_scope)
    yield operator
    operator.stop()


@pytest.fixture
def operator(operator_process):
    """The running operator. A test may stop it; it is started again for the next."""
    operator_process.seen = operator_process.log.stat().st_size if operator_process.log.exists() else 0
    yield operator_process.lead()
    assert '"level": "ERROR", "logger": "jobgate' not in new_log(operator_process)


def new_log(operator):
    return operator.log.read_bytes()[operator.seen :].decode()


@pytest.fixture(scope=operators_lifetime)
def holds(kube, operator_process):
    api = operator_process.api(kube.token(SYSTEM, "jobgate-client"))

    def of(namespace):
        reply = eventually(lambda: (got := api.get(f"/v1/namespaces/{namespace.name}/holds")).is_success and got)
        return sorted(each["name"] for each in reply.json()["holds"])

    return of


@pytest.fixture
def new_namespace(kube, operator, served_namespaces, holds):
    """Namespaces watched by a running operator. Each test ends by checking that it leaks no hold."""
    made = []

    def make():
        assert not 0 < len(served_namespaces) <= len(made), "ask for more namespaces in the mark `own_operator`"
        made.append(served_namespaces[len(made)] if served_namespaces else any_namespace(kube))
        return made[-1]

    yield make
    operator.start()
    for namespace in made:
        namespace.clear()
        for pod in namespace.pods():
            if is_live(pod) and pod["spec"].get("nodeName"):
                Kubelet(namespace).finish_pod(pod, 143)
    for namespace in made:
        eventually(lambda namespace=namespace: holds(namespace) == [], "every hold to be freed")


@pytest.fixture
def new_worker(ns, operator):
    made = []

    def make(*jobs, node=None):
        made.append(Worker(ns, operator, list(jobs), node))
        return made[-1]

    yield make
    for worker in made:
        worker.leave()


@pytest.fixture
def kubelet(ns):
    return Kubelet(ns)


@pytest.fixture
def api(ns, operator):
    """As a tenant of the test's namespace."""
    api = operator.api(ns.kube.token(ns.name, ns.account("tenant", "jobgate-view", "jobgate-edit")))
    api.base_url = f"{operator.url}/v1/namespaces/{ns.name}"
    return api


@pytest.fixture
def jobgate(ns, cluster, operator):
    """As a cluster admin, who calls the operator as the chart's client account."""

    def call(line, code=0, stdin=None, **env):
        env = {"KUBECONFIG": str(cluster.kubeconfig), "JOBGATE_URL": operator.url, **env}
        result = CliRunner().invoke(app, ["-n", ns.name, *shlex.split(line)], stdin, env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return call


@pytest.fixture(autouse=True)
def time_to_decide(monkeypatch):
    """A hold with a short timeout gives the operator 5 s to decide on it, which a busy machine may not manage."""
    monkeypatch.setattr("jobgate.client.holds._DECISION_SECONDS", 30)


@pytest.fixture
def record(database, ns):
    return lambda name: database.runs.find_one({"namespace": ns.name, "name": name})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (operator := getattr(item, "funcargs", {}).get("operator")):
        report.sections.append(("The operator's log", new_log(operator)[-8000:]))
    return report
