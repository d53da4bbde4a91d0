import pytest

from jobgate.core.scheduling.ledger import Ledger
from tests.unit.builders import NOW, queued

NOW_MS = int(NOW.timestamp() * 1000)


@pytest.mark.parametrize(("previous", "first"), [(0, NOW_MS), (NOW_MS, NOW_MS + 1), (NOW_MS + 500, NOW_MS + 501)])
def test_a_token_is_the_later_of_the_next_number_and_the_clock(previous, first):
    ledger = Ledger(token=previous).granting([queued("x"), queued("y")], [], NOW)
    assert [holder.token for holder in ledger.holders.values()] == [first, first + 1]
    assert ledger.token == first + 1


def test_a_write_keeps_only_the_grants_that_are_still_unbound():
    bound, unbound, new = queued("bound"), queued("unbound"), queued("new")
    before = Ledger().granting([bound, unbound], [], NOW)
    after = before.granting([new], [before.grant_for(unbound)], NOW)
    assert (after.grant_for(bound), after.grant_for(unbound)) == (None, before.grant_for(unbound))
    assert after.grant_for(new).token > before.token


@pytest.mark.parametrize(("found", "token"), [([], 9), ([5], 9), ([5, 12], 12), ([2**53], 2**52)])
def test_the_token_rises_above_those_that_recovery_finds_but_leaves_room(found, token):
    assert Ledger(token=9).above(found).token == token
