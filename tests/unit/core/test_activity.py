from datetime import timedelta

import pytest

from jobgate.client.views import PolicyView, RunView
from jobgate.core import activity, status
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import JobRun, Policy
from jobgate.protocol.activity import Person
from jobgate.resources import names
from tests.unit.builders import NOW, at, job, meta, queued, rules, stamp

ANN = {names.REQUESTED_BY_ANNOTATION: "ann"}
BOB_ABORTS = {names.ABORTED_BY_ANNOTATION: "bob"}


def writer(manager, second, *fields):
    return {"manager": manager, "time": stamp(second), "fieldsV1": {"f:spec": {f"f:{each}": {} for each in fields}}}


WRITERS = [writer("kubectl-patch", 9, "abort", "release", "lifted"), writer("helm", 0, "job")]


def read(kind, spec, annotations=None, checked_since=NOW, **metadata):
    metadata = meta("x", annotations=annotations, managedFields=WRITERS, **metadata)
    return kind.read({"metadata": metadata, "spec": spec}, checked_since)


def said(signed):
    return [(each.action, each.by.label, each.at, each.reason) for each in activity.of_object(signed, at(100))]


@pytest.mark.parametrize(
    ("annotations", "checked_since", "requester", "aborter"),
    [
        (ANN | BOB_ABORTS, NOW, "ann", "bob"),
        (ANN, NOW, "ann", "unknown (via kubectl-patch)"),
        (None, NOW, "unknown (via helm)", "unknown (via kubectl-patch)"),
        (ANN | BOB_ABORTS, None, "ann (unverified)", "bob (unverified)"),
        (ANN | BOB_ABORTS, at(5), "ann (unverified)", "bob"),
        (ANN | BOB_ABORTS | {names.RECORDED_ANNOTATION: "x"}, NOW, "ann", "bob"),
        (ANN | BOB_ABORTS | {names.RECORDED_ANNOTATION: "other"}, NOW, "ann (unverified)", "bob (unverified)"),
    ],
)
def test_a_name_is_verified_only_if_it_was_checked_on_this_object(annotations, checked_since, requester, aborter):
    run = read(JobRun, {"job": "a", "reason": "fix", "abort": True, "abortReason": "oops"}, annotations, checked_since)
    assert said(run) == [("Request", requester, NOW, "fix"), ("Abort", aborter, at(9), "oops")]


def test_a_restored_or_triggered_job_run_is_no_request_but_can_be_aborted():
    admitted = {names.ADMITTED_ANNOTATION: "x/first"} | ANN | BOB_ABORTS
    assert said(read(JobRun, {"job": "a", "abort": True}, admitted)) == []
    (entry,) = activity.of_object(read(JobRun, {"job": "a", "abort": True}, admitted, generation=2), NOW)
    assert (entry.action, entry.run_id, entry.jobs) == ("Abort", "first", ["a"])


def test_each_text_of_a_release_is_an_entry_of_its_own():
    holds = [read(JobHold, {"constraint": "db", "key": "k", "release": text}, ANN) for text in ("off", "really off")]
    first, second = (activity.of_object(hold, NOW) for hold in holds)
    assert (first[0].action, first[0].detail, first[0].id) == ("Hold", "constraint db, key k", second[0].id)
    assert (first[1].action, first[1].reason) == ("Release", "off") and first[1].id != second[1].id


@pytest.mark.parametrize(
    ("spec", "generation", "expected"),
    [
        ({"suspend": True}, 1, [("Pause", "ann")]),
        ({"suspend": True, "lifted": True}, 2, [("Pause", "ann"), ("Resume", "bob")]),
        ({"excludedNodes": ["n"], "lifted": True}, 2, [("ExcludeNode", "ann"), ("IncludeNode", "bob")]),
        ({"suspend": True}, 2, [("Pause", "ann (unverified)"), ("Edit", "unknown (via kubectl-patch)")]),
    ],
)
def test_what_a_policy_says(spec, generation, expected):
    policy = read(Policy, spec, ANN | {names.LIFTED_BY_ANNOTATION: "bob"}, generation=generation)
    assert [each[:2] for each in said(policy)] == expected


@pytest.mark.parametrize(
    ("until", "exists", "entries", "ends"),
    [(None, True, [], False), (None, False, ["Resume"], True), (50, True, [], True), (50, False, [], True)],
)
def test_only_a_policy_that_was_deleted_in_its_time_counts_as_resumed(until, exists, entries, ends):
    policy = read(Policy, {"suspend": True} | ({"until": stamp(until)} if until else {}), ANN)
    (begun,) = activity.of_object(policy, NOW)
    changes = activity.changes([begun], [policy] if exists else [], [], NOW + timedelta(minutes=1))
    assert [(each.action, each.by.label) for each in changes.entries] == [(each, "unknown") for each in entries]
    assert changes.ended == [begun.id] * ends


@pytest.mark.parametrize(("first", "second", "resumed"), [(10, 500, True), (500, 10, False)])
def test_the_latest_until_decides_whether_a_deletion_is_a_resume(first, second, resumed):
    (begun,) = activity.of_object(read(Policy, {"suspend": True, "until": stamp(first)}), NOW)
    _, edit = activity.of_object(read(Policy, {"suspend": True, "until": stamp(second)}, generation=2), NOW)
    entries, ended = activity.changes([edit, begun], [], [], at(60))
    assert ({(each.id, each.action) for each in entries}, ended) == (
        {("x/1/end", "Resume")} if resumed else set(),
        [begun.id, edit.id],
    )


def test_a_later_abort_or_release_is_an_entry_of_its_own():
    aborts = [read(JobRun, {"job": "a", "abort": True}, {names.ABORTED_BY_ANNOTATION: name}) for name in ("ann", "bob")]
    assert len({activity.of_object(each, NOW)[1].id for each in aborts}) == 2
    assert len({activity.of_run(queued(launch=each), "Release", Person(), "off", NOW).id for each in (1, 2)}) == 2


@pytest.mark.parametrize(("checked_since", "shown"), [(NOW, "ann"), (None, "ann (unverified)")])
def test_the_client_shows_a_name_as_verified_only_if_the_operator_says_so(checked_since, shown):
    own = meta("x", annotations=ANN, labels={names.CREATED_BY_LABEL: names.BY_CLIENT})
    run, policy = {"metadata": own, "spec": {"job": "a"}}, {"metadata": own, "spec": {"suspend": True}}
    assert (RunView.read(run).requested_by, PolicyView.read(policy).maker) == ("ann (unverified)",) * 2
    run["status"] = status.run_status(JobRun.read(run, checked_since).draft()).to_json()
    policy["status"] = status.rule_status(Policy.read(policy, checked_since), rules(), NOW).to_json()
    assert (RunView.read(run).requested_by, PolicyView.read(policy).maker) == (shown, shown)


def test_suspend_in_a_definition_is_a_pause_and_a_resume_by_nobody():
    suspended = job(suspend=True)
    (pause,), ended = activity.changes([], [], [suspended], NOW)
    assert (pause.action, pause.by.label, pause.jobs, ended) == ("Pause", "unknown", ["a"], [])
    assert activity.changes([pause], [], [suspended], NOW) == ([], [])
    assert activity.changes([pause], [], [], NOW) == ([], [pause.id]), "a deleted job is not resumed"
    (resume,), ended = activity.changes([pause], [], [job()], NOW)
    assert (resume.action, resume.lasts_with, ended) == ("Resume", None, [pause.id])
