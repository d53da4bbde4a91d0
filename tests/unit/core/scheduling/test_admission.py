import pytest

from jobgate.core.run import lifecycle
from jobgate.core.scheduling.admission import MAX_QUEUE, admit
from tests.unit.builders import (
    CHECK,
    FORCE,
    IGNORE,
    NOW,
    at,
    draft,
    job,
    policy,
    queued,
    retrying,
    rules,
    running,
    state,
)

ADMITTED, BUSY = "Queued/Admitted", "Rejected/AlreadyQueued"
QUEUE, REPLACE = job(whenBusy="Queue"), job(whenBusy="Replace")
# The existing run's priority, the request's, and whether the existing one is lower.
PAIRS = [
    (CHECK, CHECK, False), (CHECK, IGNORE, True), (CHECK, FORCE, True),
    (IGNORE, CHECK, False), (IGNORE, IGNORE, False), (IGNORE, FORCE, True),
    (FORCE, CHECK, False), (FORCE, IGNORE, False), (FORCE, FORCE, False),
]  # fmt: skip
every_pair = pytest.mark.parametrize(("existing", "asked", "lower"), PAIRS)


def ask(*siblings, of=None, also=(), granted=(), now=NOW, **fields):
    return admit(draft("new", **fields), siblings, lambda run: run.name in granted, rules(of or job(), *also), now)


def verdict(decision):
    return state(decision.run), {run.name: state(run) for run in decision.displaced}


@pytest.mark.parametrize("priority", [CHECK, IGNORE, FORCE])
@pytest.mark.parametrize("of", [job(), QUEUE, REPLACE])
def test_an_idle_job_admits_with_its_definition_as_it_is_now(of, priority):
    decision = ask(of=of, priority=priority)
    assert verdict(decision) == (ADMITTED, {})
    assert decision.run.definition == of.spec


@every_pair
@pytest.mark.parametrize("runner", [None, CHECK, FORCE])
def test_reject_looks_at_the_queued_run_first(existing, asked, lower, runner):
    busy = [running("busy", priority=runner)] if runner else []
    decision = ask(*busy, queued("old", priority=existing), priority=asked)
    assert verdict(decision) == ((ADMITTED, {"old": "Aborted/Superseded"}) if lower else (BUSY, {}))
    assert lower or "old is already Queued" in decision.run.message


@every_pair
def test_reject_with_all_slots_taken_never_preempts(existing, asked, lower):
    decision = ask(running("old", priority=existing), priority=asked)
    assert verdict(decision) == (ADMITTED if lower else BUSY, {})
    assert lower or "old is already Running" in decision.run.message


@every_pair
def test_queue_keeps_every_request(existing, asked, lower):
    siblings = running("x", priority=existing), queued("y", priority=existing)
    assert verdict(ask(*siblings, of=QUEUE, priority=asked)) == (ADMITTED, {})


@every_pair
def test_replace_supersedes_waiters_and_stops_the_runner(existing, asked, lower):
    decision = ask(running("x", priority=existing), queued("y", priority=existing), of=REPLACE, priority=asked)
    assert verdict(decision) == (ADMITTED, {"x": "Stopping/Replaced", "y": "Aborted/Superseded"})


def test_replace_stops_only_the_oldest_and_only_for_want_of_a_slot():
    two, old, young = job(whenBusy="Replace", maxConcurrent=2), running("old"), running("young")
    assert verdict(ask(old, of=two)) == (ADMITTED, {})
    assert verdict(ask(young, old, of=two)) == (ADMITTED, {"old": "Stopping/Replaced"})
    leaving = lifecycle.stop(old, lifecycle.aborted("Replaced", ""), NOW)
    assert verdict(ask(young, leaving, of=two)) == (ADMITTED, {})


def test_replace_spares_a_run_that_was_admitted_as_not_abortable():
    assert verdict(ask(running("old", job(abortable=False)), of=REPLACE)) == (ADMITTED, {})


@pytest.mark.parametrize(("earlier", "expected"), [("x", ADMITTED), ("xy", ADMITTED), ("xyz", BUSY)])
def test_a_burst_fills_every_free_slot(earlier, expected):
    assert verdict(ask(*map(queued, earlier), of=job(maxConcurrent=3), granted=earlier)) == (expected, {})


@pytest.mark.parametrize(("keep_hold", "expected"), [(False, ADMITTED), (True, BUSY)])
def test_a_run_that_waits_to_retry_takes_no_queue_place(keep_hold, expected):
    assert verdict(ask(retrying("old", keep_hold=keep_hold))) == (expected, {})
    assert verdict(ask(retrying("old", keep_hold=keep_hold), priority=FORCE)) == (ADMITTED, {})


@pytest.mark.parametrize("of", [job(), QUEUE, REPLACE])
def test_quiet_hours_do_not_refuse(of):
    assert verdict(ask(of=of, also=[policy(quietHours={"windows": ["00:00-24:00"]})])) == (ADMITTED, {})


@pytest.mark.parametrize(("of", "also"), [(job(suspend=True), []), (REPLACE, [policy(suspend=True)])])
def test_no_priority_bypasses_a_suspension(of, also):
    assert verdict(ask(queued("old"), of=of, also=also, priority=FORCE)) == ("Rejected/Suspended", {})


@pytest.mark.parametrize(("seconds", "expected"), [(599, "Queued/JobNotFound"), (600, "Rejected/JobNotFound")])
def test_a_missing_definition_is_awaited_for_ten_minutes(seconds, expected):
    run = ask(of=job("other"), now=at(seconds)).run
    assert (state(run), run.waiting) == (expected, False)


def test_an_invalid_definition_is_named():
    run = ask(of=job(parameters={"a-b": "", "a_b": ""})).run
    assert state(run) == "Rejected/InvalidDefinition"
    assert "JOBGATE_PARAM_A_B" in run.message


def test_parameters_must_be_declared_and_fit():
    of = job(parameters=dict.fromkeys("vwxyz", "default"))
    assert ask(of=of, parameters={"x": "mine"}).run.parameters == {**of.spec.parameters, "x": "mine"}
    assert "unknown parameter image" in ask(of=of, parameters={"image": "other"}).run.message
    assert state(ask(of=of, parameters=dict.fromkeys("vwxyz", "x" * 16000)).run) == "Rejected/InvalidParameters"


def test_a_queue_is_bounded():
    assert state(ask(*[queued()] * MAX_QUEUE, of=QUEUE).run) == "Rejected/QueueFull"


@pytest.mark.parametrize("of", [job(), REPLACE])
def test_a_request_past_its_start_by_displaces_nothing(of):
    assert ask(running("x"), queued("y"), of=of, priority=FORCE, start_by=NOW).displaced == ()


def test_a_request_past_its_start_by_does_not_turn_the_next_away():
    late = admit(draft("late", start_by=at(-1)), [], lambda run: False, rules(job()), NOW).run
    assert state(ask(*([] if late.phase.final else [late])).run) == ADMITTED


@pytest.mark.parametrize("trigger", ["Schedule", "Slice", "Messages"])
def test_a_triggered_run_does_not_wait_for_a_definition_that_has_just_been_deleted(trigger):
    assert state(admit(draft(trigger=trigger), [], bool, rules(), NOW).run) == "Rejected/JobNotFound"
