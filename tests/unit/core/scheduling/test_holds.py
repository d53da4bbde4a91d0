"""What counts as occupied, and under which labels."""

from dataclasses import replace

import pytest

from jobgate.core.model import labels
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import holds
from jobgate.core.scheduling.ledger import Grant
from jobgate.resources.selector import Selector
from tests.unit.builders import NOW, job, pod, queued, retrying, running, starting

ABORT = lifecycle.aborted("AbortRequested", "")
DB = {"db": "catalog"}


@pytest.mark.parametrize(
    ("run", "held"),
    [
        (queued(), "launch"),
        (starting(), "launch"),
        (running(), "launch"),
        (lifecycle.stop(running(), ABORT, NOW), "launch"),
        (lifecycle.stop(queued(), ABORT, NOW), None),
        (lifecycle.finish(running(), ABORT, NOW), None),
        (lifecycle.requeue(starting(), "PodRemoved", "", NOW), None),
        (retrying(), None),
        (retrying(keep_hold=True), "kept"),
        (lifecycle.requeue(retrying(keep_hold=True), "QuotaExceeded", "", NOW), "kept"),
        (lifecycle.stop(retrying(keep_hold=True), ABORT, NOW), None),
    ],
)
def test_a_granted_launch_is_held_until_it_is_closed(run, held):
    found = holds.of_records([run], {run.id: Grant.of(run, 1, 7, NOW)})
    assert [("kept" if each.kept else "launch") for each in found] == [held] * bool(held)


def test_a_new_grant_takes_the_place_of_a_kept_hold():
    run = retrying(keep_hold=True)
    (hold,) = holds.of_records([run], {run.id: Grant.of(run, 2, 8, NOW)})
    assert (hold.launch, hold.token, hold.kept) == (2, 8, False)


def test_a_launch_that_a_record_and_a_pod_both_show_counts_once_under_the_labels_of_both():
    run = running(of=job(labels=DB))
    noted = holds.of_pod(pod(run.with_labels([{"db": "other"}])))
    (hold,) = holds.occupied(holds.of_records([run], {}), [noted])
    assert hold.labels == [DB, {"db": "other"}]


def test_a_source_that_gives_a_launch_no_place_cannot_hide_one_that_does():
    real = holds.of_pod(pod(running()))
    assert holds.occupied([replace(real, places=0)], [real]) == [real]


def test_an_earlier_launch_of_the_same_run_counts_apart():
    run = running()
    earlier = holds.of_pod(pod(run.with_attempt(token=6)))
    assert len(holds.occupied(holds.of_records([run], {}), [earlier])) == 2


@pytest.mark.parametrize(
    ("history", "selector", "matched"),
    [
        ([{}, DB, {}], {"matchLabels": DB}, True),
        ([{"a": "1"}, {"b": "2"}], {"matchLabels": {"a": "1", "b": "2"}}, False),
        ([{}, DB], {"matchExpressions": [{"key": "db", "operator": "DoesNotExist"}]}, True),
        ([{"v": str(number)} for number in range(labels.MAX_LABEL_SETS)], {"matchLabels": DB}, False),
    ],
)
def test_a_selector_matches_if_it_matched_at_any_one_time(history, selector, matched):
    assert labels.ever_matched(Selector.model_validate(selector), labels.merged(history)) is matched


def test_a_history_that_is_too_long_to_keep_still_matches_what_it_left_out():
    history = labels.merged({"v": str(number)} for number in range(100))
    assert len(history) == labels.MAX_LABEL_SETS + 1
    assert labels.ever_matched(Selector(match_labels={"v": "99"}), history)
