"""Handles one report of a worker: first what it means for the worker's holds, then for the records."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from jobgate.controller.reconcilers.results import ResultWriter
from jobgate.controller.recovery import Recovery
from jobgate.controller.runtime import Clock, Conflict, Queues, RecordCache, retrying, together
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.runs import RunService
from jobgate.controller.workers.registry import WorkerRegistry, WorkerSession
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.executors.worker.holds import RunKey
from jobgate.core.model.records import Run
from jobgate.core.ports import Unavailable
from jobgate.protocol.errors import Denied
from jobgate.protocol.reports import Update
from jobgate.protocol.workers import Instructions, Reports, RunReport
from jobgate.resources.reasons import Reason

log = logging.getLogger(__name__)

_CLOSED = "the operator has closed this attempt"
_SUPERSEDED = "MongoDB was wiped or restored, and the record of this run no longer includes this attempt"


@dataclass(eq=False)
class ReportHandler:
    records: RecordCache
    semaphore: Semaphore
    workers: WorkerRegistry
    queues: Queues
    results: ResultWriter
    run_service: RunService
    recovery: Recovery
    now: Clock
    session: WorkerSession

    def __post_init__(self) -> None:
        self._holds, self._epoch = self.session.holds, self.semaphore.epoch.value
        self._stops: dict[RunKey, str] = {}
        self._unknown: set[str] = set()
        self._problems: dict[str, str] = {}
        self._unbound: list[RunReport] = []
        self._failure: Exception | None = None

    async def handle(self, reports: Reports) -> Instructions:
        answers = bool(self._holds.unanswered) and reports.epoch == self._epoch
        if answers:
            self._holds.answer(reports)
        if self._holds.drop_absent(reports) or answers:
            self._holds_changed()

        bound = {_reported_as(run): run for run in self._bound_runs()}
        listed = {(each.run_id, each.token): each for each in reports.runs}
        self._unbound = [each for key, each in listed.items() if key not in bound]
        known = [(bound[key], each) for key, each in listed.items() if key in bound]
        await together(*(self._apply_isolated(run, each) for run, each in known if _needs_action(run, each)))
        await self._requeue_absent(reports, listed)
        while self._unbound:
            await self._apply_all_unbound()
        self._note_left_out(listed.values())
        if self._failure:
            log.warning("part of the report of worker %s was not saved: %r", self.session.worker.key, self._failure)

        latest = {each.run_id: each.token for each in sorted(reports.runs, key=lambda each: each.token)}
        stop = {key[0]: self._stops[key] for key in latest.items() if key in self._stops}
        unknown, disabled = sorted(self._unknown), self.session.worker.disabled
        return Instructions(epoch=self._epoch, stop=stop, unknown=unknown, problems=self._problems, disabled=disabled)

    def _bound_runs(self) -> list[Run]:
        worker = self.session.worker
        return [run for run in self.records.of_worker(worker.key) if worker_executor.is_claimed_by(run, worker)]

    def _holds_changed(self) -> None:
        self.workers.holds_changed(self.session)
        self.queues.workers.add(self.session.worker.key, after=0 if self.session.worker.draining else 1)

    def _drop(self, report: RunReport) -> None:
        if self._holds.drop([(report.run_id, report.token)]):
            self._holds_changed()

    @contextmanager
    def _isolating(self, *reports: RunReport) -> Iterator[None]:
        """A failure affects only these runs. The worker keeps their reports, and sends them again."""
        try:
            yield
        except Exception as error:
            self._failure = error
            for report in reports:
                self._unknown.add(report.run_id)
                self._problems[report.run_id] = f"its report could not be saved: {_cause(error)}"

    def _note_left_out(self, reports: Iterable[RunReport]) -> None:
        for report in reports:
            if report.left_out:
                self._problems.setdefault(report.run_id, _left_out(report))
            if _lacks_verdict(report):
                # Otherwise the worker would forget the run, and the operator would assume that it never arrived.
                self._unknown.add(report.run_id)

    async def _apply_isolated(self, run: Run, report: RunReport) -> None:
        with self._isolating(report):
            await self._apply(run, report)

    async def _apply(self, run: Run, report: RunReport) -> None:
        attempt = run.attempts[-1]
        if attempt.stop and not report.verdict:
            self._stops[report.run_id, report.token] = attempt.stop.message
        if run.reason == Reason.NO_EVIDENCE:
            self.queues.runs.add(run.id)
        if update := _update_of(report):
            await self._save_update(run, report, update)

        async def end() -> None:
            latest = self.records.active.get(run.id)
            if report.verdict and latest and latest.current and latest.current.token == report.token:
                await self.results.save(worker_executor.end(latest, report.verdict, self.now()))
                self._drop(report)
            else:
                self._unbound.append(report)

        if report.verdict:
            await retrying(end)

    async def _save_update(self, run: Run, report: RunReport, update: Update) -> None:
        launch = run.attempts[-1].launch
        try:
            await self.run_service.report(run.id, launch, update)
        except (Unavailable, Conflict):
            raise
        except Denied:
            pass  # The attempt has just been closed.
        except Exception as error:
            # It would fail each time, and the run's result matters more than the update that came with it.
            problem = self._problems[report.run_id] = f"an update was left out: {_cause(error)}"
            with suppress(Exception):
                await self.run_service.report(run.id, launch, Update(log=[f"jobgate: {problem}"]))

    async def _apply_all_unbound(self) -> None:
        """Work that no open attempt shows. Either that attempt was closed, or a wipe or a restore has lost it."""
        waiting, self._unbound = self._unbound, []
        self._unknown |= {each.run_id for each in waiting if each.job in self._holds.unanswered}
        reports = [each for each in waiting if each.job not in self._holds.unanswered]
        with self._isolating(*reports):
            stored = await self._read_records(reports)
            for report in reports:
                with self._isolating(report):
                    record = self.records.peek(report.run_id) or stored.get(report.run_id)
                    await self._apply_unbound(report, record)

    async def _read_records(self, reports: list[RunReport]) -> dict[str, Run]:
        """Reads only records that can be the worker's, so that a list of made-up runs causes almost no reads."""
        held = [each for each in reports if (each.run_id, each.token) in self._holds.runs]
        # An operator that has taken over unnoticed may have bound the others.
        wanted = held if len(held) == len(reports) or await self.semaphore.has_own_ledger() else reports
        return await self.records.reload({each.run_id for each in wanted}) if wanted else {}

    async def _apply_unbound(self, report: RunReport, record: Run | None) -> None:
        worker = self.session.worker
        if record and worker_executor.is_claimed_by(record, worker) and record.attempts[-1].token == report.token:
            await self._apply(record, report)
            return
        if report.run_id in self.records.damaged:
            # The worker keeps the result, which the record needs once it can be used again.
            self._unknown.add(report.run_id)
            return
        key = (report.run_id, report.token)
        held = None if record and record.was_released(report.token) else self._holds.runs.get(key)
        fitting = self.recovery.record_for(record, worker, report, held.job) if held else None
        if held and fitting and self._holds.believe(key, held.job):
            if report.assignment is None:
                self._unknown.add(report.run_id)
                return
            if run := await self.recovery.rebind(fitting, worker, report, held.job):
                await self._apply(run, report)
                return
        if report.verdict:
            if held and report.verdict.result == "Failed" and report.verdict.step != "prepare":
                await self.results.note_unrecorded_failures(worker.namespace, {key: held})
            self._drop(report)
        elif not held:
            self._drop(report)
            self._stops[report.run_id, report.token] = _CLOSED
        elif record and record.namespace == worker.namespace and _is_superseded(record):
            self._stops[report.run_id, report.token] = _SUPERSEDED

    async def _requeue_absent(self, reports: Reports, listed: Collection[RunKey]) -> None:
        for run in self._bound_runs():
            attempt = run.attempts[-1]
            if attempt.worker and attempt.worker.claim <= reports.settled and _reported_as(run) not in listed:
                # The next report tries again. But a draining worker sends another report only if this one fails.
                with nullcontext() if reports.draining else self._isolating():
                    await self.records.save(worker_executor.never_arrived(run, self.now()))


def _cause(error: Exception) -> str:
    return str(error)[:300] or type(error).__name__


def _left_out(report: RunReport) -> str:
    return f"part of the worker's report was not valid, and was left out: {'; '.join(report.left_out.values())}"


def _lacks_verdict(report: RunReport) -> bool:
    """A `verdict` field with no valid result is no evidence that the work has ended."""
    return "verdict" in report.left_out and report.verdict is None


def _needs_action(run: Run, report: RunReport) -> bool:
    """Most entries only say that a run goes on, and a task for each of those would hold up every other loop."""
    return bool(report.verdict or _update_of(report) or run.attempts[-1].stop or run.reason == Reason.NO_EVIDENCE)


def _update_of(report: RunReport) -> Update | None:
    """The report's update, with a note for the user about what was left out."""
    if not report.left_out:
        return report.update
    update, note = report.update or Update(), _left_out(report)[:1000]
    return update.but(log=[*update.log, f"jobgate: {note}"], message=note if _lacks_verdict(report) else update.message)


def _reported_as(run: Run) -> RunKey:
    return run.stray_of or run.id, run.attempts[-1].token


def _is_superseded(record: Run) -> bool:
    """A record that is bound to other work may still become free, once that work's worker has reported."""
    return record.definition is not None and record.definition.abortable and record.current is None
