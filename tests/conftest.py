import gc
import secrets

import pytest

pytest.register_assert_rewrite("tests.support", "tests.contracts")

from tests.support.kube import Kube, Namespace  # noqa: E402


def pytest_collection_finish():
    # With Python's defaults, the garbage collector takes a tenth of the simulation's time.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def kube(cluster):
    kube = Kube(cluster)
    with kube.http:
        yield kube


@pytest.fixture
def new_namespace(kube):
    made = []

    def make():
        made.append(Namespace(kube, f"test-{secrets.token_hex(4)}"))
        return made[-1]

    yield make
    for namespace in made:
        namespace.clear()


@pytest.fixture
def ns(new_namespace):
    return new_namespace()
