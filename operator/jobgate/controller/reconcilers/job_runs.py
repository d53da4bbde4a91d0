"""Admits JobRuns. Namespaces take turns, and one JobRun that cannot be admitted keeps no other waiting."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from jobgate.controller.reconcilers.admission import decide
from jobgate.controller.runtime.failures import Conflict, describe, is_outage
from jobgate.controller.runtime.workqueue import together
from jobgate.controller.state import State
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission, admission_order
from jobgate.core.scheduling.admission import Admission
from jobgate.resources.reasons import Reason

log = logging.getLogger(__name__)


class JobRunAdmission:
    """JobRuns that have yet to be admitted."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.keys: set[str] = set()
        self.pending: list[JobRun] = []
        """Those whose turn has come, and that the last pass left to wait for their rules."""
        self._checked: set[str] = set()
        """The run ids of those whose rules and definition have been read since they came."""

    async def admit(self, fresh: Collection[str]) -> None:
        """`fresh` is what the refresher has done since the last pass."""
        state = self._state
        batch = self._batch(fresh)
        records = await state.records.get_many([request.run_id for request in batch])
        reruns = {request.spec.rerun_of for request in batch if request.spec and request.spec.rerun_of}
        originals = await state.records.get_many(reruns)

        unsaved: dict[str, Run] = {}
        displaced: set[str] = set()
        for request in batch:
            with self._by_itself(request):
                draft = records.get(request.run_id) or request.draft()
                if draft.definition is None and not draft.phase.final:
                    run = self._complete(request, draft, originals.get(draft.rerun_of or ""))
                    decision = Admission(run) if run.phase.final else decide(state, run, unsaved)
                    displaced |= {run.id for run in decision.displaced}
                    unsaved |= {run.id: run for run in (*decision.displaced, decision.run)}
        # The displaced go first: after a crash here the request is simply decided again.
        for runs in ([unsaved.pop(run_id) for run_id in sorted(displaced)], unsaved.values()):
            await together(*(self._save(run, batch) for run in runs if run != state.records.peek(run.id)))
        self._checked -= {request.run_id for request in batch}
        for key in self.keys.intersection(request.meta.key for request in batch):
            self._note_problem(key, None)

    async def _save(self, run: Run, batch: list[JobRun]) -> None:
        own = [each for each in batch if each.run_id == run.id]
        with self._by_itself(*(own or [each for each in batch if each.job_key == run.job_key])):
            await self._state.records.save(run)

    @contextmanager
    def _by_itself(self, *requests: JobRun) -> Iterator[None]:
        """Sets these requests aside until the next resync if the block fails for a cause of their own."""
        try:
            yield
        except Exception as error:
            if is_outage(error) or isinstance(error, Conflict):
                raise
            for request in requests:
                log.error("cannot admit JobRun %s", request.meta.key, exc_info=error)
                self.keys.discard(request.meta.key)
                self._note_problem(request.meta.key, describe(error))

    def _note_problem(self, key: str, problem: str | None) -> None:
        if self._state.unadmitted.pop(key, None) != problem:
            self._state.queues.run_statuses.add(key)
        if problem:
            self._state.unadmitted[key] = problem

    def add(self, key: str) -> None:
        self.keys.add(key)
        self._state.queues.scheduler.add()

    def _complete(self, request: JobRun, draft: Run, original: Run | None) -> Run:
        """The draft as it goes to the door, or already ended."""
        now, job = self._state.now(), self._state.cache.jobs.items.get(draft.job_key)
        if request.spec is None:
            return admission.reject(draft, Reason.INVALID_REQUEST, request.problem or "", now)
        if request.spec.abort:
            return lifecycle.finish(draft, lifecycle.aborted(Reason.ABORT_REQUESTED, "aborted on request"), now)
        return admission.repeating(draft, original, job.spec, now) if draft.rerun_of and job else draft

    def _batch(self, fresh: Collection[str]) -> list[JobRun]:
        """Those to decide in this pass."""
        state, due = self._state, list(self._due())
        self._checked = {each.run_id for each in due if each.run_id in self._checked or each.run_id in fresh}
        next_up = admission_order.next_batch(due, state.cache.rules)
        for request in next_up:
            # A definition or a policy applied just before the run must count, though its watch event may lag.
            if request.run_id not in self._checked:
                state.refresher.ask(request.meta.namespace, request.run_id, request.job_key)
        batch = admission_order.in_order(next_up, state.cache.rules, lambda each: each.run_id in self._checked)
        chosen = {request.meta.key for request in batch}
        self.pending = [request for request in next_up if request.meta.key not in chosen]
        if batch and len(due) > len(next_up):
            state.queues.scheduler.add()
        return batch

    def _due(self) -> Iterator[JobRun]:
        state = self._state
        for key in sorted(self.keys):
            request = state.cache.job_runs.items.get(key)
            record = state.records.peek(request.run_id) if request else None
            if request is None or not request.may_be_admitted or (record and (record.definition or record.phase.final)):
                self.keys.discard(key)
                self._note_problem(key, None)
                continue
            if state.queues.refresh.failures.problem(request.meta.namespace):
                continue  # It keeps no place under a cluster constraint, or its trouble would spread.
            last_chance = request.meta.created_at + admission.DEFINITION_PATIENCE
            if record is None or request.job_key in state.cache.jobs.items or last_chance <= state.now():
                yield request
            else:
                state.wake_at(state.queues.scheduler, "", last_chance)
