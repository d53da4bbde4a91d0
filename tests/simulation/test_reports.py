"""One run's news cannot harm the others in a report, and one namespace's workers cannot harm another's."""

import asyncio
import json
from collections import Counter

import pytest
from pydantic import ValidationError

from jobgate.controller.services.registration import register
from jobgate.controller.services.workers import WorkerAccount
from jobgate.core.executors.worker import limits as worker_limits
from jobgate.core.ports import StoreUnavailable
from jobgate.protocol.errors import Denied
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import Registration, Reports, RunReport
from jobgate.resources import kinds
from tests.simulation.claiming import Process, define, start_busy_worker
from tests.simulation.rig import Rig, play, until


async def start_three(rig):
    define(rig, maxConcurrent=3, whenBusy="Queue")
    for number in range(3):
        rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
    await rig.start()
    worker = Process(rig, slots=3)
    return worker, await worker.claim(free=3)


def record(rig, held):
    return rig.manager.records.peek(held.assignment.context.run_id)


def reports_of(worker, runs, **fields):
    return Reports(worker=worker.identity, epoch=worker.active_runs.epoch, settled=0, runs=runs).but(**fields)


def counting(target, *methods):
    calls = Counter()

    def count(name, method):
        return lambda *arguments: calls.update([name]) or method(*arguments)

    for name in methods:
        setattr(target, name, count(name, getattr(target, name)))
    return calls


@pytest.mark.parametrize("error", [StoreUnavailable("too large"), ValueError("too large")])
def test_a_record_that_cannot_be_saved_holds_up_only_its_own_run(error):
    async def story(rig):
        worker, (bad, done, busy) = await start_three(rig)
        save = rig.store.save_run

        async def save_others(run, expected):
            if run.id == record(rig, bad).id:
                raise error
            return await save(run, expected)

        await rig.manager.records.save(
            record(rig, busy).but(user_requests=record(rig, busy).user_requests.but(abort="enough"))
        )
        await until(lambda: record(rig, busy).phase == "Stopping")
        rig.store.save_run = save_others
        bad.result = done.result = JobResult(result="Succeeded")
        bad.runner.buffer.data["kept"] = "yes"
        busy.runner.buffer.log("once")
        assert [await worker.report() for _ in range(3)] == [False] * 3
        assert (record(rig, done).phase, record(rig, bad).phase, len(worker.active_runs)) == ("Succeeded", "Running", 2)
        assert ([line.text for line in record(rig, busy).report.lines], busy.runner.stop.reason) == (["once"], "enough")
        assert worker.active_runs.has_unsaved

        del rig.store.save_run
        await worker.report()
        ended = record(rig, bad)
        assert (ended.phase, len(ended.attempts), ended.report.data) == ("Succeeded", 1, {"kept": "yes"})

    play(story)


@pytest.mark.parametrize(
    ("news", "phase", "words"),
    [
        ({"update": {"progress": 140, "message": "kept"}}, "Running", "update.progress"),
        ({"update": "text", "verdict": {"result": "Succeeded"}}, "Succeeded", "update: "),
        ({"update": {"data": {"big": "x" * 20_000}}, "verdict": {"result": "Failed"}}, "Failed", "16384 bytes"),
        ({"verdict": {"result": "Succeeded", "message": "x" * 1001}}, "Succeeded", "verdict.message"),
        ({"verdict": {"result": "Done"}}, "Running", "verdict.result"),
        ({"verdict": False}, "Running", "verdict: "),
        ({"assignment": {"context": {"job": 1}}}, "Running", "assignment."),
    ],
)
def test_news_that_is_not_valid_is_left_out_and_named(news, phase, words):
    async def story(rig):
        worker, (bad, done, busy) = await start_three(rig)
        done.result = JobResult(result="Succeeded")
        busy.runner.buffer.log("at work")
        body = reports_of(worker, [each.report(with_details=True) for each in (bad, done, busy)], settled=1).to_json()
        body["runs"][0] |= news
        reply = await worker.service.report("shop", Reports.model_validate_json(json.dumps(body)), worker.credentials)

        run = record(rig, bad)
        assert (record(rig, done).phase, record(rig, busy).report.lines[0].text) == ("Succeeded", "at work")
        assert (run.phase, list(reply.problems)) == (phase, [run.id])
        assert words in reply.problems[run.id] and words in run.report.lines[-1].text
        assert reply.unknown == ([run.id] if "verdict" in news and phase == "Running" else [])
        assert (run.report.message == "kept") is ("kept" in str(news))

    play(story)


def test_a_run_that_cannot_be_named_fails_the_report_since_it_would_count_as_stopped():
    with pytest.raises(ValidationError, match="token"):
        RunReport.model_validate({"runId": "a", "launch": 1, "token": "first", "update": "text"})


def test_a_long_report_costs_the_store_few_calls():
    async def story(rig):
        worker, held = await start_three(rig)
        held[0].runner.buffer.log("once")
        made_up = [RunReport(run_id=f"run-{number}", job="ship", launch=1, token=1) for number in range(500)]
        calls = counting(rig.store, "runs", "save_report")
        reports = reports_of(worker, [*made_up, *[held[0].report(with_details=True)] * 500])
        reply = await worker.service.report("shop", reports, worker.credentials)
        assert (len(reply.stop), calls) == (500, {"save_report": 1})

    play(story)


def test_the_runs_that_a_wipe_has_lost_are_looked_up_together():
    async def story(rig):
        empty = rig.store.back_up()
        worker, _ = await start_three(rig)
        await rig.stop()
        rig.store.restore(empty)
        await rig.start()
        await asyncio.sleep(1)
        await worker.report()
        calls = counting(rig.store, "runs")
        await worker.report(reply_lost=True)
        assert calls == {"runs": 1}

    play(story)


def test_an_account_that_may_not_register_costs_the_api_server_nothing():
    async def story(rig):
        await rig.start()
        await asyncio.sleep(1)
        calls, jobs = counting(rig.api, "get"), [{"name": f"job-{each}", "spec": {"worker": {}}} for each in range(50)]
        reply = await register(rig.manager.cache.jobs, "shop", Registration(jobs=jobs), may_create=False)
        assert (len(reply.refused), calls) == (50, {})

    play(story)


@pytest.mark.parametrize(("jobs", "accepted"), [(1, worker_limits.MAX_WORKERS), (1000, 10)])
def test_a_namespace_has_only_so_many_workers_and_those_that_left_soon_make_room(jobs, accepted):
    async def story(rig):
        define(rig)
        await rig.start()
        identity = Process(rig).identity.but(jobs=[f"job-{number}" for number in range(jobs)])

        async def greet(number):
            reports = Reports(worker=identity.but(id=f"process-{number}"), settled=0)
            await rig.manager.worker_service.report("flood", reports, WorkerAccount("flood"))

        replies = await asyncio.gather(*map(greet, range(accepted + 20)), return_exceptions=True)
        assert Counter(map(type, replies)) == {type(None): accepted, Denied: 20}
        assert "namespace flood" in str(replies[-1])
        assert (len(await rig.store.workers()), rig.api.all(kinds.JOB_WORKER)) == (accepted, [])
        await greet(0)
        await start_busy_worker(rig)

        await asyncio.sleep(31)
        rig.manager.scheduler.request_resync()
        await asyncio.sleep(1)
        await greet(accepted)

    play(story)


def test_a_worker_cannot_grow_past_the_limit_but_its_results_get_through(monkeypatch):
    monkeypatch.setattr(worker_limits, "MAX_JOBS_OF_WORKERS", 2)

    async def story(rig):
        define(rig)
        await rig.start()
        worker, held = await start_busy_worker(rig)
        worker.identity = worker.identity.but(jobs=["ship", "b", "c"])
        await worker.finish(held)
        assert (record(rig, held).phase, worker.service.list_workers("shop")[0].identity.jobs) == (
            "Succeeded",
            ["ship"],
        )
        with pytest.raises(Denied, match="2 jobs in all"):
            await worker.beat(20)

    play(story)


@pytest.mark.parametrize(("account", "phase"), [("worker", "Succeeded"), ("another", "Running")])
def test_an_operator_that_was_superseded_takes_a_result_only_from_the_account_that_claimed_the_run(account, phase):
    async def story(rig):
        define(rig)
        await rig.start()
        first, rig.manager = rig.manager, None
        first.semaphore.check_ledger = asyncio.Event().wait  # It never notices the second.
        second = Rig(beside=rig)
        await second.start()
        worker, held = await start_busy_worker(second)
        held.result = JobResult(result="Succeeded")
        for runs in ([held.report(with_details=True)], []):
            await first.worker_service.report("shop", reports_of(worker, runs, settled=1), WorkerAccount(account))
        (stored,) = await rig.store.runs([held.assignment.context.run_id])
        assert stored.phase == phase
        await second.stop()

    play(story)
