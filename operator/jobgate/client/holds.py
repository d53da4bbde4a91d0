"""Taking a hold on a constraint, for work that is not a job."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jobgate.client import errors
from jobgate.client.checks import name_of, valid
from jobgate.client.deadline import ANSWER_SECONDS, Timeout, WaitLimit
from jobgate.client.held import Held, why_stop
from jobgate.client.queries import QueryMethods
from jobgate.client.requests import new_name
from jobgate.client.views import RunView
from jobgate.core.executors.freeing_holds import release_run_command
from jobgate.core.model.objects import Constraint
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

log = logging.getLogger("jobgate.hold")

Notify = Callable[[str], None]
# Even with a timeout of 0, the operator gets this long to give a hold that nothing blocks.
_DECISION_SECONDS = 5
_UNDECIDED = (Reason.UNSEEN, Reason.ADMITTED, Reason.LAUNCHED)


class HoldMethods(QueryMethods):
    def hold(
        self,
        constraint: str,
        *,
        key: str | None = None,
        shared: bool = False,
        reason: str | None = None,
        timeout: Timeout = None,
        cluster: bool = False,
        notify: Notify = log.warning,
    ) -> Held:
        """Waits for a hold on the constraint. Use the result in a `with` block, whose end lets go.

        `notify` gets a line of text when the cause of the wait changes, and when the connection fails or returns.
        """
        spec = self._hold_spec(constraint, cluster, notify, key=key, shared=shared, reason=reason)
        process = {
            "host": socket.gethostname()[:253],
            "pid": os.getpid(),
            "inside": [each.run_id for each in self._read_own_holds()],
        }
        with self._requesting(valid(JobHoldSpec, **dict(spec) | {"process": process}), notify) as view:
            held = Held(self, view, notify)
            try:
                next(each for each in self._turns(view, timeout, notify) if held._start())
            except BaseException:
                held._ending.set()
                raise
            return held

    def hold_until_released(
        self,
        constraint: str,
        *,
        key: str | None = None,
        shared: bool = False,
        reason: str | None = None,
        timeout: Timeout = None,
        cluster: bool = False,
        notify: Notify = log.warning,
    ) -> RunView:
        """Like `hold`, but the hold does not depend on this process. It lasts until `release` is called."""
        spec = self._hold_spec(constraint, cluster, notify, key=key, shared=shared, reason=reason)
        with self._requesting(spec, notify) as view:
            return next(self._turns(view, timeout, notify))

    def _hold_spec(self, name: str, cluster: bool, notify: Notify, **fields: object) -> JobHoldSpec:
        if fields["key"] == "":
            raise errors.InvalidRequest("key: it is empty. To hold all values, leave the key out")
        field = "cluster_constraint" if cluster else "constraint"
        spec = valid(JobHoldSpec, **{field: name_of("constraint", name)}, **fields)
        if found := self._find_constraint(spec):
            check_key(found, spec.key)
            if not found.spec.is_exclusive and found.spec.max_running != 1:
                places = f"one of its {found.spec.max_running} places"
                notify(f"{found.title} only counts runs, so the hold takes {places}, and other members may still run")
        return spec

    def _find_constraint(self, spec: JobHoldSpec) -> Constraint | None:
        """None if the user may not read it. A wrong key is then still safe, since it holds the whole constraint."""
        try:
            if spec.constraint:
                return Constraint.read(self._require(kinds.CONSTRAINT, spec.constraint))
            if raw := self._cluster.get(kinds.CLUSTER_CONSTRAINT, None, spec.cluster_constraint or ""):
                return Constraint.read(raw)
        except errors.AccessDenied:
            return None
        except errors.NotFound as error:
            with suppress(errors.AccessDenied):
                if self._cluster.get(kinds.CLUSTER_CONSTRAINT, None, spec.constraint or ""):
                    raise errors.NotFound(
                        f"{error}; for the ClusterJobConstraint of that name, use --cluster"
                    ) from None
            raise
        raise errors.NotFound(f"there is no ClusterJobConstraint {spec.cluster_constraint}")

    @contextmanager
    def _requesting(self, spec: JobHoldSpec, notify: Notify) -> Iterator[RunView]:
        """Creates the JobHold, and withdraws it if the block raises."""
        subject = spec.constraint or spec.cluster_constraint or ""
        name = new_name(f"hold-{subject}")
        view = None
        try:
            view = self._create(kinds.JOB_HOLD, {"name": name}, spec.to_json())
            yield view
        except (errors.HoldLost, errors.JobRejected):
            self._withdraw_hold(name, spec)
            raise
        except errors.JobError as error:
            if view is None:
                raise _refusal(error, subject) from None
            raise type(error)(f"{error}; {self._withdraw_hold(name, spec)}") from None
        except BaseException:
            notify(self._withdraw_hold(name, spec))
            raise

    def _withdraw_hold(self, name: str, spec: JobHoldSpec) -> str:
        # With `ended`, this also frees a hold whose start was reported a moment ago.
        change: Json = {"abort": True} | ({"process": {"ended": True}} if spec.process else {})
        try:
            with suppress(errors.NotFound):
                self._cluster.patch(kinds.JOB_HOLD, self.namespace, name, self._cluster.signed(change))
        except errors.JobError as error:
            unless = "Unless it ends by itself within a minute" if spec.process else "It may still be given. To end it"
            return f"{name} could not be withdrawn ({error}). {unless}: {release_run_command(self.namespace, name)}"
        return f"{name} was withdrawn"

    def _turns(self, created: RunView, timeout: Timeout, notify: Notify) -> Iterator[RunView]:
        """Yields each status that shows the hold as given. It ends only by raising."""
        limit, said = WaitLimit(timeout), None
        first = self._first_decision(created, min(max(limit.left, _DECISION_SECONDS), ANSWER_SECONDS))
        for view in self.watch(first, limit.left):
            assert view.hold
            if view.phase == Phase.REJECTED:
                raise errors.rejection_of(view)
            if reason := why_stop(view):
                raise errors.HoldLost(reason)
            if view.reason == Reason.CONSTRAINT_NOT_FOUND:
                self._find_constraint(view.hold)
            if view.phase == Phase.RUNNING:
                yield view
            elif view.phase == Phase.QUEUED and view.reason not in _UNDECIDED and view.message != said:
                said = view.message
                notify(f"{view.name} {view.phase}: {said}")

    def _first_decision(self, created: RunView, seconds: float) -> RunView:
        view = created
        with suppress(errors.WaitTimeout):
            for view in self._follow(created, seconds):
                if view.reason not in _UNDECIDED:
                    break
        if view.reason == Reason.UNSEEN:
            raise errors.Unreachable("no operator has answered")
        return view


def check_key(constraint: Constraint, key: str | None) -> None:
    if key is not None and constraint.spec.concurrency_key is None and not constraint.problem:
        raise errors.InvalidRequest(f"key: {constraint.title} has no concurrencyKey, so it can only be held as a whole")


def _refusal(error: errors.JobError, constraint: str) -> errors.JobError:
    """The API server puts the names of an admission policy and its binding before the policy's own message."""
    _, denied, message = str(error).partition(" denied request: ")
    if denied or isinstance(error, errors.AccessDenied):
        return errors.AccessDenied(f"you may not hold {constraint}: {message or error}")
    return error
