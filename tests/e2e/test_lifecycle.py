"""Steps, timeouts, stops and retries. Tests that act on a run come first, while the others' jobs run."""

import json
import re
from datetime import datetime

import pytest

from tests.e2e.space import FOREVER, JOURNAL, pod, until

REPORT = 'curl -fsS -H "Authorization: Bearer $(cat /jobgate/token)" $JOBGATE_URL/v1/report -d'
TEXT = """$(NODE) $$(NODE) $NODE `id` "double" 'single' \\n %s\nzweite Zeile: größer, 日本語 🙂\n"""
# The first run writes until it is killed. Any line of its after the second run's would show an overlap.
STUBBORN = f"""
[ $JOBGATE_PARAM_WHO = second ] && echo second >> {JOURNAL} && exec sleep 1
trap 'echo ignored >> {JOURNAL}' TERM
while :; do echo first >> {JOURNAL}; sleep 0.3; done
"""


def sh(script):
    return {"command": ["sh", "-c", script]}


@pytest.mark.job(template=pod(STUBBORN, terminationGracePeriodSeconds=8), parameters={"who": "first"}, whenBusy="Queue")
def test_a_successor_waits_for_a_job_that_ignores_sigterm(space, job, run):
    space.wait(run, phase="Running")
    until(lambda: space.journal(job), "the trap to be set")
    space.run(f"{job}-2", parameters={"who": "second"})
    space.patch("JobRun", run, {"spec": {"abort": True}})

    space.wait(f"{job}-2", phase="Succeeded")
    space.wait(run, phase="Aborted", reason="AbortRequested", exitCode=137)
    journal = space.journal(job)
    assert "first" in journal[journal.index("ignored") :]
    assert journal[journal.index("second") :] == ["second"]


@pytest.mark.job(
    template=pod(f"echo $JOBGATE_SCHEDULED_TIME >> {JOURNAL}"),
    schedule={"cron": "*/15 * * * * *"},
    history={"succeeded": 1},
    request=None,
)
def test_a_schedule_fires_and_its_pods_are_pruned(space, job):
    until(lambda: len(space.journal(job)) >= 2, "two ticks")
    space.patch("JobDefinition", job, {"spec": {"suspend": True}})
    space.wait(job, "JobDefinition", state="Suspended", running=0)

    def recorded():
        """A run stops counting as running when its container exits, and its result comes later."""
        succeeded = space.api("/runs", job=job, phase="Succeeded")["runs"]
        ticks = sorted(each["scheduledTime"] for each in succeeded)
        assert space.journal(job) == ticks
        return ticks

    ticks = until(recorded, "every tick's result")
    assert len(ticks) == len(set(ticks))
    assert {datetime.fromisoformat(tick).second % 15 for tick in ticks} == {0}
    until(lambda: len(space.list("Pod", labelSelector=f"jobgate.io/job={job}")) == 1, "older pods to be pruned")


@pytest.mark.job(template=pod(STUBBORN), parameters={"who": "first"}, whenBusy="Replace")
def test_replace_stops_the_old_run_first(space, job, run):
    until(lambda: space.journal(job), "the first run to start")
    space.run(f"{job}-2", parameters={"who": "second"})

    space.wait(f"{job}-2", phase="Succeeded")
    space.wait(run, phase="Aborted", message=f"{job}-2")
    journal = space.journal(job)
    assert journal[journal.index("second") :] == ["second"]


@pytest.mark.job(
    template=pod(f'printf %s "$JOBGATE_PARAM_TEXT" > {JOURNAL}; cat /jobgate/context.json'),
    parameters={"text": "", "region": "eu"},
    request={"parameters": {"text": TEXT}, "priority": "ForceExecution"},
)
def test_parameters_stay_text(space, job, run):
    status = space.wait(run, phase="Succeeded")
    assert space.file(job).read_bytes() == TEXT.encode()
    context = json.loads(space.saved_logs(run)[0])
    assert context["parameters"] == {"text": TEXT, "region": "eu"}
    assert (context["runId"], context["attempt"], context["priority"]) == (status["runId"], 1, "ForceExecution")


@pytest.mark.job(
    prepare=sh("echo prepared > /jobgate/work/notes"),
    template=pod("echo worked >> /jobgate/work/notes"),
    afterExecution=sh("cat /jobgate/work/notes"),
)
def test_steps_run_in_order_and_share_a_folder(space, run):
    space.wait(run, phase="Succeeded", exitCode=0)
    assert space.saved_logs(run) == ["==> jobgate-after-execution <==\nprepared\nworked\n"]


@pytest.mark.job(prepare=sh("exit 99"), template=pod(f"echo main >> {JOURNAL}"))
def test_exit_99_from_prepare_skips(space, job, run):
    space.wait(run, phase="Skipped", step="prepare")
    assert space.journal(job) == []


@pytest.mark.job(template=pod("exit 99"), afterExecution=sh(f"echo after >> {JOURNAL}"))
def test_a_failed_main_gets_no_after_execution(space, job, run):
    space.wait(run, phase="Failed", step="main", exitCode=99)
    assert space.journal(job) == []


@pytest.mark.job(template=pod(), afterExecution=sh("exit 4"))
def test_the_record_names_the_failed_step(space, run):
    space.wait(run, phase="Failed", message="afterExecution exited with code 4")
    assert space.record(run)["attempts"][0]["outcome"]["step"] == "afterExecution"


@pytest.mark.job(
    template=pod(f"seq 20000; {FOREVER}"),
    prepare=sh("seq 5000"),
    timeouts={"execution": "30s"},
    logSize="2Ki",
    logLink="https://logs.example/?q=%7Bpod=%22{pod}%22%7D&node={node}",
)
def test_an_execution_timeout_keeps_both_ends_of_each_step_and_links_to_the_rest(space, run):
    space.wait(run, phase="TimedOut", reason="ExecutionTimeout")
    (log,) = space.saved_logs(run)
    shortened = re.sub(r"(?m)^1\n(?:\d+\n)+(==> jobgate: .*)\n(?:\d+\n)+(\d+)$", r"1 \1 \2", log)
    assert shortened.splitlines() == [
        "==> jobgate-prepare <==",
        "1 ==> jobgate: 22,873 bytes left out here <== 5000",
        "==> main <==",
        "1 ==> jobgate: more than 64,513 bytes left out here <== 20000",
    ]
    attempt = space.record(run)["attempts"][0]
    space.wait(run, logLink=f"https://logs.example/?q=%7Bpod=%22{attempt['pod']}%22%7D&node={attempt['node']}")


@pytest.mark.job(template=pod(f"echo last words; {FOREVER}"), timeouts={"idle": "3s"})
def test_a_silent_job_times_out(space, run):
    space.wait(run, phase="TimedOut", reason="IdleTimeout")
    assert space.saved_logs(run) == ["last words\n"]


@pytest.mark.job(template=pod("for i in $(seq 20); do echo $i; sleep 1; done"), timeouts={"idle": "8s"})
def test_a_chatty_job_is_not_idle(space, run):
    space.wait(run, phase="Succeeded")


@pytest.mark.job(
    template=pod(f"for i in $(seq 12); do {REPORT} '{{}}' > /dev/null 2>&1; sleep 2; done", "jobgate:dev"),
    timeouts={"idle": "15s"},
)
def test_a_job_that_only_reports_is_not_idle(space, run):
    space.wait(run, phase="Succeeded")


SAID = {"progress": 100, "result": "imported 7 prices", "data": {"cursor": "abc"}, "log": ["größer"]}


@pytest.mark.job(template=pod(f"{REPORT} '{json.dumps(SAID)}'", "jobgate:dev"))
def test_one_curl_reports(space, run):
    space.wait(run, phase="Succeeded", message=SAID["result"], progress=100, data=SAID["data"])
    assert [line["text"] for line in space.record(run)["report"]["lines"]] == SAID["log"]


@pytest.mark.job(template=pod("echo try $JOBGATE_ATTEMPT; [ $JOBGATE_ATTEMPT = 2 ]"), retry={"limit": 3, "delay": "1s"})
def test_a_retry_is_a_new_attempt(space, run):
    space.wait(run, phase="Succeeded", attempt=2)
    assert [each["outcome"]["exitCode"] for each in space.record(run)["attempts"]] == [1, 0]
    assert space.saved_logs(run, attempts=2) == ["try 1\n", "try 2\n"]


@pytest.mark.job(template=pod("exit 2"), retry={"limit": 3, "fatalExitCodes": [2]}, pauseAfterFailures=1)
def test_a_fatal_exit_is_not_retried_and_pauses_the_job(space, job, run):
    space.wait(run, phase="Failed", attempt=1)
    space.wait(job, "JobDefinition", state="Suspended")
    space.run(f"{job}-2")
    space.wait(f"{job}-2", phase="Rejected", reason="Suspended")
