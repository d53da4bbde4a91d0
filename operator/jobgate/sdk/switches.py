"""Pauses and node exclusions. Each is a policy of its own, so none can shorten or replace an earlier one."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from jobgate.core.objects import Policy
from jobgate.core.records import key_of
from jobgate.resources import kinds, names
from jobgate.resources.base import parse_duration
from jobgate.resources.policy import ClusterPolicySpec, PolicySpec
from jobgate.sdk.checks import listed, name_of, qualified, valid
from jobgate.sdk.deadline import ANSWER_SECONDS, Deadline, Timeout
from jobgate.sdk.errors import AccessDenied, InvalidRequest, NotFound, Unreachable, WaitTimeout, WrongState
from jobgate.sdk.jobs import Jobs
from jobgate.sdk.rules import Rules, policy_kind
from jobgate.sdk.views import JobView, Lifted, PolicyView

Length = timedelta | str | None
_HELD = ("Suspended", "Invalid")


class Switches(Jobs, Rules):
    def pause(self, *jobs: str, duration: Length = None, reason: str | None = None) -> list[PolicyView]:
        """Suspends the jobs, until `resume` or for `duration`. Running runs finish."""
        if not jobs:
            raise InvalidRequest("name the jobs to pause, or use pause_all")
        members = self._members(jobs, all_namespaces=False)
        return [self._add(f"{job}-paused", False, duration, reason, jobs=[job], suspend=True) for job in members]

    def pause_all(
        self,
        *,
        except_: Iterable[str] = (),
        duration: Length = None,
        reason: str | None = None,
        all_namespaces: bool = False,
    ) -> PolicyView:
        spared = self._members(except_, all_namespaces)
        return self._add("all-paused", all_namespaces, duration, reason, except_=spared, suspend=True)

    def resume(self, *jobs: str) -> Lifted:
        """Undoes `pause` and `pauseAfterFailures` for the jobs."""
        if not jobs:
            raise InvalidRequest("name the jobs to resume, or use resume_all")
        after_failures = {names.failure_pause_name(name_of("job", job)) for job in jobs}

        def is_their_pause(policy: PolicyView) -> bool:
            alone = len(policy.spec.jobs) == 1 and policy.spec.jobs[0] in jobs
            return policy.name in after_failures or (policy.own and policy.spec.suspend and alone)

        # The pause of a job that has since been deleted can still be undone.
        paused = {job for each in self.policies() if each.namespace and is_their_pause(each) for job in each.spec.jobs}
        self._members(set(jobs) - paused, all_namespaces=False)
        removed = self._remove(False, is_their_pause)
        return self._left(removed, False, [each for each in self.jobs() if each.name in jobs])

    def resume_all(self, *, all_namespaces: bool = False) -> Lifted:
        """Undoes `pause_all`. Jobs that were paused by name stay paused."""
        removed = self._remove(
            all_namespaces, lambda each: each.own and each.spec.suspend and not (each.spec.jobs or each.spec.selector)
        )
        return self._left(removed, all_namespaces, self.jobs(all_namespaces=all_namespaces))

    def exclude_node(
        self,
        node: str,
        *,
        jobs: Iterable[str] = (),
        duration: Length = None,
        reason: str | None = None,
        all_namespaces: bool = False,
    ) -> PolicyView:
        """Keeps new pods off the node: those of `jobs`, or of all jobs. Running pods are left alone."""
        name_of("node", node)
        with suppress(AccessDenied):
            if self._cluster.get(kinds.NODE, None, node) is None:
                raise NotFound(f"there is no node {node}")
        members = self._members(jobs, all_namespaces)
        prefix = f"exclude-{node[:40].rstrip('.-')}"
        return self._add(prefix, all_namespaces, duration, reason, jobs=members, excluded_nodes=[node])

    def include_node(self, node: str, *, all_namespaces: bool = False) -> Lifted:
        """Undoes `exclude_node`."""
        name_of("node", node)
        labels = None
        with suppress(AccessDenied):
            labels = (self._cluster.get(kinds.NODE, None, node) or {}).get("metadata", {}).get("labels", {})

        def excludes(spec: PolicySpec) -> bool:
            selector = spec.excluded_node_selector
            return node in spec.excluded_nodes or bool(selector and (labels is None or selector.matches(labels)))

        removed = self._remove(all_namespaces, lambda each: each.own and each.spec.excluded_nodes == [node])
        policies, complete = self._in_force(all_namespaces)
        jobs = self.jobs(all_namespaces=all_namespaces)
        return Lifted(
            removed=removed,
            policies=[PolicyView.of(each) for each in policies if excludes(each.spec)],
            jobs=[job.key for job in jobs if job.spec and node in job.spec.excluded_nodes],
            complete=complete,
        )

    def lift_policy(self, name: str, *, cluster: bool = False) -> PolicyView:
        """Deletes one pause or exclusion that jobgate made."""
        kind = policy_kind(cluster)
        raw = self._cluster.get(kind, self.namespace, name)
        if raw is None:
            raise NotFound(f"there is no {kind.name} {name}")
        policy = PolicyView.of(Policy.read(raw))
        if not policy.own:
            raise WrongState(f"jobgate did not make {kind.name} {name}; remove it where it is defined")
        self._cluster.call("DELETE", kind.path(self.namespace, name))
        return policy

    def wait_until_idle(
        self,
        pauses: Sequence[PolicyView],
        timeout: Timeout = None,
        on_wait: Callable[[list[JobView]], None] | None = None,
    ) -> None:
        """Returns once no job under these pauses is running. `on_wait` is told which still are."""
        deadline, answer, was_idle = Deadline(timeout), Deadline(ANSWER_SECONDS), False
        while True:
            policies = [self._still_in_force(each) for each in pauses]
            jobs = self.jobs(all_namespaces=any(each.namespace != self.namespace for each in pauses))
            jobs = [job for job in jobs if any(each.covers(job.key, job.labels) for each in policies)]
            running = [job for job in jobs if job.status and job.status.running]
            # A count from before the operator saw the pause says nothing.
            seen = all(each.status for each in policies)
            idle = seen and not running and all(job.status and job.status.state in _HELD for job in jobs)
            # Twice, since a run that was granted just before the pause shows a moment later.
            if idle and was_idle:
                return
            was_idle = idle
            if not seen and not answer.left:
                raise Unreachable("the pause is saved, but no operator has seen it")
            if not idle and not deadline.left:
                keys = ", ".join(job.key for job in running)
                state = f"still running: {keys}" if running else "no operator has confirmed it"
                raise WaitTimeout(f"stopped waiting, and the pause stays; {state}")
            if running and on_wait:
                on_wait(running)
            time.sleep(1)

    def _still_in_force(self, pause: PolicyView) -> Policy:
        raw = self._cluster.get(policy_kind(pause.namespace is None), pause.namespace, pause.name)
        if raw is None or not (policy := Policy.read(raw)).in_force(datetime.now(UTC)):
            raise WrongState(f"the pause {pause.name} ended before the running runs did")
        return policy

    def _members(self, jobs: Iterable[str], all_namespaces: bool) -> list[str]:
        """As a policy names them. A misspelt name would be a switch that silently does nothing."""
        members = []
        for job in listed(jobs):
            namespace, name = (
                qualified("job", job, self.namespace) if all_namespaces else (self.namespace, name_of("job", job))
            )
            self.in_namespace(namespace).job(name)
            members.append(key_of(namespace, name) if all_namespaces else name)
        return sorted(set(members))

    def _add(self, prefix: str, cluster: bool, duration: Length, reason: str | None, **fields: object) -> PolicyView:
        spec = valid(ClusterPolicySpec if cluster else PolicySpec, until=_until(duration), reason=reason, **fields)
        for policy in map(PolicyView.of, self._find_policies(cluster, self.namespace)):
            if policy.own and policy.spec.to_json() == spec.to_json():
                return policy
        with suppress(AccessDenied):
            self._remove(cluster, lambda _: False)  # Only the expired ones.
        body = spec.model_dump(mode="json", exclude_defaults=True)
        created = self._cluster.create(policy_kind(cluster), self.namespace, {"generateName": f"{prefix}-"}, body)
        return PolicyView.of(Policy.read(created))

    def _remove(self, cluster: bool, wanted: Callable[[PolicyView], bool]) -> list[PolicyView]:
        """Also clears away our own policies that expired long enough ago for no clock to disagree."""
        removed, long_ago = [], datetime.now(UTC) - timedelta(hours=1)
        for policy in self._find_policies(cluster, self.namespace):
            view = PolicyView.of(policy)
            if wanted(view) or (view.own and not policy.in_force(long_ago)):
                with suppress(NotFound):
                    self._cluster.call("DELETE", policy_kind(cluster).path(view.namespace, view.name))
                    removed += [view] if wanted(view) else []
        return removed

    def _left(self, removed: list[PolicyView], all_namespaces: bool, jobs: list[JobView]) -> Lifted:
        policies, complete = self._in_force(all_namespaces)
        covering = [each for each in policies if any(each.covers(job.key, job.labels) for job in jobs)]
        return Lifted(
            removed=removed,
            policies=list(map(PolicyView.of, covering)),
            jobs=[job.key for job in jobs if job.spec and job.spec.suspend],
            complete=complete,
        )


def _until(duration: Length) -> datetime | None:
    if duration is None:
        return None
    try:
        length = parse_duration(duration)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    if length < timedelta(seconds=1):
        raise InvalidRequest("the duration must be at least 1s")
    return (datetime.now(UTC) + length + timedelta(seconds=1)).replace(microsecond=0)
