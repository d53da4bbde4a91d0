"""What the real Job controller and kubelets do with governed work. The cases run side by side, since pods are slow."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.space import pod, until
from tests.e2e.workloads import (
    create_job,
    create_pod,
    ending,
    govern,
    install_chart,
    is_gated,
    pods_of,
    run_of,
    wait_until_ready,
)

pytestmark = pytest.mark.parallel


class Case:
    """One definition, with room for one run, and its work. Its Job or pod has the same name."""

    def __init__(self, space, name):
        self.space, self.name = space, name
        self.file = f"/shared/$NAMESPACE.{name}"
        self.until_told = f"until [ -e {self.file}.go ]; do sleep 0.2; done"
        self.first_time = f"mkdir {self.file}.first 2> /dev/null"

    @property
    def journal(self):
        return self.space.journal(self.name)

    def say(self, words):
        """A script that writes to the log and to the journal."""
        return f"echo {words} | tee -a {self.file}"

    def hear(self, *lines):
        until(lambda: set(lines) <= set(self.journal), f"{self.name} to say {lines}")

    def tell(self):
        self.space.file(f"{self.name}.go").touch()

    def define(self, **spec):
        self.space.job(self.name, existing={"selector": {"matchLabels": {"app": self.name}}}, **spec)
        wait_until_ready(self.space, self.name)

    def resume(self):
        self.space.patch("JobDefinition", self.name, {"spec": {"suspend": False}})

    def job(self, template, **spec):
        """Like the next two, it returns the name of the run."""
        create_job(self.space, self.name, self.name, template, **spec)
        return run_of(self.space, self.name, f"Job/{self.name}")

    def pod(self, template, suffix=""):
        create_pod(self.space, self.name + suffix, self.name, template)
        return run_of(self.space, self.name, f"Pod/{self.name}{suffix}")

    def rival(self):
        """Its line in the journal shows when the hold was freed."""
        return self.pod(pod(self.say("rival")), "-rival")

    def waiting_rival(self):
        rival = self.rival()
        self.space.wait(rival, phase="Queued", reason="NoFreeSlot")
        return rival


def a_retry_keeps_the_hold(case, space):
    case.define()
    first = f"{case.say('first')}; {case.until_told}; exit 3"
    run = case.job(pod(f"if {case.first_time}; then {first}; fi; {case.say('second')}"), backoffLimit=1)
    case.hear("first")
    rival = case.waiting_rival()
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal == ["first", "second", "rival"]
    space.wait(run, phase="Succeeded", attempt=2)
    assert [each["outcome"]["exitCode"] for each in space.record(run)["attempts"]] == [3, 0]
    assert space.saved_logs(run, attempts=2) == ["first\n", "second\n"]


def on_failure_restarts_in_one_attempt(case, space):
    case.define()
    first = f"{case.say('first')}; {case.until_told}; exit 3"
    run = case.job(pod(f"if {case.first_time}; then {first}; fi; {case.say('second')}", restartPolicy="OnFailure"))
    case.hear("first")
    rival = case.waiting_rival()
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal == ["first", "second", "rival"]
    space.wait(run, phase="Succeeded", attempt=1, exitCode=0)
    assert space.saved_logs(run) == ["second\n"]


def on_failure_gives_up_with_the_cause(case, space):
    case.define()
    # The Job deletes the pod at the restart, and the log goes when the container ends. A busy operator needs time.
    script = f"echo no connection; if {case.first_time}; then sleep 2; else sleep 15; fi; exit 3"
    run = case.job(pod(script, restartPolicy="OnFailure", terminationGracePeriodSeconds=60), backoffLimit=1)
    assert ending(space, case.name) == "BackoffLimitExceeded"
    space.wait(run, phase="Failed", exitCode=3, message="BackoffLimitExceeded")
    assert space.saved_logs(run) == ["no connection\n"]


def an_indexed_job_is_one_run(case, space):
    case.define()
    script = f"{case.say('start $JOB_COMPLETION_INDEX')}; {case.until_told}; {case.say('end $JOB_COMPLETION_INDEX')}"
    run = case.job(pod(script), completionMode="Indexed", completions=3, parallelism=2)
    case.hear("start 0", "start 1")
    rival = case.waiting_rival()
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal[-1] == "rival"
    assert sorted(case.journal[:-1]) == [f"{event} {index}" for event in ("end", "start") for index in range(3)]
    space.wait(run, phase="Succeeded")


def a_replacement_waits_for_the_stubborn_pod(case, space):
    case.define()
    first = f"trap '{case.say('ignored')}' TERM; {case.say('first')}; {case.until_told}; {case.say('stopped')}"
    script = f"if {case.first_time}; then {first}; else {case.say('second')}; fi"
    run = case.job(pod(script, terminationGracePeriodSeconds=300))
    case.hear("first")
    space.delete("Pod", pods_of(space, case.name)[0]["metadata"]["name"])
    case.hear("ignored")
    until(lambda: len(pods_of(space, case.name)) == 2, "the replacement")
    # The operator has seen the replacement by the time that it queues a later pod.
    rival = case.waiting_rival()
    assert sorted(map(is_gated, pods_of(space, case.name))) == [False, True]
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal == ["first", "ignored", "stopped", "second", "rival"]
    space.wait(run, phase="Succeeded", attempt=2)


def a_success_outlasts_a_ttl_of_0(case, space):
    case.define()
    run = case.job(pod("echo all is well"), ttlSecondsAfterFinished=0)
    space.wait(run, phase="Succeeded", exitCode=0)
    until(lambda: not space.get("Job", case.name) and not pods_of(space, case.name), "the Job and its pod to go")
    assert space.saved_logs(run) == ["all is well\n"]


def a_failure_outlasts_a_ttl_of_0(case, space):
    case.define()
    run = case.job(pod("echo disk full; exit 4"), ttlSecondsAfterFinished=0, backoffLimit=0)
    space.wait(run, phase="Failed", exitCode=4)
    until(lambda: not space.get("Job", case.name) and not pods_of(space, case.name), "the Job and its pod to go")
    assert space.saved_logs(run) == ["disk full\n"]


def a_pod_with_a_node_name_waits_and_gets_its_node(case, space):
    case.define(suspend=True)
    run = case.job(pod(case.say("$NODE"), nodeName="node-2", affinity=_preferring("node-1")))
    space.wait(run, phase="Queued", reason="Suspended")
    assert case.journal == []
    case.resume()
    space.wait(run, phase="Succeeded", node="node-2")
    assert case.journal == ["node-2"]


def an_excluded_node_is_avoided(case, space):
    case.define(excludedNodes=["node-1"])
    run = case.job(pod(case.say("$NODE"), affinity=_preferring("node-1")))
    space.wait(run, phase="Succeeded", node="node-2")
    assert case.journal == ["node-2"]


def _preferring(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}


def a_pod_behind_another_gate_has_no_hold(case, space):
    case.define()
    run = case.job(pod(case.say("admitted"), schedulingGates=[{"name": "example.com/quota"}]))
    space.wait(run, phase="Queued", reason="SchedulingGated", message="example.com/quota")
    space.wait(case.rival(), phase="Succeeded")

    name = pods_of(space, case.name)[0]["metadata"]["name"]
    opened = {"spec": {"schedulingGates": [{"$patch": "delete", "name": "example.com/quota"}]}}
    space.kube.call("PATCH", space.path("Pod", name), opened, "application/strategic-merge-patch+json")
    space.wait(run, phase="Succeeded")
    assert case.journal == ["rival", "admitted"]


def a_suspended_job_gives_up_its_hold(case, space):
    case.define()
    first = f"while :; do {case.say('first')}; sleep 0.3; done"
    run = case.job(pod(f"if {case.first_time}; then {first}; fi; {case.say('second')}"))
    case.hear("first")
    rival = case.waiting_rival()
    space.patch("Job", case.name, {"spec": {"suspend": True}})
    space.wait(rival, phase="Succeeded")
    space.wait(run, phase="Queued", reason="WorkloadSuspended")

    space.patch("Job", case.name, {"spec": {"suspend": False}})
    space.wait(run, phase="Succeeded")
    assert case.journal[case.journal.index("rival") :] == ["rival", "second"]


def a_jobs_own_deadline_passes_while_it_waits(case, space):
    case.define(suspend=True)
    run = case.job(pod(case.say("late")))
    space.wait(run, phase="Queued", reason="Suspended")
    space.patch("Job", case.name, {"spec": {"activeDeadlineSeconds": 2}})
    assert ending(space, case.name) == "DeadlineExceeded"
    space.wait(run, phase="TimedOut", reason="DeadlineExceeded")

    case.resume()
    space.wait(case.rival(), phase="Succeeded")
    assert (case.journal, pods_of(space, case.name)) == (["rival"], [])


def a_late_hook_fails_and_never_starts(case, space):
    hook = f"{case.name}-migrate"
    case.define(suspend=True, timeouts={"queue": "3s"})
    helm = install_chart(space, case.name, case.say("migrated"), check=False)
    assert helm.returncode and "Failed" in helm.stderr, helm.stderr
    # On a busy machine, the run is over before it gets a JobRun.
    (record,) = space.api("/runs", job=case.name)["runs"]
    assert (record["phase"], record["reason"], record["requestedBy"]) == ("TimedOut", "QueueTimeout", f"Job {hook}")
    assert ending(space, hook) == "DeadlineExceeded"
    until(lambda: space.list("Event", fieldSelector=f"involvedObject.name={hook},reason=QueueTimeout"), "the Event")

    space.patch("JobDefinition", case.name, {"spec": {"suspend": False, "timeouts": {"queue": None}}})
    space.wait(case.rival(), phase="Succeeded")
    assert (case.journal, pods_of(space, hook)) == (["rival"], [])


def an_abort_fails_the_job_and_keeps_the_log(case, space):
    case.define()
    run = case.job(pod(f"echo begun; while :; do echo working >> {case.file}; sleep 0.3; done"))
    case.hear("working")
    # A log can be read only once the kubelet has reported its container.
    space.wait(run, phase="Running")
    rival = case.waiting_rival()
    space.patch("JobRun", run, {"spec": {"abort": True}})

    space.wait(run, phase="Aborted", reason="AbortRequested", attempt=1)
    assert ending(space, case.name) == "DeadlineExceeded"
    space.wait(rival, phase="Succeeded")
    assert case.journal[case.journal.index("rival") :] == ["rival"]
    assert space.saved_logs(run) == ["begun\n"]


def bare_pods_queue_and_can_be_aborted(case, space):
    case.define()
    run = case.pod(pod(f"{case.say('start')}; {case.until_told}; {case.say('end')}; exit 5"))
    case.hear("start")
    unwanted = case.pod(pod(case.say("unwanted")), "-unwanted")
    rival = case.waiting_rival()
    space.patch("JobRun", unwanted, {"spec": {"abort": True}})
    space.wait(unwanted, phase="Aborted")
    space.wait(f"{case.name}-unwanted", "Pod", phase="Failed", reason="AbortRequested")
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal == ["start", "end", "rival"]
    space.wait(run, phase="Failed", exitCode=5)
    assert space.saved_logs(run) == ["start\nend\n"]


def work_that_already_runs_has_a_hold(case, space):
    create_job(space, case.name, case.name, pod(f"{case.say('start')}; {case.until_told}; {case.say('end')}"))
    case.hear("start")
    case.define()
    rival = case.waiting_rival()
    case.tell()

    space.wait(rival, phase="Succeeded")
    assert case.journal == ["start", "end", "rival"]
    run = run_of(space, case.name, f"Job/{case.name}")
    space.wait(run, phase="Succeeded")
    assert space.saved_logs(run) == ["start\nend\n"]


CASES = [
    a_retry_keeps_the_hold,
    on_failure_restarts_in_one_attempt,
    on_failure_gives_up_with_the_cause,
    an_indexed_job_is_one_run,
    a_replacement_waits_for_the_stubborn_pod,
    a_success_outlasts_a_ttl_of_0,
    a_failure_outlasts_a_ttl_of_0,
    pytest.param(a_pod_with_a_node_name_waits_and_gets_its_node, marks=pytest.mark.sandbox),
    pytest.param(an_excluded_node_is_avoided, marks=pytest.mark.sandbox),
    a_pod_behind_another_gate_has_no_hold,
    a_suspended_job_gives_up_its_hold,
    a_jobs_own_deadline_passes_while_it_waits,
    a_late_hook_fails_and_never_starts,
    an_abort_fails_the_job_and_keeps_the_log,
    bare_pods_queue_and_can_be_aborted,
    work_that_already_runs_has_a_hold,
]


def name_of(case):
    return case.__name__.replace("_", "-")[:40].rstrip("-")


@pytest.fixture(scope="module")
def started(space, request):
    govern(space)
    selected = [test.callspec.params["case"] for test in request.session.items if test.module is request.module]
    with ThreadPoolExecutor(len(selected)) as pool:
        yield {case: pool.submit(case, Case(space, name_of(case)), space) for case in selected}


@pytest.mark.parametrize("case", CASES)
def test_governed_work(case, started, space, cluster):
    started[case].result()

    def finalizers():
        pods = space.list("Pod", labelSelector=f"app={name_of(case)}")
        return [each["metadata"]["name"] for each in pods if each["metadata"].get("finalizers")]

    until(lambda: not finalizers(), "the pods to lose their finalizers")
