"""Starting, aborting and releasing runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime

from jobgate.client import errors, states
from jobgate.client.checks import name_of, valid
from jobgate.client.deadline import ANSWER_SECONDS, Timeout
from jobgate.client.objects import ObjectMethods
from jobgate.client.queries import QueryMethods, RunRef
from jobgate.client.requests import abort_fields, new_name
from jobgate.client.run_batches import each_parameter, run_batch_labels
from jobgate.client.views import RunView
from jobgate.core.executors.freeing_holds import release_run_command
from jobgate.core.model.bodies import record_of
from jobgate.core.run import damage
from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.records import RunBody
from jobgate.protocol.runs import Justification
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunSpec, Phase, Priority


class RunMethods(ObjectMethods, QueryMethods):
    def execute(
        self,
        job: str,
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        start_by: datetime | None = None,
        labels: Mapping[str, str] | None = None,
        reason: str | None = None,
        request_id: str | None = None,
        answer_timeout: Timeout = ANSWER_SECONDS,
    ) -> str:
        """Requests a run, and returns its id once the operator has accepted the request.

        A repeated call with the same `request_id` returns the first run, for as long as its JobRun or record exists.
        """
        return self.submit(
            job,
            priority=priority,
            parameters=parameters,
            start_by=start_by,
            labels=labels,
            reason=reason,
            request_id=request_id,
            answer_timeout=answer_timeout,
        ).run_id

    def submit(
        self,
        job: str,
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        start_by: datetime | None = None,
        labels: Mapping[str, str] | None = None,
        reason: str | None = None,
        request_id: str | None = None,
        answer_timeout: Timeout = ANSWER_SECONDS,
    ) -> RunView:
        """Like `execute`, but returns the run's status."""
        job = name_of("job", job)
        spec = valid(
            JobRunSpec, job=job, priority=priority, parameters=parameters or {}, start_by=start_by, reason=reason
        )
        return self._submit(spec, labels or {}, request_id, answer_timeout)

    def rerun(
        self,
        run: RunRef,
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        reason: str | None = None,
        request_id: str | None = None,
        answer_timeout: Timeout = ANSWER_SECONDS,
    ) -> RunView:
        """Requests a new run with the parameters, tick, slice, messages, parents and events of a run that has ended.

        If that run is in a batch of runs, so is the new one.
        """
        old = self.status(run)
        if old.hold:
            raise errors.InvalidRequest(f"{old.name} is a hold, which cannot be run again; take one with jobgate hold")
        if not old.phase.final:
            raise errors.WrongState(f"{old.name} is still {old.phase}; only a run that has ended can be run again")
        values = {**each_parameter(old), **(parameters or {})}
        spec = valid(JobRunSpec, job=old.job, priority=priority, parameters=values, rerun_of=old.run_id, reason=reason)
        return self.in_namespace(old.namespace)._submit(
            spec, {**run_batch_labels(old), **(labels or {})}, request_id, answer_timeout
        )

    def _submit(
        self, spec: JobRunSpec, labels: Mapping[str, str], request_id: str | None, answer_timeout: Timeout
    ) -> RunView:
        # Check that the job exists. If the user may not read jobs, the operator reports a missing job below.
        with suppress(errors.AccessDenied):
            self.job(spec.job)
        name = new_name(spec.job, request_id)
        view = (request_id and self._earlier(name)) or self._create_job_run(spec, labels, name)
        try:
            view = next(each for each in self._follow(view, answer_timeout) if each.reason != Reason.UNSEEN)
        except errors.WaitTimeout:
            raise errors.Unreachable(f"no operator has answered; {self._withdraw(view)}") from None
        except errors.JobError as error:
            raise type(error)(f"JobRun {view.name} was created, but cannot be followed: {error}") from None
        if view.reason == Reason.JOB_NOT_FOUND:
            missing = f"there is no JobDefinition {spec.job} in namespace {self.namespace}"
            raise errors.JobNotFound(f"{missing}; {self._withdraw(view)}")
        if view.phase == Phase.REJECTED:
            raise errors.rejection_of(view)
        return view

    def _earlier(self, name: str) -> RunView | None:
        """A finished JobRun is pruned, and then only its record has the name."""
        with suppress(errors.NotFound, errors.AccessDenied, errors.Unreachable):
            return self.status(name)
        return None

    def abort(self, run: RunRef, *, reason: str | None = None) -> RunView:
        """Returns once the run is stopping or has ended. Its hold lasts until the work has stopped."""
        view = self._unfinished(run)
        if view.hold and (failed := view.hold.after_failure):
            raise errors.WrongState(
                f"{view.name} cannot be aborted, since it holds after the failure of {failed.run}. It ends when "
                f"{failed.job} succeeds. To end it now: {release_run_command(view.namespace, view.name)}"
            )
        if view.job_run is None:
            request = valid(ActionRequest, reason=reason)
            return RunView.of_record(record_of(self._call_run(RunBody, view, "/abort", request)))
        if view.reason == Reason.NO_EVIDENCE and damage.KEEPS_HOLD in view.message:
            raise errors.WrongState(f"{view.name} cannot be aborted: {view.message}")
        refusal = errors.WrongState(f"{view.name} cannot be aborted: its job has abortable: false")
        # Check first, since an ignored abort stays in the spec and would cancel the run's retries.
        if view.phase != Phase.QUEUED and not view.hold and not self._abortable(view):
            raise refusal
        # The first person's name and reason stay.
        fields = {} if view.job_run["spec"].get("abort") else abort_fields(reason)
        view = self._request(view, fields, abort_is_answered)
        if view.phase != Phase.STOPPING and not view.phase.final:
            raise refusal
        return view

    def release(self, run: RunRef, reason: str) -> RunView:
        """Frees a hold that shows NoEvidence, or a JobHold with no started process. `reason` says why that is safe."""
        body = valid(Justification, reason=reason.strip())
        view = self._unfinished(run)
        if not _is_idle_hold(view) and (states.waits_for_worker(view) or view.reason == Reason.RECOVERING):
            raise errors.WrongState(f"{view.name} cannot be released, as {_why_not_releasable(view)}")
        if _is_releasable(view) and view.job_run is None:
            view = RunView.of_record(record_of(self._call_run(RunBody, view, "/release", body)))
        elif _is_releasable(view) and view.job_run:
            # The operator never acts on a text that it has ignored before, so a repeated reason must be changed.
            repeated = view.job_run["spec"].get("release") == body.reason
            text = f"again: {body.reason}"[:500] if repeated else body.reason
            view = self._request(view, {"release": text}, lambda now: not _is_releasable(now))
        if not view.phase.final:
            raise errors.WrongState(
                f"{view.name} is {view.phase} ({view.reason}); only a hold that shows NoEvidence can be released. "
                "To stop a run, abort it"
            )
        return view

    def _create_job_run(self, spec: JobRunSpec, labels: Mapping[str, str], name: str | None = None) -> RunView:
        name = name or new_name(spec.job)
        metadata = {"name": name, "labels": {**labels, names.JOB_LABEL: spec.job}}
        return self._note_request(self._create(kinds.JOB_RUN, metadata, spec.to_json()))

    def _unfinished(self, run: RunRef) -> RunView:
        view = self.status(run)
        if view.phase.final:
            raise errors.WrongState(f"{view.name} has already ended {view.phase}")
        return view

    def _abortable(self, view: RunView) -> bool:
        """A run keeps the definition that it was admitted with. That is only in the record, which needs a token."""
        abortable = True
        with suppress(errors.JobError):
            spec = self.in_namespace(view.namespace).job(view.job).spec
            abortable = spec is None or spec.abortable
            if not abortable and (admitted := self.record(view).definition):
                abortable = admitted.abortable
        return abortable

    def _request(self, view: RunView, spec: Json, answered: Callable[[RunView], bool]) -> RunView:
        """Changes the spec of the JobRun or JobHold, and waits for the operator's answer."""
        changes = self._follow(self._patch(view, spec), ANSWER_SECONDS)
        try:
            return next(each for each in changes if each.phase.final or answered(each))
        except errors.WaitTimeout:
            message = f"the request is saved in {view.kind.name} {view.name}, but no operator has acted on it"
            raise errors.Unreachable(message) from None


def _is_idle_hold(view: RunView) -> bool:
    return view.hold is not None and not view.has_started_process


def _is_releasable(view: RunView) -> bool:
    return view.reason == Reason.NO_EVIDENCE or _is_idle_hold(view)


def abort_is_answered(view: RunView) -> bool:
    return view.phase == Phase.STOPPING or "abort is ignored" in view.message


def _why_not_releasable(view: RunView) -> str:
    if states.worker_release_command(view):
        return f"the hold belongs to a worker: {view.message}"
    return (
        f"it is only {view.message}. If jobgate workers -A shows that a worker has NoEvidence, "
        "release that worker: jobgate release --worker ID -n NAMESPACE --reason '...'"
    )
