"""The chart's configuration on a real API server, which calls an operator process that has no MongoDB."""

from copy import copy

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobgate.core.executors.existing.probe import probe_pod
from jobgate.core.model.workloads import REQUIRED_AFFINITY
from sandbox.host import CHECKOUT
from tests.support.kube import ApiRefusal, Namespace, eventually, template
from tests.support.operator import SYSTEM
from tests.support.webhook import CONFIGURATION, NAME, admit, is_gated

ETL = {"app": "etl"}


@pytest.fixture
def replica(process, webhook, ns):
    """It governs the pods of `ns` that have the labels ETL."""
    process.start(ready=False)
    ns.create("JobDefinition", "etl", {"existing": {"selector": {"matchLabels": ETL}}})
    webhook.govern(ns)
    eventually(lambda: is_gated(admit(ns, ETL)), "the replica to know the definition")
    return process


def owned_by(job):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
    return {"ownerReferences": [owner | {key: job["metadata"][key] for key in ("name", "uid")}]}


def metrics_of(replica):
    families = text_string_to_metric_families(replica.probe("/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_only_selected_batch_pods_are_changed(ns, replica):
    assert replica.probe("/readyz")[0] == 503
    pod = admit(ns, ETL, restartPolicy="OnFailure", nodeName="node-1")
    assert pod["metadata"]["labels"] == ETL | {"jobgate.io/role": "existing"}
    assert is_gated(pod) and "nodeName" not in pod["spec"]
    assert pod["spec"]["affinity"]["nodeAffinity"][REQUIRED_AFFINITY]["nodeSelectorTerms"] == [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    ]
    gates = admit(ns, ETL, schedulingGates=[{"name": "example.com/quota"}])["spec"]["schedulingGates"]
    assert gates == [{"name": "example.com/quota"}, {"name": "jobgate.io/hold"}]
    assert is_gated(admit(ns, ETL | {"jobgate.io/role": "existing"}))

    assert admit(ns, {"app": "other"}, nodeName="node-1")["spec"]["nodeName"] == "node-1"
    assert not is_gated(admit(ns, ETL, restartPolicy="Always"))
    ns.delete("JobDefinition", "etl")
    eventually(lambda: not is_gated(admit(ns, ETL)), "the replica to forget the definition")

    # Only a dry run is a probe.
    assert ns.kube.call("POST", ns.path("Pod"), probe_pod(NAME))["metadata"]["uid"]
    counted = metrics_of(replica)
    assert all(counted["jobgate_webhook_requests_total", each] for each in ("gated", "unchanged", "probe"))
    manual = (CHECKOUT / "docs/webhook.md").read_text()
    served = {name for name, *_ in counted if name.startswith("jobgate_webhook") and not name.endswith("_created")}
    assert [f"| `{name}` |" in manual for name in served] == [True] * 3


def test_a_pod_is_selected_by_the_cron_job_of_its_job(ns, replica):
    spec = {"template": template(restartPolicy="Never")}
    ns.create("JobDefinition", "backup", {"existing": {"cronJob": "backup"}})
    ns.create("CronJob", "backup", {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}})
    ns.kubectl("create", "job", "by-hand", "--from=cronjob/backup")
    by_hand, other = ns.get("Job", "by-hand"), ns.create("Job", "other", spec)

    eventually(lambda: is_gated(admit(ns, metadata=owned_by(by_hand))), "the gate")
    assert not is_gated(admit(ns, metadata=owned_by(other)))
    assert ns.get("Job", "by-hand") == by_hand
    for gone in ({"name": "gone", "uid": "1"}, {"name": "other", "uid": "1"}):
        with pytest.raises(ApiRefusal, match=f"must wait, because its owner, Job {gone['name']}, no longer exists"):
            admit(ns, metadata=owned_by({"metadata": gone}))


def test_a_replacement_of_the_charts_objects_is_repaired_and_never_lets_a_pod_through(ns, kube, webhook, replica):
    before = webhook.get("Secret")["data"], webhook.get()["webhooks"]
    webhook.apply()
    assert (webhook.get("Secret")["data"], webhook.get()["webhooks"]) == before

    for kind in ("Secret", CONFIGURATION):
        chart = webhook.objects[kind]
        version = {"resourceVersion": webhook.get(kind)["metadata"]["resourceVersion"]}
        kube.call("PUT", webhook.path(kind), chart | {"metadata": chart["metadata"] | version})

    gated = []

    def is_repaired():
        try:
            gated.append(is_gated(admit(ns, ETL)))
        except ApiRefusal as refusal:
            assert "x509" in str(refusal)
            return False
        return (webhook.get("Secret").get("data"), webhook.get()["webhooks"]) == before

    eventually(is_repaired, "the same certificate in both objects")
    assert all(gated)
    assert metrics_of(replica)[("jobgate_webhook_certificate_expiry_timestamp_seconds",)] > 0


def test_with_the_operator_down_only_governed_namespaces_refuse_batch_pods(ns, kube, webhook, replica, doctor):
    assert doctor("_check_webhook", all_namespaces=False) == [("OK", f"{NAME} answers for the pods of {ns.name}")]
    home = copy(ns)
    home.name = SYSTEM
    unlabelled = Namespace(kube, f"{ns.name}-free")
    webhook.label(home)
    try:
        assert replica.stop() == 0
        for labels in (ETL, {"app": "other"}):
            with pytest.raises(ApiRefusal, match=r'failed calling webhook "pods.jobgate.io".*connection refused'):
                admit(ns, labels)
        carry_on = [
            admit(ns, ETL, restartPolicy="Always"),
            admit(ns, ETL | {"jobgate.io/role": "run"}),
            admit(ns, ETL | {"jobgate.io/role": "worker"}),
            admit(ns, ETL, {"annotations": {"kubernetes.io/config.mirror": "hash"}}, nodeName="node-1"),
            admit(unlabelled, ETL),
            admit(home, ETL, serviceAccountName="jobgate"),
        ]
        assert not any(map(is_gated, carry_on))
        ((level, message),) = doctor("_check_webhook", all_namespaces=False)
        assert level == "Problem" and "no firewall" in message and "connection refused" in message
    finally:
        webhook.label(home, None)
