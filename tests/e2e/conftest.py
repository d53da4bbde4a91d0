import os
from pathlib import Path

import pytest

from sandbox.cluster import Cluster
from tests.suites import handed_over

pytest.register_assert_rewrite("tests.e2e.space", "tests.e2e.workloads")

from tests.e2e.own_cluster import OwnCluster  # noqa: E402
from tests.e2e.space import Space  # noqa: E402

OWN_KUBECONFIG = os.environ.get("JOBGATE_TEST_KUBECONFIG")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Release jobgate in jobgate-system: on the full sandbox, or on a cluster of one's own."""
    if OWN_KUBECONFIG:
        shared_dir = os.environ.get("JOBGATE_TEST_SHARED_DIR", "/tmp/jobgate-shared")
        with OwnCluster(OWN_KUBECONFIG, shared_dir, tmp_path_factory.mktemp("cluster")) as own:
            yield own.connect()
        return
    if shared := handed_over():
        yield Cluster.at(Path(shared["sandbox"]))
        return
    with Cluster.for_tests() as cluster:
        cluster.deploy()
        yield cluster


@pytest.fixture
def new_namespace(kube):
    made = []

    def make():
        made.append(Space(kube))
        return made[-1]

    yield make
    for space in made:
        space.remove()


def job_name(test):
    return test.name.removeprefix("test_").replace("_", "-")[:50].rstrip("-")


@pytest.fixture(scope="module")
def space(kube, request):
    """One namespace for a module. The jobs of all its selected tests start at once, since pods are slow."""
    space = Space(kube)
    request.addfinalizer(space.remove)
    for test in request.session.items:
        if test.module is request.module and (mark := test.get_closest_marker("job")):
            spec = dict(mark.kwargs)
            asked = spec.pop("request", {})
            space.job(job_name(test), **spec)
            if asked is not None:
                space.run(f"{job_name(test)}-1", **asked)
    return space


@pytest.fixture
def job(space, request):
    """The name of the job in the test's `job` mark."""
    return job_name(request.node)


@pytest.fixture
def run(job):
    """The name of that job's first run."""
    return f"{job}-1"


def pytest_configure(config):
    config.addinivalue_line("markers", "job(request={}, **spec): a JobDefinition, and its first JobRun unless None")
    config.addinivalue_line("markers", "sandbox: it needs the sandbox's nodes, or stops or reinstalls part of jobgate")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and cluster is not None and cluster.running:
        report.sections.append(("The cluster", cluster.diagnosis()))
    return report


def pytest_collection_modifyitems(config, items):
    if OWN_KUBECONFIG:
        # Not skipped, since `space` would start their jobs all the same.
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sandbox")])
        items[:] = [item for item in items if not item.get_closest_marker("sandbox")]
    # These take the release and the nodes apart, so a failure in one of them must not fail all that follow.
    last = {"test_install.py": 1, "test_chaos.py": 2, "test_nodes.py": 3, "test_production.py": 4}
    items.sort(key=lambda item: last.get(item.path.name, 0))
