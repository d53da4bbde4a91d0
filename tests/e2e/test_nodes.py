"""What the other tests take for granted about the sandbox's nodes."""

import pytest

from tests.e2e.space import FOREVER, pod
from tests.support.kube import ApiRefusal

pytestmark = pytest.mark.sandbox


def start(ns, name, **container):
    """The id of a new pod's container, once it runs on node-1."""
    ns.create("Pod", name, pod(FOREVER, container=container, nodeName="node-1")["spec"])
    return container_id(ns, name)


def container_id(ns, name):
    return ns.wait(name, "Pod", phase="Running")["containerStatuses"][0]["containerID"]


def test_no_pod_is_resized(ns):
    start(ns, "limited", resources={"limits": {"memory": "256Mi"}})
    less = {"requests": {"memory": "128Mi"}, "limits": {"memory": "128Mi"}}
    change = [{"op": "replace", "path": "/spec/containers/0/resources", "value": less}]
    with pytest.raises(ApiRefusal, match="without support for resize"):
        ns.kube.call("PATCH", f"{ns.path('Pod', 'limited')}/resize", change, "application/json-patch+json")


def test_a_crashed_kubelet_comes_back_and_its_containers_run_on(cluster, ns):
    before = start(ns, "before")
    cluster.nodes["node-1"].signal_kubelet("KILL")
    start(ns, "after")
    assert container_id(ns, "before") == before
    assert "the kubelet exited with 137" in cluster.diagnosis()
