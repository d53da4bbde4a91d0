"""Who did what, across crashes, wipes and deletions."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from jobgate.core.model.activity import ActivityQuery
from jobgate.core.ports import StoreUnavailable
from jobgate.protocol.errors import Denied, Unstorable
from jobgate.protocol.slices import BackfillCancel, BackfillRequest, CursorMove
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey
from tests.simulation.api_server import merge
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until
from tests.simulation.test_job_holds import end_pod
from tests.unit.builders import ANN


def create(rig, kind, name, **spec):
    own = {"annotations": {names.REQUESTED_BY_ANNOTATION: "ann"}, "labels": {names.CREATED_BY_LABEL: "client"}}
    return rig.api.add(kind, {"metadata": {"namespace": "shop", "name": name, **own}, "spec": spec})


def change(rig, kind, raw, annotation=None, **spec):
    patch = {"spec": spec, "metadata": {"annotations": {annotation: "bob"} if annotation else {}}}
    rig.api.change(kind, raw, lambda found: merge(found, patch))


async def listed(rig):
    await asyncio.sleep(5)
    entries = await rig.store.activity(ActivityQuery())
    return [(each.action, each.by.label, each.reason) for each in reversed(entries)]


def test_entries_are_stored_once_and_outlive_their_objects():
    async def story(rig):
        rig.define_rivals()
        empty = rig.store.back_up()
        await rig.start()
        run = create(rig, kinds.JOB_RUN, "backup-1", job="backup", reason="before the upgrade")
        await until(rig.live_pods)
        await asyncio.sleep(2)
        change(rig, kinds.JOB_RUN, run, names.ABORTED_BY_ANNOTATION, abort=True, abortReason="wrong day")
        expected = [("Request", "ann", "before the upgrade"), ("Abort", "bob", "wrong day")]
        assert await listed(rig) == expected
        assert "aborted by bob: wrong day" in rig.api.find(kinds.JOB_RUN, "shop", "backup-1")["status"]["message"]
        for copy in (rig.store.back_up(), empty):
            await rig.stop()
            rig.store.restore(copy)
            await rig.start()
            assert await listed(rig) == expected
        rig.api.remove(kinds.JOB_RUN, run)
        assert (await listed(rig))[:2] == expected

    play(story)


def test_a_pause_that_is_made_and_lifted_while_no_operator_runs_is_recorded_and_then_deleted():
    async def story(rig):
        rig.define_rivals()
        policy = create(rig, kinds.POLICY, "p", suspend=True, reason="incident")
        change(rig, kinds.POLICY, policy, names.LIFTED_BY_ANNOTATION, lifted=True, liftReason="over")
        rig.request("backup")
        await rig.start()
        entries = await listed(rig)
        assert [each for each in entries if each[0] != "Request"] == [
            ("Pause", "ann", "incident"),
            ("Resume", "bob", "over"),
        ]
        assert (rig.api.all(kinds.POLICY), rig.live_jobs()) == ([], ["backup"])
        assert await rig.store.lasting_activity() == []

    play(story)


def test_a_lifted_policy_stays_until_its_entry_is_stored():
    async def story(rig):
        await rig.start()
        policy, add = create(rig, kinds.POLICY, "p", suspend=True), rig.store.add_activity
        await listed(rig)

        async def fail(entries):
            raise StoreUnavailable("away")

        rig.store.add_activity = fail
        change(rig, kinds.POLICY, policy, names.LIFTED_BY_ANNOTATION, lifted=True)
        await asyncio.sleep(20)
        assert rig.api.all(kinds.POLICY)
        rig.store.add_activity = add
        await until(lambda: not rig.api.all(kinds.POLICY))
        assert await listed(rig) == [("Pause", "ann", None), ("Resume", "bob", None)]

    play(story)


@pytest.mark.parametrize("operator_is_away", [False, True])
def test_changes_without_a_name_are_recorded_as_unknown(operator_is_away):
    async def story(rig):
        job = rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        policy = create(rig, kinds.POLICY, "p", jobs=["other"], suspend=True)
        run = create(rig, kinds.JOB_RUN, "backup-1", job="backup")
        for step, action in [
            (lambda: rig.api.remove(kinds.JOB_RUN, run), "Abort"),
            (lambda: rig.api.remove(kinds.POLICY, policy), "Resume"),
            (lambda: change(rig, kinds.JOB_DEFINITION, job, suspend=True), "Pause"),
            (lambda: change(rig, kinds.JOB_DEFINITION, job, suspend=False), "Resume"),
        ]:
            before = await listed(rig)
            if operator_is_away:
                await rig.stop()
            step()
            if operator_is_away:
                await rig.start()
            assert await listed(rig) == [*before, (action, "unknown", None)]

    play(story)


def test_backfills_and_cursor_moves_are_recorded_unless_they_change_nothing():
    async def story(rig):
        start = now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=5)
        rig.add(kinds.JOB_DEFINITION, "load", **POD, slices={"step": "1h", "start": format_time(start)})
        rig.add(kinds.POLICY, "p", suspend=True)
        await rig.start()
        before, service, key = await listed(rig), rig.manager.trigger_service, JobKey.of("shop", "load")
        await service.move_cursor(key, CursorMove(to=start + timedelta(hours=4), reason="skip"), ANN)
        await asyncio.sleep(1)
        await service.backfill(key, BackfillRequest(dry_run=True), ANN)
        await service.backfill(key, BackfillRequest(reason="repair"), ANN)
        await asyncio.sleep(1)
        await service.cancel_backfills(key, BackfillCancel(), ANN)
        done = [("MoveCursor", "ann", "skip"), ("Backfill", "ann", "repair"), ("CancelBackfill", "ann", None)]
        assert await listed(rig) == before + done

    play(story)


def test_old_entries_are_pruned_and_do_not_come_back_but_a_pause_in_force_stays():
    async def story(rig):
        options = replace(OPTIONS, keep_activity=timedelta(minutes=10))
        await rig.start(options)
        create(rig, kinds.POLICY, "p", suspend=True)
        rig.request("missing")
        assert len(await listed(rig)) == 2
        for seconds in (700, 0):
            await rig.stop()
            await asyncio.sleep(seconds)
            await rig.start(options)
            assert await listed(rig) == [("Pause", "ann", None)]

    play(story)


def test_an_entry_that_the_store_refuses_holds_nothing_up():
    async def story(rig):
        await rig.start()

        async def refuse(entries):
            raise Unstorable("a validator refused it")

        rig.store.add_activity = refuse
        create(rig, kinds.POLICY, "p", suspend=True, lifted=True)
        await until(lambda: not rig.api.all(kinds.POLICY))

    play(story)


def test_a_job_is_paused_again_after_a_resume_even_if_the_lifted_policy_had_a_finalizer():
    async def story(rig):
        async def fail(number):
            rig.add(kinds.JOB_RUN, f"flaky-{number}", job="flaky")
            await until(rig.live_pods)
            await end_pod(rig, f"flaky-{number}", 1)
            await until(lambda: not rig.manager.records.active)
            return [each["spec"].get("lifted", False) for each in rig.api.all(kinds.POLICY)]

        def set_finalizers(*finalizers):
            rig.api.change(kinds.POLICY, policy, lambda raw: raw["metadata"].update(finalizers=list(finalizers)))

        rig.add(kinds.JOB_DEFINITION, "flaky", **POD, pauseAfterFailures=2)
        await rig.start()
        assert (await fail(1), await fail(2)) == ([], [False])
        (policy,) = rig.api.all(kinds.POLICY)
        set_finalizers("example.com/keep")
        change(rig, kinds.POLICY, policy, lifted=True)
        assert (await fail(3), await fail(4)) == ([True], [True])
        set_finalizers()
        assert await fail(5) == [False]

    play(story)


def test_the_api_does_not_end_a_job_hold_behind_its_object():
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        uid = create(rig, kinds.JOB_HOLD, "dba", constraint="db")["metadata"]["uid"]
        await listed(rig)
        for act in (rig.manager.run_service.abort, rig.manager.run_service.release):
            with pytest.raises(Denied, match="by changing that object"):
                await act(uid, ANN, "mine now")
        assert await listed(rig) == [("Hold", "ann", None)]

    play(story)
