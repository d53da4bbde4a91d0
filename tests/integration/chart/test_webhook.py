"""What the chart renders for the webhook. tests/integration/webhook applies it."""

import pytest

from sandbox.host import SandboxError
from tests.support.chart import env_of, pod_spec, render

pytestmark = pytest.mark.parallel


@pytest.mark.parametrize(("values", "port"), [("webhook.port=9443", 9443), ("webhook=null", 10250)])
def test_the_configuration_leads_to_the_operators_port(values, port):
    """An upgrade with --reuse-values from an older chart has no value `webhook`."""
    chart = render(f"--set=crds.install=false,namespaces={{shop}},{values}", namespace="home")
    (webhook,) = chart["MutatingWebhookConfiguration", "jobgate-webhook"]["webhooks"]
    target = {"namespace": "home", "name": "jobgate-webhook", "port": 443, "path": "/pods"}
    assert webhook["clientConfig"] == {"service": target}
    assert [(each["operator"], each["values"]) for each in webhook["namespaceSelector"]["matchExpressions"]] == [
        ("In", ["true"]),
        ("NotIn", ["kube-system", "home"]),
        ("In", ["shop"]),
    ]

    (validating,) = chart["ValidatingWebhookConfiguration", "jobgate-webhook"]["webhooks"]
    assert validating["clientConfig"] == {"service": target | {"path": "/validate"}}
    assert [each["values"] for each in validating["namespaceSelector"]["matchExpressions"]] == [["shop"]]

    service, deployment = chart["Service", "jobgate-webhook"], chart["Deployment", "jobgate"]
    (container,), (exposed,) = pod_spec(deployment)["containers"], service["spec"]["ports"]
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
    assert service["spec"]["publishNotReadyAddresses"] and exposed["port"] == target["port"]
    assert {"name": exposed["targetPort"], "containerPort": port} in container["ports"]
    assert env_of(container)["JOBGATE_WEBHOOK_PORT"] == str(port)
    assert env_of(container)["JOBGATE_WEBHOOK_VALIDATES"] == "true"
    # The command finds the HTTP API by this label.
    assert service["metadata"]["labels"]["app.kubernetes.io/component"] != "operator"


def test_switched_off_it_leaves_no_object_right_or_setting():
    chart = render("--set=crds.install=false,webhook.enabled=false,networkPolicy.enabled=true")
    assert [word for word in ("webhook", "endpointslices", "10250") if word in repr(chart).lower()] == []


def test_validation_can_be_switched_off_alone():
    chart = render("--set=crds.install=false,webhook.validate=false")
    assert [kind for kind, _ in chart if kind.endswith("WebhookConfiguration")] == ["MutatingWebhookConfiguration"]
    assert "JOBGATE_WEBHOOK_VALIDATES" not in repr(chart)


def test_a_port_that_the_operator_uses_is_refused():
    with pytest.raises(SandboxError, match=r"webhook\.port cannot be 8080"):
        render("--set=webhook.port=8080")
