import pytest

from jobgate.core.run.job_runs import beyond_history
from jobgate.resources.definition import History
from tests.unit.builders import request, stamp


@pytest.mark.parametrize(
    ("oldest_first", "limits", "pruned"),
    [
        ("Succeeded " * 5, {}, {0, 1}),
        ("Failed TimedOut Aborted Failed Succeeded", {}, {0}),
        ("Queued Starting Running Stopping Failed", {"succeeded": 0, "failed": 0}, {4}),
        ("Succeeded Succeeded Failed", {"succeeded": 0}, {0}),
        ("Succeeded Skipped Skipped", {"succeeded": 1}, {1}),
        ("Failed Rejected Rejected", {"failed": 1}, {1}),
    ],
)
def test_the_newest_are_kept_and_always_the_last_success(oldest_first, limits, pruned):
    requests = [
        request(str(index), {"phase": phase, "finishedAt": stamp(index)}, {"creationTimestamp": stamp(-index)})
        for index, phase in enumerate(oldest_first.split())
    ]
    assert {int(each.meta.name) for each in beyond_history(requests, History(**limits))} == pruned
