import pytest

from jobgate.core.executors.existing.probe import WebhookConfiguration
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import Constraint
from jobgate.resources import kinds
from jobgate.resources.crds import CRDS
from jobgate.tools import doctor
from jobgate.tools.validate.review import PROBE_REFUSAL
from tests.unit.builders import constraint, job, meta, stamp

RUN_CRD = next(crd for crd in CRDS if crd.kind == kinds.JOB_RUN)


@pytest.mark.parametrize(("version", "level"), [("v1.9.0", "Problem"), ("v1.29.9", "Problem"), ("v1.30.0-eks-1", "OK")])
def test_version(version, level):
    assert doctor.of_version(version).level == level


def test_a_crd_may_be_newer_but_not_older_or_missing():
    installed = RUN_CRD.manifest()
    spec = installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    spec["novelty"] = {"type": "string"}
    assert list(doctor.of_crd(RUN_CRD, installed)) == []
    del spec["release"]
    spec["priority"]["enum"].pop()
    (older,), (missing,) = doctor.of_crd(RUN_CRD, installed), doctor.of_crd(RUN_CRD, None)
    assert older.message.endswith("it lacks spec.priority=ForceExecution, spec.release")
    assert missing.message == "JobRun v1alpha1 is missing"


@pytest.mark.parametrize(("leading", "with_epoch", "problems"), [("a", "", 0), ("ab", "ab", 0), ("ab", "b", 1)])
def test_two_leaders_are_fine_if_each_has_an_epoch(leading, with_epoch, problems):
    leases = [{"metadata": {"namespace": each}, "spec": {"holderIdentity": "pod:8080"}} for each in leading]
    epochs = [{"spec": {"operator": f"earlier:8080 with its Lease in namespace {each}"}} for each in with_epoch]
    assert len(list(doctor.of_leaders(leases, epochs))) == problems


UNSCHEDULED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"conditions": [{"type": "Ready", "status": "True"}]}, "is ready"),
        ({"conditions": [UNSCHEDULED]}, "is not ready (Unschedulable: no room)"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}, "is not ready (ErrImagePull)"),
        ({"phase": "Running"}, "is not ready (Running)"),
    ],
)
def test_operator_pod(status, words):
    pod = {"metadata": {"name": "p", "namespace": "n"}, "status": status}
    assert doctor.of_own_pod(pod).message == f"p {words}"


MANUAL, PROCESS = {"constraint": "db"}, {"constraint": "db", "process": {"host": "laptop", "pid": 1}}
FAILURE = {"afterFailure": {"job": "a", "run": "a-1", "lastToken": 1}}
GIVEN = {"phase": "Running", "reason": "Held", "token": 2}
DELETED = {"deletionTimestamp": stamp(0)}


@pytest.mark.parametrize(
    ("spec", "status", "metadata", "level", "words"),
    [
        (MANUAL, GIVEN, {}, None, ""),
        (MANUAL, GIVEN, DELETED, "Warning", "until it is released"),
        (PROCESS, GIVEN | {"phase": "Stopping"}, DELETED, None, ""),
        (PROCESS, GIVEN | {"reason": "NoEvidence", "message": "it is silent"}, {}, "Problem", "ns/h: it is silent"),
        (PROCESS, {"phase": "Queued", "reason": "NoEvidence"}, {}, None, ""),
        (FAILURE, {}, {}, "Warning", "a-1 of job a did not succeed"),
        (FAILURE, {"phase": "Succeeded", "reason": "Repaired"}, {}, None, ""),
    ],
)
def test_job_hold(spec, status, metadata, level, words):
    hold = JobHold.read({"metadata": meta("h", **metadata), "spec": spec, "status": status})
    found = [(each.level, each.message.endswith(words)) for each in doctor.of_job_hold(hold)]
    assert found == ([(level, True)] if level else [])


@pytest.mark.parametrize(("observed", "messages"), [(1, ["JobConstraint ns/c: no member has tenat"]), (0, [])])
def test_a_constraints_message_counts_if_it_is_about_the_current_spec(observed, messages):
    status = {"observedGeneration": observed, "message": "no member has tenat"}
    rule = Constraint.read({"metadata": meta("c"), "spec": {"jobs": ["a"]}, "status": status})
    assert [each.message for each in doctor.of_object(kinds.CONSTRAINT, rule)] == messages


def test_a_selector_of_shared_members_must_match_a_job():
    rule = constraint(selector={}, shared={"selector": {"matchLabels": {"reads": "db"}}})
    (finding,) = doctor.of_selector(kinds.CONSTRAINT, rule, [job().meta])
    assert finding.message == "the shared.selector of JobConstraint ns/c matches no job"
    assert list(doctor.of_selector(kinds.CONSTRAINT, rule, [job(labels={"reads": "db"}).meta])) == []


@pytest.mark.parametrize(
    ("has_ca_bundle", "gaps", "level", "words"),
    [
        (False, {}, "Problem", "has no caBundle"),
        (True, {}, "OK", "no checked namespace has the label"),
        (True, {"a": None, "b": None}, "OK", "answers for the pods of a, b"),
        (True, {"a": None, "b": "no answer"}, "Problem", "namespace b: no answer"),
    ],
)
def test_the_webhook(has_ca_bundle, gaps, level, words):
    (finding,) = doctor.of_webhook("jobgate-webhook", has_ca_bundle, gaps)
    assert finding.level == level and words in finding.message


@pytest.mark.parametrize(
    ("ca_bundle", "refusal", "level", "words"),
    [
        (None, None, "Warning", "is missing"),
        (b"", None, "Warning", "has no caBundle"),
        (b"ca", None, "Warning", "gets no answer"),
        (b"ca", 'namespaces "shop" not found', "Unchecked", '"shop" not found'),
        (b"ca", f"{PROBE_REFUSAL}: spec.schedule.cron", "OK", "refuses an invalid definition"),
    ],
)
def test_the_validating_webhook(ca_bundle, refusal, level, words):
    configuration = None if ca_bundle is None else WebhookConfiguration("1", "host", 443, None, ca_bundle, False)
    finding = doctor.of_validation("jobgate-webhook", configuration, refusal)
    assert finding.level == level and words in finding.message


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"after": {"jobs": ["b"]}}, None),
        ({"after": {"jobs": ["b", "elsewhere"]}}, "waits for a parent that does not exist: elsewhere"),
        ({"events": {"jobs": ["b", "typo"]}}, "names no existing job with typo"),
        ({"events": {"selector": {}}}, None),
        ({"events": {"selector": {"matchLabels": {"team": "b"}}}}, None),
        ({"events": {"selector": {"matchLabels": {"team": "a"}}}}, "matches no other job"),
    ],
)
def test_links_to_jobs_that_do_not_exist(spec, words):
    jobs = [job("a", labels={"team": "a"}, **spec), job("b", labels={"team": "b"}), job("elsewhere", "other")]
    assert [words in each.message for each in doctor.of_links(jobs)] == ([True] if words else [])
