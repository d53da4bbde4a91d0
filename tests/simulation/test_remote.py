"""A remote job keeps its hold, whatever becomes of its adapters and of the store."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from jobgate.controller.executors.pod_reconciler import PodReconciler
from jobgate.core import status
from jobgate.core.executors.pod.template import Installation
from jobgate.core.model.pods import START_ANNOTATION, Pod
from jobgate.core.model.records import Attempt, RemoteState
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.run import lifecycle
from jobgate.protocol.remote import AdapterReport
from jobgate.protocol.reports import JobResult
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import ObjectKey
from tests.simulation import rig as rigs
from tests.simulation.api_server import has_ended
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import until
from tests.unit.builders import ANN

OPTIONS = replace(rigs.OPTIONS, installation=Installation("http://operator", "image"))
URI = "http://executor/jobs/backup/1"


class Story:
    """The remote job `backup`, its adapters and their kubelet. The job `migrate` must never run beside it."""

    def __init__(self, rig, proxy):
        self.rig, self.api, self.proxy = rig, rig.api, proxy
        self.copies = {"empty": rig.store.back_up()}
        self.may_be_running = self.overlapped = self.lost_trace = False
        self.api.watchers.append(self._watch)

    def _watch(self, *_):
        self.overlapped |= self.may_be_running and "migrate" in self.rig.live_jobs()
        traces = [
            pod for pod in self.adapters() if pod["metadata"]["finalizers"] and not pod["spec"]["schedulingGates"]
        ]
        self.lost_trace |= self.may_be_running and not traces

    async def begin(self):
        """Returns the first adapter, which is running and has yet to speak."""
        rig = self.rig
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_time(now())}
        self.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "spec": {}, "status": {"conditions": [ready]}})
        rig.add(kinds.JOB_DEFINITION, "backup", remote={"url": "http://executor/jobs/"})
        rig.add(kinds.JOB_DEFINITION, "migrate", **POD)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"])
        pause = rig.add(kinds.POLICY, "pause", jobs=["backup"], quietHours={"windows": ["00:00-23:59"]})
        await rig.start(OPTIONS)
        self.run_id = rig.request("backup")["metadata"]["uid"]
        await until(lambda: self.run)
        self.copy("queued")
        self.api.remove(kinds.POLICY, pause)
        first = await self.next_adapter()
        self.copy("bound")
        return first

    async def start_job(self, adapter, uri=URI):
        assert (await self.tell(adapter, starting=True)).may_start
        self.may_be_running = True
        self.copy("starting")
        if uri:
            await self.tell(adapter, uri=uri)
            self.copy("followed")
        self.rig.request("migrate")
        await until(lambda: self.rig.reason("backup") == "Running" and self.rig.reason("migrate") == "Constraint")

    @property
    def run(self):
        return self.rig.manager.records.peek(self.run_id)

    def copy(self, name):
        self.copies[name] = self.rig.store.back_up()

    async def restore(self, name):
        await self.rig.stop()
        self.rig.store.restore(self.copies[name])
        await self.rig.start(OPTIONS)

    def adapters(self):
        return [pod for pod in self.api.all(kinds.POD) if pod["metadata"]["labels"][names.JOB_LABEL] == "backup"]

    def current(self, pod):
        return self.api.find(kinds.POD, "shop", pod["metadata"]["name"], pod["metadata"]["uid"])

    async def next_adapter(self):
        def unscheduled():
            return [pod for pod in self.adapters() if pod in self.rig.live_pods() and "nodeName" not in pod["spec"]]

        def schedule(raw):
            raw["spec"]["nodeName"] = "n1"
            if self.proxy:
                raw["spec"]["containers"].insert(0, {"name": "proxy"})

        await until(unscheduled, 120)
        (pod,) = unscheduled()
        return self._report(self.api.change(kinds.POD, pod, schedule), "Running")

    def _report(self, pod, phase, **codes):
        def state(name):
            return {"terminated": {"exitCode": codes[name]}} if name in codes else {"running": {}}

        statuses = [{"name": each["name"], "state": state(each["name"])} for each in pod["spec"]["containers"]]
        return self.api.change(
            kinds.POD, pod, lambda raw: raw.update(status={"phase": phase, "containerStatuses": statuses})
        )

    def exit(self, pod, code=137):
        self._report(pod, "Running" if self.proxy else "Failed" if code else "Succeeded", adapter=code)

    def delete(self, pod):
        self.api.remove(kinds.POD, pod)

    async def kubelet(self):
        """Ends the adapters' pods that are deleted or told to stop."""
        while True:
            await asyncio.sleep(1)
            for pod in self.adapters():
                deleted = "deletionTimestamp" in pod["metadata"]
                if (
                    "nodeName" in pod["spec"]
                    and not has_ended(pod)
                    and (deleted or "activeDeadlineSeconds" in pod["spec"])
                ):
                    self._report(pod, "Failed", adapter=143, proxy=143)
                if deleted:
                    self.api.remove(kinds.POD, pod, force=True)

    async def tell(self, pod, **news):
        who = ("shop", pod["metadata"]["name"], pod["metadata"]["uid"])
        return await self.rig.manager.adapter_service.report(ObjectKey.of(*who[:2]), who[2], AdapterReport(**news))

    async def stays_held(self):
        with suppress(TimeoutError):
            await until(lambda: self.overlapped, 30)
        assert not self.overlapped
        assert self.run.current

    async def report_end(self, adapter):
        self.may_be_running = False
        await self.tell(adapter, uri=URI, verdict=JobResult(result="Succeeded"))
        self.exit(adapter, 0)
        await self.is_freed()

    async def release(self):
        await until(lambda: self.run.reason == "NoEvidence")
        self.may_be_running = False
        await self.rig.manager.run_service.release(self.run_id, ANN, "it is not running")
        await self.is_freed()

    async def is_freed(self):
        await until(lambda: self.rig.live_jobs() == ["migrate"])
        await until(lambda: not any(pod["metadata"]["finalizers"] for pod in self.adapters()))
        assert not self.overlapped

    def refuse_pods(self):
        self.api.refuse_pods = "exceeded quota"

    def keep_gates_shut(self):
        async def unavailable(_):
            raise Unavailable("no answer")

        self.api.open_gate = unavailable

    def mend_cluster(self):
        self.api.refuse_pods = None
        vars(self.api).pop("open_gate", None)


@pytest.fixture(params=[False, True], ids=["alone", "with a proxy"])
def play(request):
    def play(tell):
        async def main(rig):
            story = Story(rig, proxy=request.param)
            kubelet = asyncio.create_task(story.kubelet())
            try:
                await tell(story, await story.begin())
                assert not story.lost_trace
            finally:
                kubelet.cancel()

        rigs.play(main)

    return play


def test_a_finished_adapters_pod_ends_and_is_kept_for_its_log(play):
    async def tell(story, first):
        await story.start_job(first)
        await story.report_end(first)
        pod = story.current(first)
        assert has_ended(pod) and "deletionTimestamp" not in pod["metadata"]
        assert story.run.phase == "Succeeded"

    play(tell)


def test_a_pod_that_may_not_be_stopped_is_deleted(play):
    async def forbidden(_):
        raise Refused(403, "denied by a webhook")

    async def tell(story, first):
        story.api.stop_pod = forbidden
        await story.start_job(first)
        await story.report_end(first)

    play(tell)


def test_a_dead_adapter_goes_once_its_successor_is_past_its_gate(play):
    async def tell(story, first):
        await story.start_job(first)
        story.keep_gates_shut()
        story.exit(first)
        await story.stays_held()
        assert has_ended(story.current(first)) and story.current(first)["metadata"]["finalizers"]
        story.mend_cluster()
        second = await story.next_adapter()
        await until(lambda: story.current(first) is None)
        await story.report_end(second)

    play(tell)


@pytest.mark.parametrize("copy", [None, "empty", "queued", "bound"])
def test_an_adapter_that_dies_before_the_start_is_replaced(play, copy):
    async def tell(story, first):
        story.exit(first)
        if copy:
            await story.restore(copy)
        second = await story.next_adapter()
        await story.start_job(second)
        await story.report_end(second)
        assert [attempt.number for attempt in story.run.attempts] == [1]

    play(tell)


@pytest.mark.parametrize("copy", ["empty", "queued", "bound", "starting", "followed"])
@pytest.mark.parametrize("loss", [Story.exit, Story.delete])
@pytest.mark.parametrize("obstacle", [Story.refuse_pods, Story.keep_gates_shut])
@pytest.mark.parametrize("earlier_adapters", [0, 2])
def test_a_restore_between_two_adapters_finds_the_job(play, copy, loss, obstacle, earlier_adapters):
    async def tell(story, adapter):
        await story.start_job(adapter)
        for _ in range(earlier_adapters):
            loss(story, adapter)
            adapter = await story.next_adapter()
        obstacle(story)
        loss(story, adapter)
        await story.stays_held()
        for each in (copy, "empty"):
            await story.restore(each)
            await story.stays_held()
        story.mend_cluster()
        adapter = await story.next_adapter()
        assert not (await story.tell(adapter, starting=True)).may_start
        assert story.run.current.remote.uri == URI
        await story.report_end(adapter)

    play(tell)


@pytest.mark.parametrize("copy", ["empty", "queued", "bound", "starting", "followed", "between"])
def test_a_record_from_an_earlier_adapter_takes_the_one_that_is_running(play, copy):
    async def tell(story, first):
        await story.start_job(first)
        story.refuse_pods()
        story.exit(first)
        await until(lambda: story.run.current.pod is None)
        story.copy("between")
        story.mend_cluster()
        second = await story.next_adapter()
        await until(lambda: story.current(first) is None)
        await story.restore(copy)
        await story.stays_held()
        await story.report_end(second)

    play(tell)


@pytest.mark.parametrize("copy", ["empty", "queued", "bound", "followed"])
def test_a_restore_under_a_running_operator_as_the_adapter_dies(play, copy):
    async def tell(story, first):
        await story.start_job(first)
        story.exit(first)
        second = await story.next_adapter()
        story.rig.store.restore(story.copies[copy])
        story.exit(second)
        story.rig.manager.scheduler.request_resync()
        await until(lambda: story.current(second) is None)
        await story.stays_held()
        await story.report_end(await story.next_adapter())

    play(tell)


@pytest.mark.parametrize("copy", ["empty", "queued", "bound", "starting"])
@pytest.mark.parametrize("loss", [Story.exit, Story.delete])
def test_a_job_whose_address_nobody_knows_is_held_until_released(play, copy, loss):
    async def tell(story, first):
        await story.start_job(first, uri=None)
        loss(story, first)
        await until(lambda: has_ended(story.current(first)))
        await story.restore(copy)
        await story.stays_held()
        await story.release()

    play(tell)


@pytest.mark.parametrize("copy", [None, "empty", "bound"])
def test_a_namespace_that_is_being_deleted_waits_only_for_the_release(play, copy):
    async def tell(story, first):
        await story.start_job(first)
        story.api.refuse_pods = "namespace shop is being terminated"
        for kind in (kinds.JOB_RUN, kinds.JOB_DEFINITION, kinds.CONSTRAINT, kinds.POD):
            for raw in story.api.all(kind):
                story.api.remove(kind, raw)
        await story.stays_held()
        if copy:
            await story.restore(copy)
            await story.stays_held()
        story.may_be_running = False
        await story.rig.manager.run_service.release(story.run_id, ANN, "it is not running")
        await until(lambda: not story.api.all(kinds.POD))

    play(tell)


@pytest.mark.parametrize("copy", ["empty", "bound"])
@pytest.mark.parametrize("heard_again", [False, True])
def test_an_adapter_from_before_the_annotation_is_a_trace_too(play, copy, heard_again):
    async def tell(story, first):
        await story.start_job(first)
        story.api.change(kinds.POD, first, lambda raw: raw["metadata"]["annotations"].pop(START_ANNOTATION))
        if heard_again:
            await story.tell(first, uri=URI)
        await story.rig.stop()
        story.exit(first)
        await story.restore(copy)
        await story.stays_held()
        await (story.report_end(await story.next_adapter()) if heard_again else story.release())

    play(tell)


def test_only_the_start_waits_for_its_trace(play):
    async def tell(story, first):
        mark = story.api.mark

        async def not_on_pods(kind, meta, **metadata):
            if kind == kinds.POD:
                raise Refused(403, "denied by a webhook")
            return await mark(kind, meta, **metadata)

        story.api.mark = not_on_pods
        with pytest.raises(Unavailable, match="denied by a webhook"):
            await story.tell(first, starting=True)
        assert story.run.current.remote is None
        story.api.mark = mark
        await story.start_job(first, uri=None)
        story.api.mark = not_on_pods
        await story.tell(first, uri=URI)
        assert story.run.current.remote.uri == URI
        await story.report_end(first)

    play(tell)


def put_back_often(run):
    return run.but(launch=5)


def failed_once(run):
    attempt = Attempt(number=1, launch=1, token=1, bound_at=run.created_at, remote=RemoteState())
    return run.but(launch=2, attempts=[attempt.but(outcome=lifecycle.failed("Error", "it broke"))])


def failed_by_a_clock_that_was_ahead(run):
    return failed_once(run).with_attempt(token=2**52)


def started_earlier(run):
    return lifecycle.bind(run, Attempt(number=1, launch=1, token=1, bound_at=run.created_at, remote=RemoteState()))


def aborted(run):
    return lifecycle.stop(run, lifecycle.aborted("AbortRequested", "on request"), run.created_at)


def admitted_as_a_pod_job(run):
    return run.but(definition=JobSpec.model_validate(POD))


@pytest.mark.parametrize("adapter_dies", [False, True])
@pytest.mark.parametrize(
    "other_past",
    [put_back_often, failed_once, failed_by_a_clock_that_was_ahead, started_earlier, aborted, admitted_as_a_pod_job],
)
def test_a_copy_from_a_past_that_an_earlier_restore_undid_does_not_end_the_job(play, other_past, adapter_dies):
    async def tell(story, first):
        await story.start_job(first)
        store = story.rig.store
        await story.rig.stop()
        if adapter_dies:
            story.exit(first)
        store.restore(story.copies["queued"])
        (queued,) = await store.runs([story.run_id])
        assert await store.save_run(other_past(queued), queued.revision)
        await story.rig.start(OPTIONS)
        await story.stays_held()
        await story.report_end(await story.next_adapter() if adapter_dies else first)

    play(tell)


def test_an_end_that_was_recorded_without_knowing_of_the_start_does_not_end_the_job(play):
    async def tell(story, first):
        await story.start_job(first)
        store = story.rig.store
        await story.rig.stop()
        story.exit(first)
        store.restore(story.copies["bound"])
        (bound,) = await store.runs([story.run_id])
        ended = lifecycle.finish(bound, lifecycle.failed("NodeLost", "node n1 was deleted"), now())
        assert await store.save_run(ended, bound.revision)
        request = story.api.find(kinds.JOB_RUN, "shop", "backup-1")
        story.api.change(kinds.JOB_RUN, request, lambda raw: raw.update(status=status.run_status(ended).to_json()))
        await story.rig.start(OPTIONS)
        await story.stays_held()
        await story.report_end(await story.next_adapter())

    play(tell)


def test_an_operator_that_missed_the_start_looks_at_the_pod_again_before_it_believes_a_lost_node(play):
    async def tell(story, first):
        await asyncio.sleep(5)
        story.copy("own")
        rig, second = story.rig, rigs.Rig(beside=story.rig)
        deaf, rig.manager = rig.manager, None
        await second.start(OPTIONS)
        story.rig = second
        await story.start_job(first)
        await second.stop()
        story.rig, rig.manager = rig, deaf
        rig.store.restore(story.copies["own"])
        story.api.remove(kinds.NODE, *story.api.all(kinds.NODE))
        await asyncio.sleep(800)
        await story.stays_held()

    play(tell)


def test_a_run_that_a_busy_executor_puts_back_holds_nothing_meanwhile(play):
    async def tell(story, first):
        await story.start_job(first, uri=None)
        story.may_be_running = False
        await story.tell(first, verdict=JobResult(result="Delayed", delay="30s"))
        story.exit(first, 0)
        await story.is_freed()
        await asyncio.sleep(300)
        assert (story.run.reason, story.run.attempts) == ("Constraint", [])

    play(tell)


def test_a_late_call_that_took_an_adapter_for_gated_leaves_it_alone_once_it_has_been_let_through(play):
    async def tell(story, first):
        await story.start_job(first)
        story.keep_gates_shut()
        story.exit(first)
        await until(lambda: len(story.adapters()) == 2)
        (gated,) = [Pod.read(pod) for pod in story.adapters() if pod["spec"]["schedulingGates"]]
        story.mend_cluster()
        second = await story.next_adapter()
        rig, manager = story.rig, story.rig.manager
        reconciler = PodReconciler(rig.store, rig.api, manager.cache, *[None] * 6)
        await reconciler._delete(gated)
        await reconciler._remove_finalizer(gated, None)
        assert story.current(second) == second

    play(tell)
