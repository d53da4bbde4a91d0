"""What one worker counts as running."""

from datetime import timedelta

import pytest

from jobgate.core.executors.worker.holds import LINGER, WorkerHolds, combined, covers
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.protocol.workers import Identity, Reports, RunReport
from jobgate.resources.worker import ListedJob
from tests.unit.builders import NOW, at, job, queued

WORKER = Identity(id="process-1", app="app", host="w1", pid=1, started_at=NOW, jobs=["a", "b"], slots=4)
MINUTE = timedelta(minutes=1)


def listed(name="a", labels=({},), max_runs=2, release_after=None):
    return ListedJob(name=name, labels=list(labels), max_runs=max_runs, release_after=release_after)


def reports(*runs, settled=5):
    """Each run is named after its job: a1 is a run of a."""
    listing = [RunReport(run_id=each, job=each[0], launch=1, token=7) for each in runs]
    return Reports(worker=WORKER, epoch="e", settled=settled, runs=listing)


def occupied(holds):
    return sorted((each.job, each.run, each.places) for each in holds.holds("ns", OnWorker("process-1", "w1")))


def given(claim=6, **spec):
    holds, run = WorkerHolds([], NOW), queued("a1", job(template=None, worker=spec, maxConcurrent=9))
    holds.give([(run, Grant.of(run, 1, 7, NOW))], claim, slots=4)
    return holds


def test_until_it_answers_a_worker_occupies_all_that_was_listed():
    holds = WorkerHolds([listed(), listed("b", max_runs=1)], NOW)
    holds.drop_absent(reports())
    holds.expire(NOW, at(10**8))
    holds.forget_recent(at(10**8), leaving=True)
    assert occupied(holds) == [("ns/a", "", 2), ("ns/b", "", 1)]


@pytest.mark.parametrize(
    ("answer", "counted"),
    [([], []), (["a1"], ["a1"]), (["a1", "b1"], ["a1"]), (["a1", "a2", "a3", "a4"], ["a3", "a4"])],
)
def test_then_it_occupies_what_it_reports_within_what_was_listed(answer, counted):
    holds = WorkerHolds([listed()], NOW)
    holds.answer(reports(*answer))
    assert [run for _, run, places in occupied(holds) if places] == counted


def test_a_run_beyond_the_limit_cannot_start_again_and_takes_a_place_once_another_has_ended():
    holds = WorkerHolds([listed(max_runs=1)], NOW)
    holds.answer(reports("a1", "a2"))
    assert occupied(holds) == [("ns/a", "a1", 0), ("ns/a", "a2", 1)]
    holds.drop_absent(reports("a1"))
    assert occupied(holds) == [("ns/a", "a1", 1)]


def test_a_second_answer_adds_nothing():
    holds = WorkerHolds([listed()], NOW)
    holds.answer(reports())
    holds.answer(reports("a1"))
    assert occupied(holds) == []


@pytest.mark.parametrize(("report", "held"), [(reports(), 1), (reports("a1", settled=6), 1), (reports(settled=6), 0)])
def test_a_given_run_is_held_until_its_claim_is_settled_without_it(report, held):
    holds = given(claim=6)
    holds.drop_absent(report)
    assert len(occupied(holds)) == held


@pytest.mark.parametrize(
    ("now", "leaving", "jobs"), [(NOW + LINGER / 2, False, ["a"]), (NOW + LINGER, False, []), (NOW, True, [])]
)
def test_a_job_leaves_the_list_soon_after_its_last_run(now, leaving, jobs):
    holds = given()
    holds.drop([("a1", 7)])
    holds.forget_recent(now, leaving=leaving)
    assert [each.name for each in holds.listing()] == jobs


@pytest.mark.parametrize(("silent", "held"), [(59, True), (60, False)])
def test_only_release_after_ends_a_hold_by_time(silent, held):
    for holds in (given(releaseAfter="1m"), WorkerHolds([listed(release_after=MINUTE)], NOW)):
        holds.expire(at(100), at(100 + silent))
        assert bool(holds) is held


@pytest.mark.parametrize(
    ("one", "other", "covered"),
    [
        (listed(), listed(max_runs=1), True),
        (listed(), listed(max_runs=3), False),
        (listed(), listed("b"), False),
        (listed(), listed(labels=[{"db": "x"}]), False),
        (listed(), listed(release_after=MINUTE), True),
        (listed(release_after=MINUTE), listed(), False),
        (listed(release_after=MINUTE), listed(release_after=2 * MINUTE), False),
    ],
)
def test_a_listing_covers_another_only_if_it_holds_back_as_much_for_as_long(one, other, covered):
    assert covers([one], [other]) is covered
    assert covers(combined([one, other]), [one, other])
