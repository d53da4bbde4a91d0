import pytest

from jobgate.client.logs import _choose_run
from jobgate.client.views import RunView
from jobgate.resources.run import Phase
from tests.unit.builders import draft, running

QUEUED, RUNNING = RunView.of_record(draft()), RunView.of_record(running())
REJECTED, ENDED = QUEUED.but(phase=Phase.REJECTED), RUNNING.but(phase=Phase.FAILED)


@pytest.mark.parametrize(
    ("newest_first", "read", "followed"),
    [
        ([], None, None),
        ([REJECTED], 0, 0),
        ([REJECTED, QUEUED], 1, 1),
        ([REJECTED, ENDED, ENDED], 1, 1),
        ([QUEUED, RUNNING, ENDED], 1, 1),
        ([QUEUED, QUEUED, ENDED], 2, 1),
    ],
)
def test_which_run_of_a_job_is_read(newest_first, read, followed):
    views = [each.but(name=str(number)) for number, each in enumerate(newest_first)]
    chosen = [_choose_run(views, follow) for follow in (False, True)]
    assert [each and int(each.name) for each in chosen] == [read, followed]
