import copy
import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from jobgate.cli import app
from jobgate.core.triggers import ticks
from jobgate.protocol.errors import Denied
from jobgate.resources.triggers import Schedule
from jobgate.tools.convert import convert, is_switched_off, start_after, suspension
from tests.unit.triggers import HOUR, T0

EXAMPLE = (Path(__file__).parents[3] / "examples/cronjob.yaml").read_text("utf-8")
MAIN, PROXY = {"name": "main", "image": "app"}, {"name": "proxy", "image": "proxy"}
RETRY = {"limit": 6, "delay": "10s", "backoff": 2, "maxDelay": "6m"}


def cronjob(job=None, pod=None, **spec):
    template = {"spec": {"restartPolicy": "Never", "containers": [MAIN], **(pod or {})}}
    spec = {"schedule": "0 3 * * *", "jobTemplate": {"spec": {"template": template, **(job or {})}}, **spec}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec}


def rule(action, operator, *values, **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values, **more}}


def run(*arguments, stdin, code=0):
    result = CliRunner().invoke(app, ["convert", "-f", "-", *arguments], stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_what_a_cronjob_leaves_unsaid_is_spelled_out():
    assert convert(cronjob()).definition["spec"] == {
        "suspend": True,
        "schedule": {"cron": "0 3 * * *", "timeZone": "UTC", "catchUp": "Latest"},
        "maxConcurrent": 1000,
        "whenBusy": "Queue",
        "retry": RETRY,
        "history": {"succeeded": 3, "failed": 1},
        "template": {"spec": {"containers": [MAIN]}},
    }


@pytest.mark.parametrize(
    ("given", "path", "expected", "said"),
    [
        ({"schedule": "@weekly"}, "schedule.cron", "@weekly", "kube-controller-manager"),
        ({"schedule": "CRON_TZ=Asia/Tokyo  0 3 * * ?"}, "schedule.timeZone", "Asia/Tokyo", "clock change"),
        ({"schedule": "TZ=UTC @daily", "timeZone": "UTC"}, "schedule.cron", "@daily", ""),
        ({"schedule": "@every 1.5h30s500ms"}, "schedule.every", "1h30m30s", ""),
        ({"schedule": "0 0 31 2 *"}, "schedule", None, "matches no date"),
        ({"startingDeadlineSeconds": 200}, "schedule.startingDeadline", "3m20s", ""),
        ({"concurrencyPolicy": "Forbid"}, "whenBusy", "Reject", ""),
        ({"concurrencyPolicy": "Forbid"}, "retry", RETRY | {"keepHold": True}, ""),
        ({"concurrencyPolicy": "Replace"}, "whenBusy", "Replace", "has stopped"),
        (
            {"successfulJobsHistoryLimit": 0, "failedJobsHistoryLimit": 5000},
            "history",
            {"succeeded": 0, "failed": 1000},
            "5000",
        ),
        ({"suspend": True}, "suspend", True, "CronJob is suspended"),
        ({"job": {"backoffLimit": 0}}, "retry", None, ""),
        ({"job": {"backoffLimit": 2**31 - 1}}, "retry.limit", 100, "becomes 100"),
        ({"job": {"activeDeadlineSeconds": 90}}, "timeouts.execution", "1m30s", "all attempts"),
        ({"job": {"completions": 1, "parallelism": 4, "ttlSecondsAfterFinished": 0}}, "suspend", True, "ttlSeconds"),
        ({"pod": {"restartPolicy": "OnFailure", "volumes": None}}, "template.spec", {"containers": [MAIN]}, "new pod"),
    ],
)
def test_fields(given, path, expected, said):
    conversion = convert(cronjob(**given))
    value = conversion.definition["spec"]
    for part in path.split("."):
        value = value.get(part)
    assert value == expected
    assert said in " ".join(conversion.differences)


@pytest.mark.parametrize(
    ("rules", "fatal", "left_out"),
    [
        ([rule("Count", "In", 2), rule("FailJob", "In", 2, 42)], [42], False),
        ([rule("FailJob", "NotIn", 1, containerName="main")], list(range(2, 256)), False),
        ([rule("FailJob", "In", 3, containerName="init")], None, True),
        ([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}], None, True),
    ],
)
def test_a_failure_policy(rules, fatal, left_out):
    conversion = convert(cronjob({"podFailurePolicy": {"rules": rules}}))
    assert conversion.definition["spec"]["retry"].get("fatalExitCodes") == fatal
    assert ("podFailurePolicy rule 1" in " ".join(conversion.differences)) == left_out


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"job": {"completions": 3}}, "completions has no equivalent"),
        ({"job": {"parallelism": 2}}, "parallelism has no equivalent"),
        ({"job": {"completionMode": "Indexed", "completions": 1}}, "completionMode has no equivalent"),
        ({"job": {"managedBy": "example.com/queue"}}, "managedBy has no equivalent"),
        ({"pod": {"containers": [MAIN, PROXY]}}, "main, proxy; name the one"),
        ({"pod": {"containers": []}}, "containers"),
        ({"schedule": "0 0 3 * * *"}, "five fields"),
        ({"schedule": "0 0 31 13 *"}, "bad month"),
        ({"schedule": "@every day"}, "such as 1h30m"),
        ({"schedule": "TZ=Asia/Tokyo @daily", "timeZone": "UTC"}, "keep one"),
        ({"timeZone": "Mars/Olympus"}, "not a time zone"),
        ({"concurrencypolicy": "Forbid"}, "spec.concurrencypolicy"),
    ],
)
def test_refusals(given, words):
    with pytest.raises(Denied, match=words):
        convert(cronjob(**given))


@pytest.mark.parametrize("schedule", [Schedule(cron="17 * * * *"), Schedule(every="1h")])
def test_the_job_begins_with_the_tick_after_the_cronjobs_last(schedule):
    last = T0.replace(minute=17)
    assert ticks.next_tick(schedule.but(start=start_after(schedule, last)), T0 - HOUR) == last + HOUR


def test_no_deployment_tool_takes_the_job_for_its_own():
    labels = {"db": "main", "app.kubernetes.io/name": "shop", "app.kubernetes.io/instance-type": "big"}
    annotations = {"argocd.argoproj.io/sync-wave": "1"}
    owners = ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "argocd.argoproj.io/instance"]
    owners += [f"{tool}.toolkit.fluxcd.io/{key}" for tool in ("kustomize", "helm") for key in ("name", "namespace")]
    tracking = dict.fromkeys(["meta.helm.sh/release-name", "argocd.argoproj.io/tracking-id"], "shop")
    body = cronjob()
    body["metadata"] |= {"labels": labels | dict.fromkeys(owners, "shop"), "annotations": annotations | tracking}
    pod = body["spec"]["jobTemplate"]["spec"]["template"]["metadata"] = {"labels": {owners[0]: "shop"}}

    conversion = convert(body)
    assert conversion.definition["metadata"] == {"name": "report", "labels": labels, "annotations": annotations}
    assert ", ".join(sorted(owners)) in " ".join(conversion.differences)
    # NetworkPolicies select pods by it.
    assert conversion.definition["spec"]["template"]["metadata"] == pod


def test_only_a_suspension_by_takeover_lets_the_job_run():
    marks = suspension({"metadata": {"generation": 4}})["metadata"]

    def at(generation, suspend):
        return cronjob(suspend=suspend) | {"metadata": {"name": "report", "generation": generation, **marks}}

    assert [is_switched_off(each) for each in (at(5, True), at(6, False), at(7, True))] == [False, False, True]
    assert convert(at(5, True)) == convert(cronjob())
    assert (
        "Keep suspend: true for those whose CronJob is suspended: report" in run(stdin=json.dumps(at(7, True))).stdout
    )


def live(body):
    body = copy.deepcopy(body) | {"status": {"lastScheduleTime": "2026-01-01T00:00:00Z"}}
    body["metadata"] |= {"uid": "1", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}
    body["spec"]["jobTemplate"]["metadata"] = {"creationTimestamp": None}
    return body


@pytest.mark.parametrize(
    "saved",
    [
        ("\ufeff" + EXAMPLE.replace("\n", "\r\n")).encode(),
        EXAMPLE.encode("utf-16"),
        f"---\n# nothing\n---\napiVersion: v1\nkind: ConfigMap\n---\n{EXAMPLE}---\n".encode(),
        EXAMPLE.replace("batch/v1", "batch/v1beta1").encode(),
        json.dumps(yaml.safe_load(EXAMPLE), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [live(yaml.safe_load(EXAMPLE))]}),
    ],
    ids=["windows", "utf-16", "mixed", "beta", "json", "list"],
)
def test_files_as_people_save_them(saved):
    printed = run(stdin=saved).stdout
    assert printed == run(stdin=EXAMPLE.encode()).stdout
    assert (
        yaml.safe_load(printed)["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "Bericht für München"
    )


def test_one_refusal_prints_no_definition_until_the_main_container_is_named():
    both = json.dumps([cronjob(), cronjob(pod={"containers": [PROXY, MAIN]}) | {"metadata": {"name": "sync"}}])
    refused = run(stdin=both, code=2)
    assert (refused.stdout, "CronJob sync: its containers are" in refused.stderr) == ("", True)
    assert len(json.loads(run("report", "-o", "json", stdin=both).stdout)["items"]) == 1
    printed = run("--main-container", "sync=main", "-n", "shop", stdin=both).stdout
    assert [each["spec"].get("mainContainer") for each in yaml.safe_load_all(printed)] == [None, "main"]
    assert "jobgate takeover sync -n shop" in printed
