"""Replicas that share a certificate through a real API server, with a given clock, and the limits of their rights."""

import asyncio
import ssl
from base64 import b64decode
from datetime import UTC, datetime

import pytest

from jobgate.core.executors.existing.probe import WebhookConfiguration
from jobgate.core.ports import Refused
from jobgate.webhook.certificate_keeper import CertificateKeeper
from jobgate.webhook.certificates import LIFETIME, RENEW_BEFORE, SPREAD
from tests.support.kube import KINDS, eventually
from tests.support.operator import SYSTEM
from tests.support.webhook import CONFIGURATION, NAME, VALIDATING


class Replicas:
    def __init__(self, api, webhook):
        # So the renewal is due now, and both certificates are valid for a real TLS client.
        self.now = datetime.now(UTC).replace(microsecond=0) - (LIFETIME - RENEW_BEFORE)
        self.api, self.webhook = api, webhook

    def new(self):
        return CertificateKeeper(self.api, SYSTEM, NAME, lambda: self.now)

    @property
    def bundle(self):
        return WebhookConfiguration.read(self.webhook.get()).ca_bundle.decode()

    async def served_by(self, keeper):
        """Its certificate's serial number. This fails if the caBundle does not have the certificate."""
        trusting = ssl.create_default_context(cadata=self.bundle)
        trusting.verify_flags = ssl.VERIFY_DEFAULT
        async with await asyncio.start_server(lambda _, peer: peer.close(), "127.0.0.1", ssl=keeper.tls) as server:
            _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trusting)
            serial = writer.get_extra_info("peercert")["serialNumber"]
            writer.close()
        return serial


@pytest.fixture
def replicas(kube, webhook, operator_api):
    kube.call("DELETE", webhook.path("Secret"))
    kube.call("DELETE", webhook.path())
    webhook.apply()
    return Replicas(operator_api, webhook)


async def test_replicas_agree_and_are_trusted_at_every_step_of_a_renewal(replicas):
    first, second = both = replicas.new(), replicas.new()
    for result in await asyncio.gather(first.sync(), second.sync(), return_exceptions=True):
        assert result is None or (isinstance(result, Refused) and result.status == 409)
    assert [await each.sync() for each in both] == [None, None]
    (old,) = {await replicas.served_by(each) for each in both}

    served = []
    for step in (LIFETIME - RENEW_BEFORE, SPREAD):
        replicas.now += step
        for keeper in both:
            await keeper.sync()
            served.append([await replicas.served_by(each) == old for each in both])
    assert served == [[True, True], [True, True], [False, True], [False, False]]
    assert first.trusted_until == second.trusted_until == replicas.now - SPREAD + LIFETIME

    replicas.now += RENEW_BEFORE
    await first.sync()
    assert replicas.bundle.count("BEGIN") == len(replicas.webhook.get("Secret")["data"]) == 1
    assert await replicas.served_by(second) != old


@pytest.mark.parametrize("data", [None, {"damaged.pem": "YWJj"}], ids=["emptied", "damaged"])
async def test_an_old_and_a_new_replica_are_both_trusted_after_the_secret_was_overwritten(kube, replicas, data):
    old, new, webhook = replicas.new(), replicas.new(), replicas.webhook
    await old.sync()
    kube.call("PUT", webhook.path("Secret"), webhook.get("Secret") | {"data": data})
    for keeper in (new, old, new):
        assert await keeper.sync() is None
    assert await replicas.served_by(old) and await replicas.served_by(new)
    assert all(b"PRIVATE KEY" in b64decode(each) for each in webhook.get("Secret")["data"].values())


async def test_without_the_secret_a_running_replica_stays_trusted(kube, replicas):
    running, new, webhook = replicas.new(), replicas.new(), replicas.webhook
    await running.sync()
    serial = await replicas.served_by(running)
    kube.call("DELETE", webhook.path("Secret"))
    for keeper in (new, running):
        assert f"the Secret {SYSTEM}/{NAME} is missing" in await keeper.sync()
    assert (await replicas.served_by(running), new.trusted_until) == (serial, None)

    webhook.apply()
    assert [await each.sync() for each in (running, new)] == [None, None]
    assert await replicas.served_by(new) == serial


@pytest.mark.parametrize("kind", [CONFIGURATION, VALIDATING])
def test_the_operator_may_change_only_the_ca_bundle_and_its_own_secret(kube, webhook, kind):
    token = kube.token(SYSTEM, "jobgate", audience=None)

    def call(method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        return kube.http.request(method, path, json=body, headers=headers, params={"dryRun": "All"})

    def refusal(path, value=None):
        change = {"op": "remove"} if value is None else {"op": "add", "value": value}
        reply = call("PATCH", webhook.path(kind), [change | {"path": path}], "application/json-patch+json")
        return "" if reply.is_success else reply.json()["message"]

    webhook.apply()
    eventually(lambda: refusal("/webhooks/0/timeoutSeconds", 1), "the policy to count")
    assert refusal("/webhooks/0/clientConfig/caBundle", "YWJj") == ""
    changes = [
        ("/webhooks/0/clientConfig/url", "https://127.0.0.1:1/pods"),
        ("/webhooks/0/rules/0/resources", ["secrets"]),
        ("/webhooks/0/failurePolicy", "Ignore" if kind == CONFIGURATION else "Fail"),
        ("/webhooks/0/namespaceSelector", None if kind == CONFIGURATION else {"matchLabels": {"a": "b"}}),
        ("/webhooks/0/matchConditions", None if kind == CONFIGURATION else [{"name": "a", "expression": "true"}]),
        ("/webhooks/-", webhook.get(kind)["webhooks"][0] | {"name": "second.jobgate.io"}),
        ("/webhooks/0", None),
        ("/metadata/labels", None),
        ("/metadata/annotations", {"cert-manager.io/inject-ca-from": "a/b"}),
        ("/metadata/ownerReferences", [{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]),
    ]
    assert [each for each in changes if "the operator may change only the caBundle" not in refusal(*each)] == []

    secrets = KINDS["Secret"]
    forbidden = [
        call("DELETE", webhook.path(kind)),
        call("GET", secrets.path(SYSTEM)),
        call("GET", secrets.path(SYSTEM, "jobgate-mongodb")),
        call("POST", secrets.path(SYSTEM), {"metadata": {"name": NAME}}),
    ]
    assert [each.status_code for each in forbidden] == [403] * 4
    retyped = webhook.get("Secret") | {"type": "kubernetes.io/service-account-token"}
    assert "field is immutable" in call("PUT", webhook.path("Secret"), retyped).text
