from unittest.mock import patch

import pytest

from sandbox import images
from sandbox.cluster import NAMESPACE, RELEASE, Cluster
from sandbox.host import CHECKOUT, run

# The last commit that stored format 1.
OLD = "9d998c3631f3caf4dcc267a78c27a91bc6f706c5"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The old release is installed. The nodes have its image as jobgate:old, and this checkout's as jobgate:dev."""
    old, built = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("images")
    run("git", "archive", f"--output={built}/source.tar", OLD, cwd=CHECKOUT)
    run("tar", "-xf", built / "source.tar", "-C", old)
    with Cluster.for_tests() as cluster:
        with patch.multiple(images, CHECKOUT=old, OPERATOR="docker.io/library/jobgate:old"):
            images.operator(built / "old.tar")
        images.operator(built / "new.tar")
        cluster.load_image(built / "old.tar", built / "new.tar")
        chart = old / "charts" / "jobgate"
        cluster.helm("install", RELEASE, chart, "-n", NAMESPACE, "--create-namespace", "--set=image.tag=old", "--wait")
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := getattr(item, "funcargs", {}).get("cluster")):
        report.sections.append(("The cluster", cluster.diagnosis()))
    return report
