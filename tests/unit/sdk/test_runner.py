"""A job's steps, and what is reported of them."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings, strategies as st

from jobgate import InvalidRequest, Job
from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.context import RunContext
from jobgate.protocol.reports import RESULT_PREFIX, JobResult, Update
from jobgate.protocol.workers import Assignment, Assignments, Identity, Instructions
from jobgate.sdk.active_runs import ActiveRun, ActiveRuns
from jobgate.sdk.pod import termination_message
from jobgate.sdk.report_buffer import ReportBuffer
from jobgate.sdk.runner import Runner
from jobgate.testing import run_job
from tests.unit.builders import NOW


def job(**steps):
    steps = {"execute": lambda ctx: None, **steps}
    return type("Trial", (Job,), {name: staticmethod(step) for name, step in steps.items()})()


def asynchronous(step):
    async def call(*arguments):
        await asyncio.sleep(0)
        return step(*arguments)

    return call


def context(run_id="a"):
    fixed = {"namespace": "n", "job": "j", "run": "r", "attempt": 1, "fencing_token": 1, "parameters": {}}
    return RunContext(run_id=run_id, priority="CheckPreconditions", trigger="Request", **fixed)


def fail(*_):
    raise KeyError("no")


class Unprintable(Exception):
    __str__ = fail


def fail_unprintably(_):
    raise Unprintable


@pytest.mark.parametrize("kind", [lambda step: step, asynchronous])
@pytest.mark.parametrize(
    ("steps", "priority", "result", "message", "taken"),
    [
        ({}, "CheckPreconditions", "Succeeded", "", "pea"),
        ({"prepare": lambda ctx: False}, "CheckPreconditions", "Skipped", "", "p"),
        ({"prepare": lambda ctx: False}, "IgnorePreconditions", "Succeeded", "", "pea"),
        ({"prepare": lambda ctx: False}, "ForceExecution", "Succeeded", "", "pea"),
        ({"prepare": fail}, "CheckPreconditions", "Failed", "KeyError: 'no'", "po"),
        ({"prepare": fail}, "ForceExecution", "Failed", "KeyError: 'no'", "po"),
        ({"execute": fail}, "CheckPreconditions", "Failed", "KeyError: 'no'", "peo"),
        ({"after_execution": fail}, "CheckPreconditions", "Failed", "KeyError: 'no'", "peao"),
        ({"execute": fail, "on_error": lambda ctx, error: True}, "CheckPreconditions", "Succeeded", "", "peoa"),
        ({"execute": fail, "on_error": lambda ctx, error: 1 / 0}, "CheckPreconditions", "Failed", "ZeroDiv", "peo"),
        ({"execute": lambda ctx: sys.exit(0)}, "CheckPreconditions", "Succeeded", "", "pea"),
        ({"prepare": lambda ctx: sys.exit()}, "CheckPreconditions", "Succeeded", "", "pea"),
        ({"after_execution": lambda ctx: sys.exit(0)}, "CheckPreconditions", "Succeeded", "", "pea"),
        ({"execute": lambda ctx: sys.exit(3)}, "CheckPreconditions", "Failed", "execute exited with code 3", "pe"),
        ({"prepare": lambda ctx: sys.exit("0")}, "CheckPreconditions", "Failed", "prepare exited with code 1: 0", "p"),
        ({"execute": fail, "on_error": lambda *_: sys.exit(0)}, "CheckPreconditions", "Failed", "KeyError", "peo"),
        ({"execute": fail_unprintably}, "CheckPreconditions", "Failed", "Unprintable", "peo"),
        ({"execute": lambda ctx: ctx.delay(1.2, "later")}, "CheckPreconditions", "Delayed", "later", "pe"),
        ({"execute": lambda ctx: ctx.result("fine")}, "CheckPreconditions", "Succeeded", "fine", "pea"),
    ],
)
def test_which_steps_run_and_how_it_ends(kind, steps, priority, result, message, taken):
    calls = []

    def noting(name):
        return kind(lambda *arguments: calls.append(name[0]) or steps.get(name, lambda *_: None)(*arguments))

    names = ("prepare", "execute", "after_execution", "on_error")
    trial = run_job(job(**{name: noting(name) for name in names}), priority=priority)
    assert (trial.result, "".join(calls)) == (result, taken)
    assert trial.message.startswith(message)
    assert trial.delay == (timedelta(seconds=2) if result == "Delayed" else None)
    assert ("Traceback (most recent call last):" in trial.log) == (result == "Failed" or "o" in taken)


@pytest.mark.parametrize(("code", "result"), [(0, "Succeeded"), (2, "Failed")])
def test_an_exit_in_a_task_or_a_thread_of_an_async_step_is_the_steps_own(code, result):
    async def in_a_task(ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asynchronous(sys.exit)(code))

    async def in_a_thread(ctx):
        await asyncio.to_thread(sys.exit, code)

    assert [run_job(job(execute=step)).result for step in (in_a_task, in_a_thread)] == [result] * 2


def test_an_exit_with_0_does_not_pass_off_a_stopped_run_as_done():
    def execute(ctx):
        runner.stop.request("enough")
        sys.exit(0)

    runner = Runner(job(execute=execute), context(), fail)
    ending = runner.run()
    assert (ending.result, ending.message, ending.by_itself) == ("Failed", "enough", False)
    assert Runner(job(execute=fail), context(), fail).run().by_itself


@pytest.mark.parametrize(("answer", "items"), [(0, 0), (7, 7), (-1, None), (2**60, None), (True, None), ("7", None)])
def test_only_a_count_is_taken_as_items(answer, items):
    trial = run_job(job(execute=lambda ctx: answer))
    assert (trial.result, trial.items, bool(trial.log)) == ("Succeeded", items, items is None)


def test_the_helper_passes_the_context_in_and_the_effects_out():
    class Ship(Job):
        topic = "orders"
        parameters = {"region": "eu", "carrier": "post"}

        def execute(self, ctx):
            ctx.data["seen"] += "!"
            ctx.progress(140)
            ctx.log(ctx.parameters, ctx.batch_size)
            return sum(ctx.publish("shipped", each.body, key=each.body) for each in ctx.messages)

    trial = run_job(Ship(), messages=["a", "b", "a"], parameters={"region": "us"}, data={"seen": "x"})
    assert (trial.items, trial.published, trial.data) == (2, {"shipped": ["a", "b"]}, {"seen": "x!"})
    assert (trial.progress, trial.log) == (100, ["{'region': 'us', 'carrier': 'post'} 8"])


def test_one_text_is_one_message():
    assert run_job(job(execute=lambda ctx: len(ctx.messages)), messages="order-1").items == 1


@pytest.mark.parametrize(
    ("step", "kind", "complaint"),
    [
        (lambda ctx: ctx.data.update(n=1), TypeError, "holds text"),
        (lambda ctx: ctx.data.update({"a b": ""}), ValueError, "cannot be a key"),
        (lambda ctx: ctx.data.update(n="\udc80"), ValueError, "not valid Unicode"),
        (lambda ctx: ctx.data.update(n="x" * 20_000), ValueError, "16384 bytes"),
        (lambda ctx: ctx.data.update({f"k{n}": "" for n in range(65)}), ValueError, "64 keys"),
        (lambda ctx: ctx.delay("soon"), InvalidRequest, "not a duration"),
        (lambda ctx: ctx.delay(float("inf")), InvalidRequest, "not a duration"),
        (lambda ctx: ctx.publish("../x", "a"), InvalidRequest, "topic"),
        (lambda ctx: ctx.publish("t", {"a": 1}), InvalidRequest, "string"),
        (lambda ctx: ctx.publish("t", "\udc80"), InvalidRequest, "(?i)unicode"),
        (lambda ctx: ctx.publish("t", "x" * 70_000), InvalidRequest, "over the limit"),
        (lambda ctx: ctx.publish("t", *["x" * 60_000] * 20), InvalidRequest, "one call"),
    ],
)
def test_what_cannot_be_stored_raises_in_the_job(step, kind, complaint):
    with pytest.raises(kind, match=complaint):
        raise run_job(job(execute=step)).error


def test_an_abort_cancels_an_async_step_and_waits_for_its_cleanup_and_its_threads():
    began, cancelled, let_go, ended = threading.Event(), threading.Event(), threading.Event(), []

    def blocking():
        began.set()
        let_go.wait(60)
        ended.append("thread")

    async def execute(ctx):
        try:
            await asyncio.to_thread(blocking)
        finally:
            await asyncio.sleep(0.01)
            ended.append("cleanup")
            cancelled.set()

    runner = Runner(job(execute=execute, after_execution=fail, on_error=fail), context(), fail)
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(runner.run)
        assert began.wait(60)
        runner.stop.request("enough")
        assert cancelled.wait(60)
        with pytest.raises(TimeoutError):
            ending.result(0.1)
        let_go.set()
        assert (ending.result().message, ended) == ("enough", ["cleanup", "thread"])


_TEXT = st.builds(str.__mul__, st.text("a\n\x00\udc80😀", max_size=4), st.sampled_from([1, 3000]))
_KEYS = st.builds(lambda first, count: range(first, first + count), st.sampled_from([0, 64]), st.sampled_from([1, 64]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(_TEXT, _KEYS, st.booleans()), max_size=5))
def test_whatever_a_job_says_reaches_the_record(actions):
    buffer, report = ReportBuffer({}), Report()

    def deliver():
        nonlocal report
        if update := buffer.next_update():
            received = Update.model_validate_json(update.model_dump_json(exclude_defaults=True))
            report = reports.merge(report, received, 1, datetime.now(UTC))
            buffer.confirm()
        return update

    for text, keys, delivered in actions:
        buffer.log(text)
        buffer.data.clear()
        buffer.data.update({f"k{key}": "v" * 200 for key in keys})
        if delivered:
            deliver()
    buffer.log("last")
    while deliver():
        pass
    assert (report.data, report.lines[-1].text) == (dict(buffer.data), "last")


@pytest.mark.parametrize("character", ["a", "\x00", "😀"])
def test_a_result_fits_in_a_termination_message(character):
    text = termination_message(JobResult(result="Failed", message=character * 1000))
    assert len(text) < 4096
    assert JobResult.model_validate_json(text.removeprefix(RESULT_PREFIX.encode())).message.startswith(character * 400)


WORKER = Identity(id="process-1", app="app", host="w1", pid=1, started_at=NOW, jobs=["a"], slots=1)


def add_run(active, run_id, launch=1, result=None):
    assignment = Assignment(context=context(run_id).but(fencing_token=launch), launch=launch, claim=1)
    active.add(run := ActiveRun(assignment, Runner(job(), context(), fail), result))
    return run


def reply(epoch="e1", **fields):
    return Instructions(epoch=epoch, **fields)


def test_updates_that_do_not_fit_in_one_report_follow_at_once():
    active, ended = ActiveRuns(), []
    for number in range(20):
        add_run(active, str(number), result=JobResult(result="Succeeded")).runner.buffer.log(("\x00" * 8000 + "\n") * 4)
    urgent = True
    while urgent:
        snapshot = active.snapshot()
        assert len(snapshot) == len(active)
        assert sum(len(report.model_dump_json()) for _, report in snapshot) < MAX_BODY_BYTES
        ended += [report.run_id for _, report in snapshot if report.verdict and report.update]
        urgent = active.apply_reply(snapshot, reply())
    assert (sorted(ended), len(active)) == (sorted(map(str, range(20))), 0)


def test_a_result_is_kept_while_the_run_is_unknown():
    active = ActiveRuns()
    run = add_run(active, "a", result=JobResult(result="Succeeded"))
    assert active.apply_reply(active.snapshot(), reply(unknown=["a"]))
    ((_, report),) = snapshot = active.snapshot()
    assert (report.assignment, report.verdict) == (run.assignment, run.result)
    active.apply_reply(snapshot, reply())
    assert len(active) == 0


def test_an_answer_about_one_launch_does_not_stop_the_next():
    active = ActiveRuns()
    first, snapshot = add_run(active, "a"), active.snapshot()
    second = add_run(active, "a", launch=2)
    active.apply_reply(snapshot, reply(stop={"a": "closed"}))
    assert (bool(first.runner.stop.reason), second.runner.stop.reason) == (True, None)


def test_a_run_is_listed_until_it_has_ended_although_it_was_told_to_stop_or_given_again():
    active = ActiveRuns()
    first, second = add_run(active, "a"), add_run(active, "a", launch=2)
    active.apply_reply(active.snapshot(), reply(stop={"a": "closed"}))
    assert (second.runner.stop.reason, [each.launch for _, each in active.snapshot()]) == ("closed", [1, 2])
    first.result = JobResult(result="Failed")
    active.apply_reply(active.snapshot(), reply())
    assert [each.launch for _, each in active.snapshot()] == [2]


@pytest.mark.parametrize(("epoch", "started"), [("e1", 1), ("e2", 0)])
def test_a_new_epoch_ends_the_open_claim_so_that_a_late_answer_starts_nothing(epoch, started):
    active = ActiveRuns()
    active.apply_reply([], reply("e1"))
    claim = active.claim(WORKER, free=1)
    assert active.apply_reply([], reply(epoch)) is (epoch != "e1")
    answer = Assignments(runs=[Assignment(context=context(), launch=1, claim=claim.number)])
    assert (len(active.settle(claim, answer)), active.settled, active.epoch) == (started, 1, epoch)
