import pytest

from jobgate.core.model.records import ChildRun, Outbox, UnsentEvent
from jobgate.core.scheduling.admission import MAX_QUEUE
from jobgate.protocol.context import JobEvent, ParentRun
from jobgate.resources.run import Phase
from jobgate.tools import audit, dependencies
from tests.unit.builders import at, draft, job, stamp
from tests.unit.client.test_graph import after
from tests.unit.tools.test_audit import ran, reading

# The reading is taken at second 3600. Job d joins b and c, which follow a.
JOBS = [job("a"), after("b", "a"), after("c", "a"), after("d", "b", "c")]
EVENT = JobEvent(id="e1", type="Failed", at=at(20), job="a", reason="Error", message="")
HOURLY = job("a", slices={"start": stamp(0), "step": "1h"})
DAILY = job("b", slices={"start": stamp(0), "step": "1d", "after": ["a"]})


def run(name, *parents, end=20, phase=Phase.SUCCEEDED, owes="", **fields):
    links = {each[0]: ParentRun(run=each, run_id=each) for each in parents}
    made = ran(name, 10, end, created_at=at(10), root="a1", parents=links, trigger="After" if parents else "Request")
    ended = {"phase": phase, "outbox": Outbox(children=list(owes)) if owes else None} if end else {}
    return made.but(**ended | fields)


def noted(end=20):
    return run("a1", end=end, children=[ChildRun(job="b", run="b1", run_id="b1")])


def unsent(event):
    return run("a1", outbox=Outbox(events=[UnsentEvent(event=event, subscribers=["n"])]))


def batch(name, *events, trigger="Events"):
    return run(name, events=list(events), trigger=trigger)


def slice_(name, hours, start, end):
    return ran(name, start, end, created_at=at(start), slice=(at(hours[0] * 3600), at(hours[1] * 3600)))


def chain(*runs, **changes):
    return reading(*JOBS, *runs, **changes)


OWES_D, FAILED = run("b1", "a1", owes="d"), run("a1", phase=Phase.FAILED)
HOUR, DAY = slice_("a1", (5, 6), 100, 200), slice_("b1", (0, 24), 150, 300)
CASES = {
    "a whole chain": (chain(noted(), run("b1", "a1"), run("c1", "a1"), run("d1", "b1", "c1")), []),
    "child never made": (chain(run("a1", owes="b")), ["LostChild"]),
    "child about to be made": (chain(run("a1", end=3590, owes="b")), []),
    "child of a job that was just edited": (chain(run("a1", owes="b"), edited=3590), []),
    "child of a full queue": (chain(run("a1", owes="b"), *(draft(f"q{n}", job="b") for n in range(MAX_QUEUE))), []),
    "join that waits": (chain(OWES_D, run("c1", "a1", end=None)), []),
    "join that waits for a rerun of the root": (chain(OWES_D, run("c1", "a1"), run("a2", end=None)), []),
    "join whose wait has just ended": (chain(OWES_D, run("c1", "a1", end=3590)), []),
    "join never made": (chain(OWES_D, run("c1", "a1")), ["LostChild"]),
    "join beside another chain": (chain(OWES_D, run("c2", "a2", end=None, root="a2")), ["LostChild"]),
    "join behind a lost child": (chain(OWES_D, run("a1", owes="c")), ["LostChild"]),
    "child's record gone": (chain(noted()), ["LostChild"]),
    "child pruned": (reading(job("b", after={"jobs": ["a"]}, history={"records": "30m"}), noted()), []),
    "child pruned under an earlier spec": (chain(noted(), edited=100), []),
    "child of a deleted job": (reading(noted()), []),
    "child before the period": (chain(noted(), since=at(100)), []),
    "child of a failure": (chain(FAILED, run("b1", "a1")), ["EarlyChild"]),
    "child of a running parent": (chain(run("a1", end=None), run("b1", "a1")), ["EarlyChild"]),
    "join with one parent": (chain(run("d1", "b1")), ["EarlyChild"]),
    "join that got a parent later": (chain(run("d1", "b1"), edited=100), []),
    "skipped child": (chain(FAILED, run("b1", "a1", phase=Phase.SKIPPED, attempts=[])), []),
    "rerun of a skipped child": (chain(FAILED, run("b2", "a1", trigger="Request")), []),
    "parent pruned": (chain(run("b1", "a1")), []),
    "parent's result lost in a restore": (chain(FAILED.but(reason="RecordLost"), run("b1", "a1")), []),
    "child twice": (chain(run("d1", "b1", "c1"), run("d2", "c1", "b1")), ["DoubledChild"]),
    "child rerun": (chain(run("b1", "a1"), run("b2", "a1", trigger="Request")), []),
    "join again after a repair": (chain(run("d1", "b1", "c1"), run("d2", "b1", "c2")), []),
    "event never sent": (chain(unsent(EVENT)), ["LostEvent"]),
    "event about to be sent": (chain(unsent(EVENT.but(at=at(3590)))), []),
    "event twice": (chain(batch("n1", EVENT), batch("n2", EVENT.but(id="e2"), EVENT)), ["DoubledEvent"]),
    "event for two jobs": (chain(batch("n1", EVENT), batch("m1", EVENT)), []),
    "batch rerun": (chain(batch("n1", EVENT), batch("n2", EVENT, trigger="Request")), []),
    "child's slice starts beside its parent's": (reading(HOURLY, DAILY, HOUR, DAY), ["SliceOverlap"]),
    "parent's slice starts beside it": (reading(HOURLY, DAILY, DAY, slice_("a1", (5, 6), 200, None)), ["SliceOverlap"]),
    "slices of other ranges": (reading(HOURLY, DAILY, DAY, slice_("a1", (24, 25), 100, 200)), []),
    "slices one after the other": (reading(HOURLY, DAILY, DAY, slice_("a1", (5, 6), 100, 153)), []),
    "slices linked later": (reading(HOURLY, DAILY, HOUR, DAY, edited=120), []),
    "slices with no link": (reading(HOURLY, job("b", slices={"start": stamp(0), "step": "1d"}), HOUR, DAY), []),
}


@pytest.mark.parametrize(("seen", "expected"), CASES.values(), ids=CASES)
def test_checks(seen, expected):
    assert [each.check for each in dependencies.check(seen)] == expected


def test_audit_reports_them():
    (found,) = audit.check(chain(noted()))
    assert (found.check, found.job, found.message) == ("LostChild", "ns/a", "a1 has the child b1, whose record is gone")
