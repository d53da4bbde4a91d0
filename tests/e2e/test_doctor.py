import pytest

from jobgate import Client


@pytest.mark.parallel
def test_doctor_reaches_the_operator_through_the_api_server(cluster, ns):
    with Client(ns.name, kubeconfig=cluster.kubeconfig) as client:
        found = {(each.check, each.level) for each in client.doctor()}
    checks = ("CRDs", "Operator", "Webhook", "Validation", "Lease", "Readiness", "API and holds")
    assert found >= {(check, "OK") for check in checks}
