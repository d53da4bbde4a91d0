"""The chart's alerts and dashboard, and the documented health checks, against what a real operator serves."""

import json
import re
import subprocess

import pytest
import yaml
from lupa.lua51 import LuaRuntime
from prometheus_client.parser import text_string_to_metric_families

from sandbox import debian
from sandbox.host import CHECKOUT
from tests.support.chart import env_of, pod_spec, render
from tests.support.kube import eventually, template
from tests.support.kubelet import set_node

MANUAL = (CHECKOUT / "docs/monitoring.md").read_text()


@pytest.fixture(scope="module")
def chart():
    switches = [f"--set=monitoring.{each}.enabled=true" for each in ("serviceMonitor", "rules", "dashboard")]
    return render("--set=crds.install=false,namespaces={n,m}", *switches, namespace="system")


@pytest.fixture(scope="module")
def rules(chart):
    return chart["PrometheusRule", "jobgate"]["spec"]["groups"][0]["rules"]


@pytest.fixture(scope="module")
def queries(chart):
    dashboard = json.loads(chart["ConfigMap", "jobgate-dashboard"]["data"]["jobgate.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def promtool(*args, stdin=""):
    command = [debian.program("prometheus", "promtool"), *args]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parallel
def test_alerts_fire_and_stay_quiet_as_they_should(rules, queries, tmp_path):
    panels = [{"record": f"panel{n}", "expr": each.replace("$__rate_interval", "5m")} for n, each in enumerate(queries)]
    stale, lag = re.findall(r"```promql\n(.*?)```", MANUAL, re.DOTALL)
    documented = [{"record": "stale", "expr": stale}, {"record": "lag", "expr": lag}]
    groups = [{"name": "alerts", "rules": rules}, {"name": "queries", "rules": panels + documented}]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    (tmp_path / "cases.yaml").write_text((CHECKOUT / "tests/integration/chart/alert_cases.yaml").read_text())
    promtool("test", "rules", tmp_path / "cases.yaml")


@pytest.mark.parallel
def test_each_alert_links_to_a_section_of_the_runbook(rules):
    headings = re.findall(r"^## (.+)", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE)
    for rule in rules:
        section = rule["annotations"]["runbook_url"].partition("#")[2]
        assert section in [heading.lower().replace(" ", "-") for heading in headings]
        assert f"[{rule['alert']}](runbook.md#{section})" in MANUAL


@pytest.mark.parallel
def test_the_service_monitor_finds_the_operator(chart):
    monitor, service = chart["ServiceMonitor", "jobgate"]["spec"], chart["Service", "jobgate"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (container,) = pod_spec(chart["Deployment", "jobgate"])["containers"]
    target = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}[monitor["endpoints"][0]["port"]]
    assert {"name": target, "containerPort": int(env_of(container)["JOBGATE_METRICS_PORT"])} in container["ports"]


def health(raw):
    checks = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[-1])["data"]
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(raw, recursive=True)
    result = lua.execute(checks[f"resource.customizations.health.jobgate.io_{raw['kind']}"])
    assert result.message
    return result.status


def test_the_operator_serves_what_the_chart_and_the_manual_use(ns, kube, kubelet, operator, rules, queries):
    def scrape():
        return list(text_string_to_metric_families(operator.probe("/metrics")[1]))

    def value(name, **labels):
        wanted = {"namespace": ns.name, "job_name": "backup", **labels}
        return {each.name: each.value for one in scrape() for each in one.samples if each.labels == wanted}.get(name)

    assert health(ns.job("backup")) == "Progressing"
    ns.job("broken", template=template(container={"name": "Not_A_Name"}))
    ns.job("paused", suspend=True, schedule={"every": "1s"})
    ns.job("sliced", worker={}, slices={"start": "2020-01-01T00:00:00Z", "step": "1d"})
    ns.job("late", suspend=True, schedule={"every": "1s"}, lateAfter="1s")
    ns.job("subscriber", suspend=True, events={"jobs": ["late"]})
    ns.job("consumer", worker={}, messages={"topic": "orders"})
    ns.create("JobDefinition", "unenforced", {"existing": {"cronJob": "report"}})
    eventually(lambda: value("jobgate_runs_finished_total", result="Failed") == 0, "a counter at zero")
    for run, code, phase, verdict in (("backup-1", 0, "Succeeded", "Healthy"), ("backup-2", 1, "Failed", "Degraded")):
        assert health(ns.run(run)) == "Progressing"
        kubelet.finish(run, code)
        ns.wait(run, phase=phase)
        assert health(ns.get("JobRun", run)) == verdict
    set_node(kube, ns.name)
    ns.run("backup-3")
    kubelet.start("backup-3", ns.name)
    set_node(kube, ns.name, "Unknown")
    ns.wait("backup-3", reason="NoEvidence")
    assert health(ns.get("JobRun", "backup-3")) == "Progressing"

    ns.constraint("db", jobs=["paused"])
    ns.create("JobHold", "manual", {"constraint": "db"})
    used = set(re.findall(r"\bjobgate_\w+", " ".join([*queries, *(rule["expr"] for rule in rules)])))
    # Nothing is stuck here, so it has no series. Its name is compared with the manual below.
    used.remove("jobgate_stuck_objects")
    # This operator has no webhook. The webhook's own tests check this metric.
    used.remove("jobgate_webhook_certificate_expiry_timestamp_seconds")

    def all_are_served():
        assert not used - {sample.name for family in scrape() for sample in family.samples}
        return True

    eventually(all_are_served)
    ns.patch("JobHold", "manual", {"spec": {"release": "the metrics were served"}})
    served = {family.name + "_total" * (family.type == "counter") for family in scrape()}
    documented = set(re.findall(r"^\| `(jobgate_\w+)`", MANUAL, re.MULTILINE))
    assert {name for name in served if name.startswith("jobgate_") and not name.endswith("_created")} == documented
    promtool("check", "metrics", stdin=operator.probe("/metrics")[1])
    assert value("jobgate_runs_finished_total", result="Failed") == 1
    jobs = {"backup": "Healthy", "broken": "Degraded", "paused": "Healthy", "unenforced": "Progressing"}
    assert {name: health(ns.get("JobDefinition", name)) for name in jobs} == jobs

    success = eventually(lambda: value("jobgate_last_success_timestamp_seconds"))
    operator.stop()
    operator.start()
    eventually(lambda: value("jobgate_last_success_timestamp_seconds") == success, "the same after a restart")
    kubelet.finish("backup-3")
    ns.wait("backup-3", phase="Succeeded")
    assert [value("jobgate_runs_finished_total", result=each) for each in ("Succeeded", "Failed")] == [1, 0]
    ns.delete("Node", ns.name)
    ns.delete("JobDefinition", "backup")
    eventually(lambda: value("jobgate_runs_finished_total", result="Failed") is None, "its series to go")
