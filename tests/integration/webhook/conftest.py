import secrets

import pytest

from jobgate import Client
from jobgate.connection.login import Login
from jobgate.kube.api import KubeApi
from sandbox.host import free_ports
from tests.support.chart import render
from tests.support.kube import Namespace
from tests.support.operator import SYSTEM, Operator
from tests.support.webhook import Webhook


@pytest.fixture(scope="module")
def webhook(kube):
    with Webhook(kube) as webhook:
        yield webhook


@pytest.fixture
def ns(kube):
    """These tests need no leader and no MongoDB."""
    namespace = Namespace(kube, f"webhook-{secrets.token_hex(4)}")
    yield namespace
    namespace.clear()


@pytest.fixture
async def operator_api(kube, tmp_path):
    """With the rights that the chart gives the operator."""
    api = KubeApi(Login(str(kube.write_kubeconfig(tmp_path / "kubeconfig", SYSTEM, "jobgate"))))
    yield api
    await api.close()


@pytest.fixture(scope="module")
def process(kube, webhook, tmp_path_factory):
    nowhere = f"mongodb://127.0.0.1:{free_ports(1)[0]}"
    process = Operator(kube, tmp_path_factory.mktemp("replica"), "unused", nowhere, **webhook.settings)
    yield process
    process.stop()


@pytest.fixture
def doctor(ns, kube, cluster):
    """The findings of one of its checks. The command learns the webhook's name from the operator's pod."""
    home = Namespace(kube, f"{ns.name}-home")
    pod = render("--show-only=templates/operator.yaml")["Deployment", "jobgate"]["spec"]["template"]
    home.account("jobgate")
    home.create("Pod", "operator", pod["spec"], labels=pod["metadata"]["labels"])
    with Client(ns.name, kubeconfig=cluster.kubeconfig, operator=f"{home.name}/jobgate") as client:
        yield lambda check, **options: [(each.level, each.message) for each in getattr(client, check)(**options)]
    home.delete("Pod", "operator")
