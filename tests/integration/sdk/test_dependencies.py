"""A worker whose classes follow a pod, each other, and events."""

import pytest

from jobgate import Client, Job, Scheduler
from tests.support.kube import eventually


class Transform(Job):
    after = "export"

    def execute(self, ctx):
        ctx.data["from"] = ctx.parents["export"].run


class Report(Job):
    after = [Transform]
    late_after = "3h"

    def execute(self, ctx):
        raise RuntimeError(f"nothing in {ctx.parents[Transform].data['from']}")


class Tell(Job):
    events = {"jobs": [Report], "interval": "0s"}

    def execute(self, ctx):
        ctx.result(" ".join(f"{event.job} {event.type} {event.message}" for event in ctx.events))


@pytest.mark.parallel
def test_a_worker_registers_and_runs_a_chain(ns, cluster, operator, kubelet, tmp_path):
    (tmp_path / "token").write_text(ns.kube.token(ns.name, ns.account("worker", "jobgate-worker")))
    with (
        Scheduler([Transform(), Report(), Tell()], url=operator.url, token_file=tmp_path / "token", namespace=ns.name),
        Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client,
    ):
        ns.wait("tell", "JobDefinition", state="Idle")
        spec = ns.get("JobDefinition", "report")["spec"]
        assert (spec["after"], spec["lateAfter"]) == ({"jobs": ["transform"]}, "3h")
        ns.job("export")
        ns.run("export-1")
        kubelet.finish("export-1")
        chain = client.wait_chain("export-1", 60)
        assert [run.phase for run in chain.latest_runs] == ["Succeeded", "Succeeded", "Failed"]
        (told,) = eventually(lambda: list(client.history("tell", phases=["Succeeded"])))
        assert told.message.startswith("report Failed") and "nothing in export-1" in told.message
