"""The commands for chains, dependent slices, events and lateness, against a real API server and operator."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobgate import Client
from jobgate.resources.names import JOB_LABEL, RUN_LABEL
from tests.integration.controller.test_triggers import trigger_status
from tests.support.kube import eventually
from tests.support.kubelet import is_live


@pytest.fixture
def finish(ns, kubelet):
    """Ends the job's next pod, and returns the name of its run."""

    def call(job, code=0):
        pod, *_ = eventually(
            lambda: [each for each in ns.pods() if is_live(each) and each["metadata"]["labels"][JOB_LABEL] == job],
            f"a pod of {job}",
        )
        return kubelet.finish_pod(pod, code)["metadata"]["labels"][RUN_LABEL]

    return call


def suggested(text, lead):
    return re.search(f"{lead}: jobgate (.*)", text)[1]


@pytest.mark.parallel
def test_a_chain_is_followed_drawn_and_repaired(ns, jobgate, finish):
    ns.job("export")
    for name, parents in {"clean": ["export"], "enrich": ["export"], "report": ["clean", "enrich"]}.items():
        ns.job(name, after={"jobs": parents})
    ns.job("tell", events={"jobs": ["enrich"], "types": ["Failed"], "interval": "0s"})
    ns.wait("tell", "JobDefinition", state="Idle")

    stopped = jobgate("run export --wait --downstream --timeout 0s", 9)
    root = stopped.stdout.strip()
    assert f"the chain continues with {root}" in stopped.stderr
    finish("export")
    clean, failed = finish("clean"), finish("enrich", 7)
    said = jobgate(f"wait {root} --downstream --exit-code", 7).stderr
    assert f"4 runs: 2 Succeeded, 1 Failed, 1 Skipped\n- {failed} Failed" in said
    assert re.search(f"Children: +{clean}, {failed}", jobgate(f"status {root}").stdout)
    ns.wait(told := finish("tell"), phase="Succeeded")
    assert re.search(f"Failed +enrich +{failed}", jobgate(f"status {told}").stdout)
    assert re.search(r"After: +export\nChildren: +report\nEvents go to: +tell", jobgate("status enrich").stdout)
    eventually(lambda: re.search("└─ report +Idle +Skipped +also after clean", jobgate("graph").stdout))
    assert "j0 --> j2" in jobgate("graph report -o mermaid").stdout

    with ThreadPoolExecutor() as pool:
        pods = pool.submit(lambda: [finish("enrich"), finish("report")])
        repaired = jobgate(suggested(said, "To repair the chain") + " --timeout 1m -o json")
    runs = {each["id"]: each["name"] for each in json.loads(repaired.stdout)["runs"]}
    assert [runs[each] for each in json.loads(repaired.stdout)["latest"].values()] == pods.result()
    assert "Skipped" not in repaired.stderr
    assert "clean, enrich" in jobgate("history export").stdout
    assert "violations: 0" in jobgate("audit").stdout


@pytest.mark.parallel
def test_a_blocked_slice_names_its_repair_which_flows_down(ns, jobgate, finish):
    hours = {"start": "2025-01-01T00:00:00Z", "end": "2025-01-01T02:00:00Z"}
    ns.job("load", slices=hours | {"step": "1h"})
    ns.job("rollup", slices=hours | {"step": "2h", "after": ["load"]})
    finish("load")
    finish("load", 1)
    trigger_status(ns, "load", "slices", gaps=1)
    shown = eventually(lambda: "[!]" in (text := jobgate("coverage rollup").stdout) and text, "a blocked slice")
    assert "load has not succeeded for:\n  2025-01-01T01:00:00Z to 2025-01-01T02:00:00Z" in shown
    repair = suggested(shown, "To repair it")
    assert repair in jobgate("cursor rollup").stdout

    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [finish("load"), finish("rollup")])
        said = jobgate(f"{repair} --wait --downstream --timeout 1m").stderr
    assert said.endswith("rollup: 1 of 1 dependent slice succeeded\n")
    again = "backfill load --from 2025-01-01T01:00 --rerun"
    assert jobgate(f"{again} --dry-run").stdout.endswith("and then 1 dependent slice:\n  rollup: 1\n")
    assert "leaves a gap for 1 dependent slice" in jobgate(f"{again} --no-downstream").stdout
    last = finish("load")
    assert "rollup: 0 of 1 dependent slice succeeded, 1 gap" in jobgate(f"wait {last} --downstream", 1).stderr

    # This JobRun has no status yet when the command first reads it.
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [finish("load"), finish("rollup")])
        ns.run("load-again", rerunOf=ns.status(last)["runId"])
        said = jobgate("wait load-again --downstream --timeout 1m").stderr
    assert said.endswith("rollup: 1 of 1 dependent slice succeeded\n")


@pytest.mark.parallel
def test_a_pause_of_all_jobs_leaves_notify_running(ns, jobgate):
    ns.create("JobDefinition", "tell", {"events": {"jobs": ["typo"]}, "notify": {"secret": "slack"}})
    ns.job("nightly", schedule={"every": "1s"}, lateAfter="1s", suspend=True)
    assert f"{ns.name}/tell still sends notifications" in jobgate("pause --all --wait --timeout 1m").stderr
    assert jobgate("resume tell").stdout == "nothing to undo\n"
    eventually(lambda: ns.status("nightly", "JobDefinition").get("late"))
    assert re.search("Suspended, Late.*Late because:", jobgate("status nightly").stdout, re.DOTALL)


def test_the_wait_outlasts_the_operator_and_doctor_finds_a_missing_secret(ns, cluster, operator, kubelet, finish):
    ns.job("export")
    ns.job("report", after={"jobs": ["export"]})
    ns.create("JobDefinition", "tell", {"events": {"jobs": ["export"]}, "notify": {"secret": "slack"}})
    ns.wait("tell", "JobDefinition", state="Idle")
    outages = []

    def restart(error):
        outages.append(error)
        finish("export")
        operator.start()
        finish("report")

    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client:
        changes = client.watch_chain(client.submit("export"), 120, restart)
        kubelet.start(next(changes).runs[0].name)
        operator.stop()
        *_, ended = changes
        assert (ended.result, list(ended.latest), len(outages)) == ("Succeeded", ["export", "report"], 1)

        def lacks_secret():
            return any("there is no Secret slack" in each.message for each in client.doctor())

        assert lacks_secret()
        ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "slack"}})
        assert not lacks_secret()
