"""Builds the parts of the controller, gives each what it uses, and runs the loops."""

import asyncio
from functools import partial

from jobgate.controller.epoch import Epoch
from jobgate.controller.event_handlers import EventHandlers
from jobgate.controller.executors.base import ExecutorDrivers
from jobgate.controller.executors.existing.discovery import Discovery
from jobgate.controller.executors.existing.driver import ExistingDriver
from jobgate.controller.executors.existing.enforcement import Enforcement
from jobgate.controller.executors.existing.notices import Notices
from jobgate.controller.executors.existing.reconciler import WorkloadReconciler
from jobgate.controller.executors.existing.workloads import Workloads
from jobgate.controller.executors.pod import PodDriver
from jobgate.controller.executors.pod_logs import LogSaver
from jobgate.controller.executors.pod_reconciler import PodReconciler
from jobgate.controller.executors.remote import AdapterService, RemoteDriver
from jobgate.controller.executors.stopped_pods import StopEvidence
from jobgate.controller.executors.worker import WorkerDriver
from jobgate.controller.options import Options
from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.reconcilers.admission import Admitter, JobRunAdmission
from jobgate.controller.reconcilers.job_holds import JobHoldReconciler
from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.reconcilers.pruning import Pruner
from jobgate.controller.reconcilers.results import ResultWriter
from jobgate.controller.reconcilers.rule_refresh import RuleRefresher
from jobgate.controller.reconcilers.runs import RunReconciler
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.reconcilers.statuses import JobStatusReconciler, RuleStatusReconciler, RunStatusReconciler
from jobgate.controller.reconcilers.triggers import TriggerReconciler
from jobgate.controller.recovery import Recovery
from jobgate.controller.runtime import ClusterCache, CursorCache, Queues, RecordCache, ReportListener, WriteThrottle
from jobgate.controller.runtime.clock import Clock, wall_clock, watch_for_steps
from jobgate.controller.runtime.warm_informer import WarmInformer
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.explanations import ExplanationService
from jobgate.controller.services.runs import RunService
from jobgate.controller.services.triggers import TriggerService
from jobgate.controller.services.workers import WorkerService
from jobgate.controller.triggers.events import EventDriver
from jobgate.controller.triggers.lateness import LatenessReconciler
from jobgate.controller.triggers.messages import MessageDriver
from jobgate.controller.triggers.outbox import OutboxReconciler
from jobgate.controller.triggers.schedule import ScheduleDriver
from jobgate.controller.triggers.slices import SliceDriver
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.reconciler import WorkerReconciler
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.controller.workers.reports import ReportHandler
from jobgate.core.executors.registry import EXISTING, POD, REMOTE, WORKER
from jobgate.core.logs.links import with_log_settings
from jobgate.core.ports import Cluster, Store


class Manager:
    """Its public attributes are for the HTTP server and local mode. No part of the controller is given the Manager."""

    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        options: Options,
        now: Clock = wall_clock,
        jobs: WarmInformer | None = None,
    ) -> None:
        """`jobs` has the definitions, if the caller keeps them from before this Manager until after it."""
        self.store, self.now, self._resync_seconds = store, now, options.resync_seconds
        self.cache = cache = ClusterCache(cluster, options.names_checked_since, now, jobs)
        self._own_informers = [each for each in cache.informers.values() if each is not jobs]
        self.records = records = RecordCache(store, now)
        self.cursors = cursors = CursorCache(store)
        self.queues = queues = Queues(records, now)
        throttle, listener = WriteThrottle(), ReportListener(now)
        self.workers = workers = WorkerRegistry(store, cache, records, listener, queues, now)
        epoch = Epoch(cluster, options.namespaces, options.operator_name)
        self.semaphore = semaphore = Semaphore(
            store, epoch, records, cursors, cache, workers, now, queues.wake_scheduler, queues.triggers.failures.problem
        )
        self.admitter = admitter = Admitter(cache, records, semaphore, now)
        self.activity = activity = ActivityRecorder(
            store, cluster, cache, records, semaphore, throttle, queues, options, now
        )
        self.results = results = ResultWriter(store, records, cache, semaphore, activity, now)

        recovery = Recovery(
            store, cluster, cache, records, cursors, semaphore, workers, listener, queues.pruning, options, now
        )
        workloads = Workloads(cluster, cache, now)
        discovery = Discovery(cluster, cache, workloads, queues, now)
        refresher = RuleRefresher(cache, discovery, throttle, queues)
        admission = JobRunAdmission(cache, records, admitter, refresher, queues, now)
        self.scheduler = scheduler = SchedulerLoop(
            cache, records, semaphore, workers, recovery, admission, refresher, queues
        )
        self.problems = problems = Problems(cache, records, cursors, workers, admission, queues)

        for_pods = (cluster, cache, records, semaphore, listener, throttle, queues.runs, options.installation, now)
        logs = LogSaver(store, cluster)
        enforcement = Enforcement(cluster, cache, options.webhook, discovery, queues.job_statuses, now)
        executors: ExecutorDrivers = {
            POD: PodDriver(POD, *for_pods),
            REMOTE: RemoteDriver(REMOTE, *for_pods),
            WORKER: WorkerDriver(semaphore, workers),
            EXISTING: ExistingDriver(cache, records, semaphore, workloads, enforcement, logs, listener, throttle, now),
        }
        for_triggers = (cache, records, admitter, queues, now)
        topics, events = MessageDriver(*for_triggers, store), EventDriver(*for_triggers, store)
        triggers = [ScheduleDriver(*for_triggers, cursors), SliceDriver(*for_triggers, cursors), topics, events]
        outbox = OutboxReconciler(store, cache, records, semaphore, admitter, events, queues.outbox, now)
        # The link comes first, since the events in the outbox carry it.
        records.before_save = lambda old, run: outbox.fill(old, with_log_settings(old, run, options.log_defaults))

        self.run_service = run_service = RunService(store, cache, records, semaphore, results, activity, listener, now)
        self.explanation_service = explanations = ExplanationService(
            store, cache, records, cursors, semaphore, scheduler, problems, now
        )
        self.trigger_service = TriggerService(
            store, cache, records, cursors, semaphore, activity, topics.topic_changed, now
        )
        self.adapter_service = AdapterService(cache.pods, semaphore, run_service, results, now)
        new_writer = partial(JobWorkerWriter, cluster, cache.job_workers, semaphore, workers, now)
        new_handler = partial(ReportHandler, records, semaphore, workers, queues, results, run_service, recovery, now)
        self.worker_service = WorkerService(
            store, cache.pods, records, semaphore, workers, queues, run_service, activity, new_writer, new_handler, now
        )

        console_url = options.installation.console_url
        job_holds = JobHoldReconciler(
            cluster, cache, records, semaphore, scheduler, listener, queues.runs, now, console_url
        )
        runs = RunReconciler(
            cache, records, semaphore, scheduler, executors, job_holds, results, listener, throttle, queues.runs, now
        )
        worker_loop = WorkerReconciler(cache, records, semaphore, workers, results, throttle, queues, new_writer, now)
        trigger_loop = TriggerReconciler(cache, cursors, semaphore, triggers, queues.job_statuses, now)
        lateness = LatenessReconciler(
            store, cache, records, cursors, semaphore, explanations, events, queues.lateness, now
        )
        evidence, notices = StopEvidence(cache, now), Notices(cache, records, workloads, throttle, queues.notices, now)
        pods = PodReconciler(logs, cluster, cache, records, semaphore, throttle, evidence, queues.pods, now)
        workload_loop = WorkloadReconciler(
            logs, cache, records, semaphore, admitter, workloads, notices, evidence, queues, now
        )
        run_statuses = RunStatusReconciler(
            cluster, cache, records, semaphore, workers, problems, throttle, queues, now, console_url
        )
        job_statuses = JobStatusReconciler(
            store,
            cache,
            records,
            cursors,
            semaphore,
            scheduler,
            problems,
            executors,
            triggers,
            throttle,
            queues,
            now,
            console_url,
        )
        rule_statuses = RuleStatusReconciler(cache, semaphore, queues.rule_statuses, now)
        self.pruner = Pruner(
            store, cluster, cache, semaphore, activity, throttle, queues.pruning, options.resync_seconds, now
        )

        recovery.after_reload += [job_statuses.recover, discovery.recover, *(driver.recover for driver in triggers)]
        recovery.after_reload.append(activity.recover)
        self._handlers = EventHandlers(
            cache, records, cursors, semaphore, workers, scheduler, admission, job_statuses, triggers, queues, now
        )
        # Each queue, its reconciler, and how many keys of one namespace it works on at once.
        self._loops = [
            partial(queues.scheduler.run, scheduler.reconcile, 1),
            partial(queues.refresh.run, refresher.reconcile, 4),
            partial(queues.runs.run, runs.reconcile, 16),
            partial(queues.workers.run, worker_loop.reconcile, 16),
            partial(queues.triggers.run, trigger_loop.reconcile, 16),
            partial(queues.outbox.run, outbox.reconcile, 8),
            partial(queues.lateness.run, lateness.reconcile, 2),
            partial(queues.pods.run, pods.reconcile, 4),
            partial(queues.workloads.run, workload_loop.reconcile, 8),
            partial(queues.notices.run, notices.reconcile, 1),
            partial(queues.discovery.run, discovery.reconcile, 1),
            partial(queues.run_statuses.run, run_statuses.reconcile, 4),
            partial(queues.job_statuses.run, job_statuses.reconcile, 2),
            partial(queues.rule_statuses.run, rule_statuses.reconcile, 1),
            partial(queues.worker_statuses.run, worker_loop.reconcile_status, 1),
            partial(queues.activity.run, activity.reconcile, 1),
            partial(queues.activity_objects.run, activity.reconcile_object, 1),
            partial(queues.pruning.run, self.pruner.reconcile, 1),
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in self._loops:
                tasks.create_task(loop())
            tasks.create_task(self.pruner.prune_regularly())
            tasks.create_task(watch_for_steps(self.now, self._handlers.clock_stepped))
            for informer in self._own_informers:
                tasks.create_task(informer.resync(self._resync_seconds))
            while True:
                self.scheduler.request_resync()
                await asyncio.sleep(self._resync_seconds)
