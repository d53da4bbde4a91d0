import pytest

from jobgate.core import lifecycle
from jobgate.core.ledger import Holder, Ledger
from tests.unit.builders import NOW, holding, queued, retrying, running, starting

NOW_MS = int(NOW.timestamp() * 1000)
ABORT = lifecycle.aborted("AbortRequested", "")


@pytest.mark.parametrize(("previous", "first"), [(0, NOW_MS), (NOW_MS, NOW_MS + 1), (NOW_MS + 500, NOW_MS + 501)])
def test_a_token_is_the_later_of_the_next_number_and_the_clock(previous, first):
    ledger = Ledger(token=previous).granting([queued("x"), queued("y")], NOW)
    assert [holder.token for holder in ledger.holders.values()] == [first, first + 1]
    assert ledger.without(ledger.holders).token == first + 1


@pytest.mark.parametrize(
    ("run", "spent"),
    [
        (queued(), False),
        (starting(), False),
        (running(), False),
        (lifecycle.stop(running(), ABORT, NOW), False),
        (lifecycle.stop(queued(), ABORT, NOW), True),
        (lifecycle.finish(running(), ABORT, NOW), True),
        (lifecycle.put_back(starting(), "PodRemoved", "", NOW), True),
        (retrying(), True),
        (retrying(keep_hold=True), False),
        (lifecycle.put_back(retrying(keep_hold=True), "QuotaExceeded", "", NOW), False),
        (lifecycle.stop(retrying(keep_hold=True), ABORT, NOW), True),
    ],
)
def test_a_hold_is_spent_only_once_its_launch_is_closed(run, spent):
    assert Holder.of(run, 1, 7, NOW).is_spent(run) is spent


def test_a_kept_hold_is_exchanged_in_one_step():
    run = retrying(keep_hold=True)
    before = holding(run, running("other"))
    assert before.holder(run) is None
    after = before.granting([run], NOW)
    assert {(each.run, each.launch) for each in after.holders.values()} == {("r", 2), ("other", 1)}
    assert after.holder(run).token > before.token


def test_adopting_keeps_known_holds_and_raises_the_token():
    known, found = running("known"), running("found")
    before = holding(known)
    after = before.adopting([Holder.of(known, 1, 5, NOW), Holder.of(found, 1, NOW_MS + 99, NOW)])
    assert after.holder(known) == before.holder(known)
    assert after.holder(found).token == after.token == NOW_MS + 99
