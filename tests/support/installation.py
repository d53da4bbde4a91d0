import yaml

from sandbox.host import CHECKOUT
from tests.support.kube import KINDS, Kube
from tests.support.kubelet import set_node
from tests.support.operator import SYSTEM


def apply_accounts(kube, *helm_args):
    """The chart's ServiceAccounts, roles and name policy, and nothing else of it."""
    chart = kube.cluster.helm(
        "template",
        "jobgate",
        CHECKOUT / "charts/jobgate",
        "-n",
        SYSTEM,
        "--set=crds.install=false",
        "--no-hooks",
        *helm_args,
    )
    for manifest in filter(None, yaml.safe_load_all(chart.stdout)):
        if (
            "Role" in manifest["kind"]
            or manifest["kind"] == "ServiceAccount"
            or "-names" in manifest["metadata"]["name"]
        ):
            kube.apply(manifest)


def install_without_pods(cluster):
    """The CRDs, the accounts, and two Nodes that run nothing."""
    cluster.kubectl("apply", "-f", CHECKOUT / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "-f", CHECKOUT / "crds")
    kube = Kube(cluster)
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
    apply_accounts(kube)
    for node in ("node-1", "node-2"):
        set_node(kube, node)
    kube.call("DELETE", KINDS["Lease"].path(SYSTEM, "jobgate"))
