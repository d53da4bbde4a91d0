"""Many runs at once: one for each value of a parameter, or all that a label selector matches."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from jobgate.client import errors, run_plans
from jobgate.client.checks import name_of, valid
from jobgate.client.deadline import ANSWER_SECONDS, Timeout, WaitLimit
from jobgate.client.requests import abort_fields
from jobgate.client.run_batches import each_parameter
from jobgate.client.run_plans import RunBatch, RunPlan
from jobgate.client.run_tracker import OnChange, RunTracker
from jobgate.client.runs import RunMethods, abort_is_answered
from jobgate.client.selection import FoundRun, RunSelector, Selection, selector_of
from jobgate.client.views import RunView
from jobgate.client.words import counted
from jobgate.resources.reasons import Reason
from jobgate.resources.run import ACTIVE_PHASES, FINAL_PHASES, JobRunSpec, Phase, Priority

# A request that is rejected for one of these reasons shows that the job's other requests would be too.
_ABOUT_THE_JOB = (Reason.SUSPENDED, Reason.INVALID_DEFINITION, Reason.INVALID_PARAMETERS)
_OWN_HOLD_SECONDS = 3


class Aborts(NamedTuple):
    runs: list[RunView]
    """The runs that are stopping or have ended."""
    refused: list[str]
    """For each other run, why it goes on."""
    without_records: errors.JobError | None
    """Why records could not be read. If it is set, runs that have no JobRun were not found."""


class ManyRunMethods(RunMethods):
    def submit_each(
        self,
        job: str,
        parameter: str,
        values: Iterable[str],
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        start_by: datetime | None = None,
        batch: str | None = None,
        reason: str | None = None,
        answer_timeout: Timeout = ANSWER_SECONDS,
    ) -> RunBatch:
        """Requests one run for each value. If `batch` is given, a value that has a run in it gets no other."""
        shared = valid(
            JobRunSpec, job=job, priority=priority, parameters=parameters or {}, start_by=start_by, reason=reason
        )
        name, plan = self.plan_each(shared, parameter, values, batch)
        try:
            return RunBatch(name, plan.existing + self.submit_plan(plan, answer_timeout))
        except BaseException as error:
            error.add_note(f"Some runs may have been requested. To request the others, pass batch={name!r}.")
            raise

    def plan_each(
        self, shared: JobRunSpec, parameter: str, values: Iterable[str], batch: str | None = None
    ) -> tuple[str, RunPlan]:
        """Checks everything and changes nothing. Returns the name of the batch of runs, and what it lacks."""
        name = run_plans.new_run_batch_name(name_of("job", shared.job)) if batch is None else batch
        selector = run_plans.run_batch_selector(name)
        requests = run_plans.each_requests(shared, parameter, run_plans.distinct_values(parameter, values), name)
        # If the user may not read jobs, the operator's answer to the first request is the check.
        with suppress(errors.AccessDenied):
            run_plans.check_each(self.job(shared.job), parameter, requests)
        existing = [] if batch is None else self.select_runs(selector)
        taken = {each_parameter(run).get(parameter) for run in existing if run.job == shared.job}
        missing = [each for each in requests if each.spec.parameters[parameter] not in taken]
        return name, RunPlan(selector, missing, existing)

    def rerun_unsuccessful(
        self,
        selector: str,
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        reason: str | None = None,
        answer_timeout: Timeout = ANSWER_SECONDS,
    ) -> list[RunView]:
        """Runs again each of `select_runs` that has ended without success. Returns the new runs."""
        return self.submit_plan(self.plan_reruns(selector, priority, parameters or {}, reason), answer_timeout)

    def plan_reruns(
        self, selector: str, priority: Priority | str, parameters: Mapping[str, str], reason: str | None = None
    ) -> RunPlan:
        selection = self._with_records(selector)
        requests = run_plans.rerun_requests(selection, priority, parameters, reason)
        repeated = {each.spec.rerun_of for each in requests}
        return RunPlan(selector, requests, [run for run in selection.runs if run.run_id not in repeated])

    def submit_plan(
        self, plan: RunPlan, answer_timeout: Timeout = ANSWER_SECONDS, on_change: OnChange | None = None
    ) -> list[RunView]:
        """Creates the JobRuns in order, and returns their runs once the operator has accepted or rejected them."""
        if not plan.requests:
            return []
        with RunTracker(self, _common(each.labels for each in plan.requests), on_change) as tracker:
            for request in plan.requests:
                run = self._create_job_run(request.spec, request.labels, request.name)
                if on_change:
                    on_change(run)
                tracker.add([run])
                if request is plan.requests[0]:
                    self._check_first(tracker, run.run_id, answer_timeout, alike=request.spec.rerun_of is None)
            # An operator has answered the first, so silence is an outage. The requests outlast it.
            _unanswered(tracker, _is_seen, answer_timeout)
            return list(tracker.runs.values())

    def _check_first(self, tracker: RunTracker, run_id: str, answer_timeout: Timeout, *, alike: bool) -> None:
        """Stops before the other requests are made, if they could not succeed."""
        if _unanswered(tracker, _is_seen, answer_timeout):
            raise errors.Unreachable(f"no operator has answered; {self._withdraw(tracker.runs[run_id])}")
        run = tracker.runs[run_id]
        if run.reason == Reason.JOB_NOT_FOUND and not run.phase.final:
            missing = f"there is no JobDefinition {run.job} in namespace {self.namespace}"
            raise errors.JobNotFound(f"{missing}; {self._withdraw(run)}")
        if alike and run.phase == Phase.REJECTED and run.reason in _ABOUT_THE_JOB:
            raise errors.rejection_of(run)

    def select_runs(self, selector: str) -> list[RunView]:
        """The matching runs that have not ended, and the latest result for each other job and key. No JobHolds."""
        return self._with_records(selector).runs

    def selection(self, selector: str, *, results: bool = True, all_namespaces: bool = False) -> Selection:
        """Like `select_runs`, but it makes do with JobRuns if records cannot be read."""
        chosen = RunSelector(selector_of(selector), {job.key: job for job in self.jobs(all_namespaces=all_namespaces)})
        # Runs only move from one of these three reads to a later one, so none is missed.
        job_runs = list(map(FoundRun.of_view, self.runs(all_namespaces=all_namespaces)))
        try:
            active = list(self.history(phases=ACTIVE_PHASES, selector=selector, all_namespaces=all_namespaces))
            ended = self.history(phases=FINAL_PHASES, selector=selector, all_namespaces=all_namespaces)
            finished = map(FoundRun.of_record, ended if results else ())
            runs, problem = chosen.current(chain(finished, job_runs, map(FoundRun.of_record, active))), None
        except (errors.AccessDenied, errors.Unreachable) as error:
            runs, problem = chosen.current(job_runs), error
        return Selection([run for run in runs if results or not run.phase.final], chosen, problem)

    def _with_records(self, selector: str) -> Selection:
        selection = self.selection(selector)
        if error := selection.without_records:
            raise type(error)(f"finished JobRuns are pruned, so this needs the records, which cannot be read: {error}")
        return selection

    def wait_all(
        self, runs: Iterable[RunView], timeout: Timeout = None, on_change: OnChange | None = None
    ) -> list[RunView]:
        """Returns the runs, in the same order, once all have ended. They must be in one namespace."""
        runs, deadline, next_check = list(runs), WaitLimit(timeout), WaitLimit(0)
        if all(run.phase.final for run in runs):
            return runs
        with self._track(runs, on_change) as tracker:
            for left in tracker.pending(lambda _: False):
                if not deadline.left:
                    raise errors.WaitTimeout(f"stopped waiting for {len(left)} of {counted(len(runs), 'run')}")
                if not next_check.left:
                    self.refuse_own_hold(run.run_id for run in left)
                    next_check = WaitLimit(_OWN_HOLD_SECONDS)
            return list(tracker.runs.values())

    def abort_all(self, selector: str, *, reason: str | None = None) -> Aborts:
        """Aborts the matching runs that have not ended. Returns once each is stopping, has ended or has refused."""
        selection = self.selection(selector, results=False)
        asked, refused, fields = [], [], abort_fields(reason)
        # Queued runs come first. Otherwise each run that stops would let one of them start.
        for run in sorted(selection.runs, key=lambda run: run.phase != Phase.QUEUED):
            job = selection.selector.job_of(run)
            needs_no_check = (
                run.job_run and run.reason != Reason.NO_EVIDENCE and job and job.spec and job.spec.abortable
            )
            try:
                asked.append(self._patch(run, fields) if needs_no_check else self.abort(run, reason=reason))
            except (errors.WrongState, errors.NotFound) as error:
                with suppress(errors.NotFound):
                    if not self.status(run).phase.final:
                        refused.append(str(error))
        if asked:
            with self._track(asked, None) as tracker:
                if silent := _unanswered(tracker, abort_is_answered, ANSWER_SECONDS):
                    saved = f"the requests are saved in {counted(len(silent), 'JobRun')}"
                    raise errors.Unreachable(f"{saved}, but no operator has acted on them")
                asked = list(tracker.runs.values())
        stopping = [run for run in asked if run.phase.final or run.phase == Phase.STOPPING]
        ignoring = [run for run in asked if not run.phase.final and run.phase != Phase.STOPPING]
        refused += [f"{run.name} cannot be aborted: {run.message}" for run in ignoring]
        return Aborts(stopping, refused, selection.without_records)

    def _track(self, runs: list[RunView], on_change: OnChange | None) -> RunTracker:
        namespace, *others = sorted({run.namespace for run in runs})
        if others:
            raise errors.InvalidRequest(f"the runs must be in one namespace, and are in {namespace} and {others[0]}")
        tracker = RunTracker(self.in_namespace(namespace), _common(run.request_labels for run in runs), on_change)
        tracker.add(runs)
        return tracker


def _common(label_sets: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return dict(sorted(set.intersection(*(set(labels.items()) for labels in label_sets))))


def _is_seen(run: RunView) -> bool:
    return run.reason != Reason.UNSEEN


def _unanswered(tracker: RunTracker, answered: Callable[[RunView], bool], silence: Timeout) -> list[RunView]:
    """Waits for as long as answers keep coming. Returns the runs that have none."""
    count, limit = 0, WaitLimit(silence)
    for left in tracker.pending(answered):
        if len(left) != count:
            count, limit = len(left), WaitLimit(silence)
        elif not limit.left:
            return left
    return []
