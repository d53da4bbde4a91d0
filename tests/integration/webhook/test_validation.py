"""The validating webhook on a real API server, which calls an operator process that has no MongoDB."""

import json

import pytest

from sandbox.host import SandboxError
from tests.support.kube import ApiRefusal, eventually, template
from tests.support.manifests import manifest
from tests.support.webhook import NAME, VALIDATING

BAD_CRON = {"schedule": {"cron": "0 25 * * *"}}
BAD_ZONE = {"quietHours": {"windows": ["Sat"], "timeZone": "Europe/Berln"}}


def refusal(ns, kind, spec):
    try:
        ns.apply(manifest(kind, spec, "new"), dryRun="All")
    except ApiRefusal as error:
        return str(error)
    return ""


def test_it_fails_open_refuses_new_mistakes_and_leaves_stored_ones_writable(ns, kube, webhook, process, doctor):
    def validation():
        return doctor("_check_validation")

    for name in ("stored", "doomed"):
        ns.job(name, template=template(container={"comand": []}), **BAD_CRON)
    ((level, message),) = validation()
    assert level == "Warning" and "mistakes are not refused on apply" in message

    process.start(ready=False)
    misspelt = {"template": template(container={"comand": []})}
    eventually(lambda: "containers[0].comand: there is no such" in refusal(ns, "JobDefinition", misspelt), "the schema")
    assert validation() == [("OK", f"{NAME} refuses an invalid definition")]
    for kind in ("JobPolicy", "ClusterJobPolicy"):
        assert "spec.quietHours.timeZone" in refusal(ns, kind, BAD_ZONE)
    assert "a cycle: new after new" in refusal(ns, "JobDefinition", {"worker": {}, "after": {"jobs": ["new"]}})
    with pytest.raises(SandboxError, match=r'The JobDefinition "a" is invalid: spec.schedule.cron: .*hour'):
        ns.kubectl("apply", "-f", "-", stdin=json.dumps(manifest("JobDefinition", {"worker": {}} | BAD_CRON)))

    # The order of applying does not matter.
    assert refusal(ns, "JobDefinition", {"worker": {}, "after": {"jobs": ["not-yet"]}}) == ""
    assert refusal(ns, "JobConstraint", {"jobs": ["not-yet"]}) == ""

    ns.patch("JobDefinition", "doomed", {"metadata": {"labels": {"a": "b"}, "finalizers": ["example.com/keep"]}})
    status = {"observedGeneration": 1, "state": "Invalid", "running": 0, "queued": 0, "conditions": []}
    ns.patch("JobDefinition", "doomed", {"status": status}, "/status")
    ns.delete("JobDefinition", "doomed")
    ns.patch("JobDefinition", "doomed", {"metadata": {"finalizers": None}})
    assert ns.get("JobDefinition", "doomed") is None

    half_mended = {"spec": {"schedule": {"cron": "0 3 * * *"}}}
    said = ns.kubectl("patch", "jobdefinition", "stored", "--type=merge", "-p", json.dumps(half_mended)).stderr
    assert "Warning: spec.template.spec.containers[0].comand" in said
    ns.patch("JobDefinition", "stored", {"spec": {"template": template()}})
    with pytest.raises(ApiRefusal, match=r"spec\.schedule\.cron"):
        ns.patch("JobDefinition", "stored", {"spec": BAD_CRON})

    kube.call("DELETE", webhook.path(VALIDATING))
    assert "is missing" in validation()[0][1]
    webhook.apply()
    eventually(lambda: webhook.get(VALIDATING)["webhooks"][0]["clientConfig"].get("caBundle"), "the caBundle")
    eventually(lambda: refusal(ns, "JobPolicy", BAD_ZONE), "the webhook to answer again")
    assert process.stop() == 0
    assert refusal(ns, "JobPolicy", BAD_ZONE) == ""
