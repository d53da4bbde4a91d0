import pytest

from jobgate.core.model.records import UnsentEvent
from jobgate.core.scheduling import why_waiting
from jobgate.core.triggers import events, messages, outbox
from jobgate.protocol.context import JobEvent
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from jobgate.resources.triggers import Events, EventType
from tests.unit.builders import NOW, at, job, policy, queued, rules

ALL = {"selector": {}, "types": list(EventType)}
NOTIFY = {"template": None, "notify": {"secret": "slack"}, "events": ALL}


def event(number=0, name="a", type_=EventType.FAILED, **fields):
    return JobEvent(id=str(number), type=type_, at=at(number), job=name, reason="Error", **{"message": "m"} | fields)


def raised(run, *jobs, before=None, failure=None):
    box = outbox.filled(before, run, rules(*jobs or [job("tell", events=ALL)]).graph, failure, NOW).outbox
    return [(each.event.type, each.event.from_event, each.subscribers) for each in box.events] if box else []


@pytest.mark.parametrize(
    ("phase", "reason", "depth", "expected"),
    [
        (Phase.FAILED, Reason.ERROR, 0, [("Failed", False)]),
        (Phase.TIMED_OUT, Reason.QUEUE_TIMEOUT, 0, [("Failed", False)]),
        (Phase.QUEUED, Reason.RETRY_DELAY, 0, []),
        (Phase.ABORTED, Reason.ABORT_REQUESTED, 0, []),
        (Phase.SKIPPED, Reason.PARENT_FAILED, 0, []),
        (Phase.SUCCEEDED, Reason.COMPLETED, 0, [("Succeeded", False)]),
        (Phase.RUNNING, Reason.NO_EVIDENCE, 0, [("NoEvidence", False)]),
        (Phase.FAILED, Reason.ERROR, 1, [("Failed", True)]),
        (Phase.SUCCEEDED, Reason.COMPLETED, 1, []),
        (Phase.RUNNING, Reason.NO_EVIDENCE, 1, []),
        (Phase.FAILED, Reason.ERROR, 2, []),
    ],
)
def test_what_a_change_raises(phase, reason, depth, expected):
    run = queued().but(phase=phase, reason=reason, event_depth=depth)
    assert [each[:2] for each in raised(run, before=queued())] == expected
    assert raised(run, before=run) == [], "a record that is saved again raises nothing"


def test_who_gets_an_event():
    subscribers = [
        job("a", events=ALL),
        job("by-name", events={"jobs": ["a"]}),
        job("by-label", events={"selector": {"matchLabels": {"team": "data"}}}),
        job("invalid", events=ALL, maxConcurrent=0),
        job("other-label", events={"selector": {"matchLabels": {"team": "web"}}}),
        job("other-type", events={"jobs": ["a"], "types": ["Late"]}),
        job("elsewhere", "other", events=ALL),
    ]
    failed = queued().but(phase=Phase.FAILED, labels={"team": "data"})
    assert raised(failed, *subscribers) == [("Failed", False, ["by-label", "by-name", "invalid"])]


def test_two_successes_after_one_failure_are_one_recovery():
    graph, failure = rules(job("tell", events={"jobs": ["a"]})).graph, queued("f").but(phase=Phase.FAILED)
    boxes = [outbox.filled(None, queued(n).but(phase=Phase.SUCCEEDED), graph, failure, NOW).outbox for n in "xy"]
    first, second = (events.to_store("ns", each.events) for each in boxes)
    assert [each.id for each in first] == [each.id for each in second] != []


def test_a_batch_owns_its_events_and_a_rerun_does_not():
    stored = events.to_store("ns", [UnsentEvent(event=event(), subscribers=["x", "y"])])
    assert len({each.id for each in stored}) == 2
    run = events.batch_run(events.subscriber_of("ns", stored[0].topic), [events.read(stored[0], NOW)], NOW)
    assert (run.job, messages.owned_message_ids(run)) == ("x", [stored[0].id])
    assert messages.owned_message_ids(run.but(trigger="Request")) == []
    assert events.read(stored[0].but(body="{"), NOW).reason == Reason.MESSAGE_DAMAGED


@pytest.mark.parametrize(
    ("interval", "first", "last_run", "due"),
    [("1m", 0, None, 5), ("1m", 0, -10, 50), ("1m", -100, -200, -95), ("0s", 0, 0, 0), ("1m", 9999, 9999, 0)],
)
def test_when_a_batch_is_due(interval, first, last_run, due):
    spec = Events.model_validate({"jobs": ["a"], "interval": interval})
    assert events.due_at(spec, event(first), None if last_run is None else at(last_run), NOW) == at(due)


def test_a_storm_is_one_short_summary_that_keeps_the_troubles():
    good = [event(n, f"good-{n}", EventType.RECOVERED) for n in range(100)]
    storm = [event(100 + n, f"job-{n % 3}", message="x" * 500) for n in range(900)]
    batch = events.first_batch(good + storm, job(**NOTIFY).spec)
    short = events.summary(batch)
    assert (len(batch), len(short)) == (1000, events.MAX_SUMMARY)
    assert [(each.job, each.count) for each in short[-3:]] == [(f"job-{n}", 300) for n in range(3)]
    assert 100 < len(events.first_batch(good + storm, job(events=ALL).spec)) < 1000


@pytest.mark.parametrize(("named", "paused"), [((), False), (("a",), True)])
def test_only_a_policy_that_names_a_notify_job_pauses_it(named, paused):
    tell = job(**NOTIFY)
    known = rules(tell, policy(*named, suspend=True, excludedNodes=["n1"]))
    assert bool(why_waiting.pause(known, tell.key, NOW)) == paused
    assert known.exclusions(tell.key, NOW).nodes == ["n1"]
