import pytest

from sandbox.cluster import Cluster


@pytest.fixture(scope="session")
def cluster():
    """The full sandbox, with this checkout installed as release jobgate in jobgate-system."""
    with Cluster.for_tests() as cluster:
        cluster.deploy()
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and cluster is not None and cluster.running:
        report.sections.append(("The operator", cluster.diagnosis()))
    return report
