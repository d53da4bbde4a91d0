"""The figures in docs/comparison.md are only as right as the reading of what the tasks wrote."""

import pytest

from benchmarks.peers import journal


def written(*lines):
    return journal.parse("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize(
    ("lines", "overlapped"),
    [
        (["start,1,a,0", "end,1,a,1", "start,2,a,2", "end,2,a,3"], []),
        (["start,1,a,0", "start,2,a,1", "end,1,a,2", "end,2,a,3"], ["a"]),
        (["start,1,a,0", "start,2,a,1", "end,2,a,2", "end,1,a,3"], ["a"]),
        (["start,1,a,0", "start,2,a,1", "end,2,a,2"], ["a"]),
        (["start,1,a,0", "start,2,b,1", "end,1,a,2", "end,2,b,3"], []),
        (["start,1,,0", "start,2,,1", "end,1,,2", "end,2,,3"], []),
        (["start,2,a,2", "start,1,a,0", "end,1,a,1", "end,2,a,3"], []),
    ],
    ids=["in turn", "crossing", "nested", "never ended", "two keys", "no lock", "written late"],
)
def test_an_overlap_is_a_start_before_an_earlier_end_under_the_same_key(lines, overlapped):
    assert journal.overlapped_keys(written(*lines)) == overlapped


def test_a_handover_lasts_from_an_end_to_the_next_start():
    executions = written("start,1,a,0", "end,1,a,1", "start,2,a,3", "end,2,a,7", "start,3,a,8")
    assert journal.handovers(executions) == [2, 1]


def test_the_rate_leaves_out_the_tasks_that_waited_for_the_signal():
    waited = ["start,1,,0", "start,2,,0", "end,1,,100", "end,2,,100.5"]
    assert journal.rate(written(*waited, "start,3,,101", "end,3,,101", "start,4,,104", "end,4,,104")) == 0.5


def test_half_a_line_is_left_out():
    (execution,) = journal.parse("start,1,a,10\nend,1,a,1")
    assert not execution.ended
