"""Pauses and node exclusions. Each is a separate policy, so a new pause cannot shorten or replace an earlier pause.

A policy belongs to the user who created it. Another user must ask explicitly to remove it.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from jobgate.client.activity import ActivityMethods
from jobgate.client.checks import listed, name_of, qualified, valid
from jobgate.client.deadline import ANSWER_SECONDS, OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.errors import (
    AccessDenied,
    InvalidRequest,
    JobNotFound,
    NotFound,
    Unreachable,
    WaitTimeout,
    WrongState,
)
from jobgate.client.objects import ObjectMethods
from jobgate.client.requests import new_name
from jobgate.client.views import JobView, Lifted, PolicyView
from jobgate.core.model.objects import Policy
from jobgate.core.scheduling.calendars import has_expired, in_force, is_scheduled
from jobgate.core.scheduling.policies import is_for_all_jobs, is_for_selector, node_name
from jobgate.protocol.activity import ActionRequest
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time, parse_duration
from jobgate.resources.policy import ClusterPolicySpec, PolicySpec, policy_reference
from jobgate.resources.selector import Selector, parse_selector, selector_text

Length = timedelta | str | None
_Filter = Callable[[PolicyView], bool]
_Period = dict[str, datetime | None]
# How long to wait for a job's status to show that a pause has been removed.
_STATUS_SECONDS = 5
# A start that is further in the past is taken for a mistake, such as the wrong time zone.
_LATE_START = timedelta(minutes=1)
_REMEMBERED_POLICIES = 100


class Resumed(Lifted):
    scheduled: list[PolicyView]
    """Policies that will suspend these jobs later. They do not count for `blocked`."""


class PolicyMethods(ObjectMethods, ActivityMethods):
    def pause(
        self,
        *jobs: str,
        start: datetime | None = None,
        duration: Length = None,
        reason: str | None = None,
        request_id: str | None = None,
    ) -> list[PolicyView]:
        """Suspends the jobs, from now or `start`, until `resume` or for `duration`. Runs that have started continue."""
        if not jobs:
            raise InvalidRequest("name the jobs to pause, or use pause_all")
        period, members = _period(start, duration), self._members(jobs, all_namespaces=False)
        return [
            self._add(f"{job}-paused", False, period, reason, request_id, jobs=[job], suspend=True) for job in members
        ]

    def pause_all(
        self,
        *,
        except_: Iterable[str] = (),
        start: datetime | None = None,
        duration: Length = None,
        reason: str | None = None,
        request_id: str | None = None,
        all_namespaces: bool = False,
    ) -> PolicyView:
        period, exempt = _period(start, duration), self._members(except_, all_namespaces)
        return self._add("all-paused", all_namespaces, period, reason, request_id, except_=exempt, suspend=True)

    def pause_matching(
        self,
        selector: str,
        *,
        except_: Iterable[str] = (),
        start: datetime | None = None,
        duration: Length = None,
        reason: str | None = None,
        request_id: str | None = None,
        all_namespaces: bool = False,
    ) -> PolicyView:
        """Suspends the jobs whose JobDefinitions have these labels, now or later. At least one must have them now."""
        wanted, period = _selector(selector), _period(start, duration)
        if not self._matching(wanted, all_namespaces):
            raise self._no_match(wanted, all_namespaces)
        exempt = self._members(except_, all_namespaces)
        return self._add(
            "selected-paused", all_namespaces, period, reason, request_id, selector=wanted, except_=exempt, suspend=True
        )

    def resume(self, *jobs: str, all_users: bool = False, reason: str | None = None) -> Resumed:
        """Undoes the caller's `pause`, or with `all_users` everyone's, and `pauseAfterFailures` for the jobs.

        Like the other ways to resume, this also removes the pauses that have not started yet.
        """
        if not jobs:
            raise InvalidRequest("name the jobs to resume, or use resume_all")
        after_failures = {names.failure_pause_name(name_of("job", job)) for job in jobs}

        def is_their_pause(policy: PolicyView) -> bool:
            alone = len(policy.spec.jobs) == 1 and policy.spec.jobs[0] in jobs
            return policy.name in after_failures or (policy.own and policy.spec.suspend and alone)

        # The pause of a job that has since been deleted can still be undone.
        policies = self.policies() + self.scheduled_policies()
        paused = {job for each in policies if each.namespace and is_their_pause(each) for job in each.spec.jobs}
        self._members(set(jobs) - paused, all_namespaces=False)
        removed = self._remove(False, is_their_pause, all_users, reason)
        named = [each for each in self.jobs() if each.name in jobs]
        return self._blocked_if_any_paused(self._remaining(removed, False, named, is_their_pause), named)

    def resume_matching(
        self, selector: str, *, all_namespaces: bool = False, all_users: bool = False, reason: str | None = None
    ) -> Resumed:
        """Undoes the caller's `pause_matching` with the same selector, or with `all_users` everyone's."""
        wanted = _selector(selector)

        def is_its_pause(policy: PolicyView) -> bool:
            in_scope = (policy.namespace is None) == all_namespaces
            return in_scope and policy.own and policy.spec.suspend and is_for_selector(policy.spec, wanted)

        jobs = self._matching(wanted, all_namespaces)
        removed = self._remove(all_namespaces, is_its_pause, all_users, reason)
        left = self._remaining(removed, all_namespaces, jobs, is_its_pause)
        if not (jobs or removed or left.policies or left.scheduled):
            raise self._no_match(wanted, all_namespaces)
        return self._blocked_if_any_paused(left, jobs)

    def resume_all(
        self, *, all_namespaces: bool = False, all_users: bool = False, reason: str | None = None
    ) -> Resumed:
        """Undoes the caller's `pause_all`, or with `all_users` everyone's. Other pauses stay."""

        def pauses_all(policy: PolicyView) -> bool:
            return policy.spec.suspend and _applies_to_all(policy, all_namespaces)

        removed = self._remove(all_namespaces, lambda each: each.own and pauses_all(each), all_users, reason)
        jobs = self.jobs(all_namespaces=all_namespaces)
        left = self._remaining(removed, all_namespaces, jobs, pauses_all)
        suspended = any(map(pauses_all, left.policies))
        return left.but(blocked=suspended or (not left.complete and self._paused_from_cluster(jobs)))

    def exclude_node(
        self,
        node: str,
        *,
        jobs: Iterable[str] = (),
        duration: Length = None,
        reason: str | None = None,
        request_id: str | None = None,
        all_namespaces: bool = False,
        force: bool = False,
    ) -> PolicyView:
        """Keeps new runs of `jobs`, or of all jobs, off a node or a worker's host. Running work is not stopped.

        With `force`, the name is accepted even if no node or worker has it now.
        """
        node = name_of("node", node_name(node))
        if not force:
            self._check_machine(node, all_namespaces)
        members = self._members(jobs, all_namespaces)
        prefix = f"exclude-{node[:40].rstrip('.-')}"
        return self._add(
            prefix, all_namespaces, _period(None, duration), reason, request_id, jobs=members, excluded_nodes=[node]
        )

    def include_node(
        self, node: str, *, all_namespaces: bool = False, all_users: bool = False, reason: str | None = None
    ) -> Lifted:
        """Undoes the caller's `exclude_node`, or with `all_users` everyone's."""
        node = name_of("node", node_name(node))
        labels = None
        with suppress(AccessDenied):
            labels = (self._cluster.get(kinds.NODE, None, node) or {}).get("metadata", {}).get("labels", {})

        def excludes(spec: PolicySpec) -> bool:
            selector = spec.excluded_node_selector
            return node in spec.excluded_nodes or bool(selector and (labels is None or selector.matches(labels)))

        def is_its_exclusion(policy: PolicyView) -> bool:
            in_scope = (policy.namespace is None) == all_namespaces
            return in_scope and policy.own and policy.spec.excluded_nodes == [node]

        removed = self._remove(all_namespaces, is_its_exclusion, all_users, reason)
        found, complete = self._in_force(all_namespaces)
        policies = [each for each in map(PolicyView.read, found) if excludes(each.spec)]
        jobs = self.jobs(all_namespaces=all_namespaces)
        return Lifted(
            removed=removed,
            policies=policies,
            jobs=[job.key for job in jobs if job.spec and node in job.spec.excluded_nodes],
            blocked=any(is_its_exclusion(each) or _applies_to_all(each, all_namespaces) for each in policies),
            complete=complete,
        )

    def lift_policy(self, name: str, *, cluster: bool = False, reason: str | None = None) -> PolicyView:
        """Ends one pause or exclusion that jobgate created, whichever user it belongs to."""
        kind = _kind(cluster)
        raw = self._cluster.get(kind, self.namespace, name)
        if raw is None or (policy := PolicyView.read(raw)).spec.lifted:
            raise NotFound(f"there is no {kind.name} {name}")
        if not policy.own:
            raise WrongState(f"jobgate did not make {kind.name} {name}; remove it where it is defined")
        self._lift(policy, reason)
        return policy

    def wait_until_idle(
        self,
        pauses: Sequence[PolicyView],
        timeout: Timeout = None,
        on_wait: Callable[[list[JobView]], None] | None = None,
    ) -> None:
        """Returns once the pauses have started and none of their jobs is running.

        Calls `on_wait` with the jobs that are still running.
        """
        deadline = WaitLimit(timeout)
        while any(is_scheduled(self._not_ended(each).spec, datetime.now(UTC)) for each in pauses):
            if not deadline.left:
                raise WaitTimeout("stopped waiting before the pause started; it remains scheduled")
            time.sleep(1)
        answer, progress, behind = WaitLimit(ANSWER_SECONDS), WaitLimit(OUTAGE_SECONDS), list[JobView]()
        while True:
            policies = [self._not_ended(each) for each in pauses]
            views = [pause.but(spec=policy.spec) for pause, policy in zip(pauses, policies, strict=True)]
            jobs = self.jobs(all_namespaces=any(each.namespace != self.namespace for each in pauses))
            jobs = [job for job in jobs if any(each.pauses(job) for each in views)]
            running = [job for job in jobs if job.status and job.status.running]
            seen = all(each.status for each in policies)
            # A job's number of running runs is reliable only in a status that names the pause.
            before, behind = behind, [job for job in jobs if not _shows(job, views)]
            if seen and not running and not behind:
                return
            if len(behind) != len(before):
                progress = WaitLimit(OUTAGE_SECONDS)
            if behind and not progress.left:
                raise Unreachable(
                    f"the pause is saved, but the status of job {behind[0].key} does not show it. "
                    "Check that the operator serves that namespace, and is not older than this program"
                )
            if not seen and not answer.left:
                raise Unreachable("the pause is saved, but no operator has seen it")
            if not deadline.left:
                keys = ", ".join(job.key for job in running)
                state = f"still running: {keys}" if running else "no operator has confirmed it"
                raise WaitTimeout(f"stopped waiting, but the pause remains in force; {state}")
            if running and on_wait:
                on_wait(running)
            time.sleep(1)

    def _not_ended(self, pause: PolicyView) -> Policy:
        raw = self._cluster.get(_kind(pause.namespace is None), pause.namespace, pause.name)
        if raw is None or has_expired((policy := Policy.read(raw)).spec, datetime.now(UTC)):
            raise WrongState(f"the pause {pause.name} ended before the running runs did")
        return policy

    def _check_machine(self, node: str, all_namespaces: bool) -> None:
        """Checks that the node or host exists, since a policy with a misspelt name would silently do nothing."""
        try:
            if self._cluster.get(kinds.NODE, None, node):
                return
        except AccessDenied:
            return
        anyway = "To exclude it anyway, use --force"
        # Try the JobWorkers first, since reading them needs neither a token nor the operator.
        with suppress(AccessDenied):
            if node in {node_name(each.spec.node) for each in self.job_workers(all_namespaces=all_namespaces)}:
                return
        try:
            workers = self.workers(all_namespaces=all_namespaces)
        except (AccessDenied, Unreachable) as error:
            raise NotFound(f"there is no node {node}, and the workers cannot be listed ({error}). {anyway}") from None
        if node not in {node_name(each.node) for each in workers}:
            raise NotFound(f"there is no node {node}, and no worker outside the cluster has that host. {anyway}")

    def _members(self, jobs: Iterable[str], all_namespaces: bool) -> list[str]:
        """The jobs' names as a policy needs them. Each job must exist, or the policy would silently do nothing."""
        members = []
        for job in listed(jobs):
            namespace, name = qualified("job", job, self.namespace) if all_namespaces else (self.namespace, job)
            found = self.in_namespace(namespace).job(name_of("job", name))
            members.append(found.key if all_namespaces else name)
        return sorted(set(members))

    def _matching(self, selector: Selector, all_namespaces: bool) -> list[JobView]:
        return [job for job in self.jobs(all_namespaces=all_namespaces) if selector.matches(job.labels)]

    def _no_match(self, selector: Selector, all_namespaces: bool) -> JobNotFound:
        where = "any namespace" if all_namespaces else f"namespace {self.namespace}"
        return JobNotFound(f"no JobDefinition in {where} has labels that match {selector_text(selector)}")

    def _add(
        self, prefix: str, cluster: bool, period: _Period, reason: str | None, request_id: str | None, **fields: object
    ) -> PolicyView:
        spec = valid(ClusterPolicySpec if cluster else PolicySpec, reason=reason, **period, **fields)
        user = self.user() or None
        for policy in map(PolicyView.read, self._cluster.find(_kind(cluster), self.namespace)):
            if policy.own and policy.made_by == user and policy.spec.to_json() == spec.to_json():
                return policy
        self._remove(cluster, lambda _: False, all_users=False)  # This removes only expired policies.
        body = spec.model_dump(mode="json", exclude_defaults=True)
        name = new_name(prefix, request_id)
        if request_id and self._has_ended(cluster, name):
            raise WrongState(f"this request already made the policy {name}, which has ended since; nothing was done")
        try:
            created = self._cluster.create(_kind(cluster), self.namespace, {"name": name}, body)
            return PolicyView.read(created).but(maker=user)
        except WrongState:
            if earlier := self._cluster.get(_kind(cluster), self.namespace, name):
                return PolicyView.read(earlier)
            raise

    def _has_ended(self, cluster: bool, name: str) -> bool:
        """A lifted policy is deleted, and then only the activity has its name. A pause must work without that."""
        if raw := self._cluster.get(_kind(cluster), self.namespace, name):
            return has_expired(PolicyView.read(raw).spec, datetime.now(UTC))
        with suppress(AccessDenied, Unreachable):
            made = self.activity(actions=("Pause", "ExcludeNode"), limit=_REMEMBERED_POLICIES, all_namespaces=cluster)
            return any(each.name == name for each in made)
        return False

    def _lift(self, policy: PolicyView, reason: str | None) -> None:
        """The operator deletes the policy once it has recorded who lifted it. A deletion would leave no name."""
        patch = self._cluster.signed({"lifted": True, "liftReason": valid(ActionRequest, reason=reason).reason})
        self._cluster.patch(_kind(policy.namespace is None), policy.namespace, policy.name, patch)

    def _remove(self, cluster: bool, wanted: _Filter, all_users: bool, reason: str | None = None) -> list[PolicyView]:
        """Also deletes jobgate's expired policies, but only after an hour, in case a clock is wrong."""
        removed, user, long_ago = [], self.user(), datetime.now(UTC) - timedelta(hours=1)
        for raw in self._cluster.find(_kind(cluster), self.namespace):
            view = PolicyView.read(raw)
            if view.spec.lifted:
                continue
            if view.own and has_expired(view.spec, long_ago):
                with suppress(NotFound, AccessDenied):
                    self._cluster.call("DELETE", _kind(cluster).path(view.namespace, view.name))
            elif wanted(view) and (all_users or not view.is_of_another(user)):
                with suppress(NotFound):
                    self._lift(view, reason)
                    removed.append(view)
        return removed

    def _remaining(self, removed: list[PolicyView], everywhere: bool, jobs: list[JobView], wanted: _Filter) -> Resumed:
        """Finds the policies that still apply to these jobs, and the `wanted` ones even if they apply to no job now."""
        found, complete = self._find_rules(kinds.POLICY, kinds.CLUSTER_POLICY, everywhere)
        policies, now = [], datetime.now(UTC)
        for view in map(PolicyView.read, found):
            if wanted(view) or any(map(view.pauses if view.spec.suspend else view.covers, jobs)):
                policies.append(view)
        return Resumed(
            removed=removed,
            policies=[each for each in policies if in_force(each.spec, now)],
            scheduled=[each for each in policies if each.spec.suspend and is_scheduled(each.spec, now)],
            jobs=[job.key for job in jobs if job.spec and job.spec.suspend],
            blocked=False,
            complete=complete,
        )

    def _blocked_if_any_paused(self, left: Resumed, jobs: list[JobView]) -> Resumed:
        suspended = bool(left.jobs) or any(each.spec.suspend for each in left.policies)
        return left.but(blocked=suspended or (not left.complete and self._paused_from_cluster(jobs)))

    def _paused_from_cluster(self, jobs: list[JobView]) -> bool:
        """Whether a ClusterJobPolicy suspends one of the jobs. This is for callers who may not list those policies."""
        deadline = WaitLimit(_STATUS_SECONDS)
        for job in jobs:
            # A status names a cluster policy only if there is no other cause. So wait while it names a removed pause.
            while (cause := _suspension(job)).startswith("suspended by policy") and deadline.left:
                if any(each.spec.suspend and each.pauses(job) for each in self.policies_of(job)):
                    break
                time.sleep(0.2)
                job = self.in_namespace(job.namespace).job(job.name)
            if cause.startswith("suspended by cluster policy"):
                return True
        return False


def _kind(cluster: bool) -> kinds.Kind:
    return kinds.CLUSTER_POLICY if cluster else kinds.POLICY


def _shows(job: JobView, pauses: Iterable[PolicyView]) -> bool:
    named = (job.status and job.status.suspended_by) or ()
    return all(policy_reference(each.namespace, each.name) in named for each in pauses if each.pauses(job))


def _suspension(job: JobView) -> str:
    return (job.status.message or "") if job.status and job.status.state == "Suspended" else ""


def _applies_to_all(policy: PolicyView, all_namespaces: bool) -> bool:
    """Whether the policy applies to all jobs of the namespace or, with `all_namespaces`, of the cluster."""
    return is_for_all_jobs(policy.spec) and not (all_namespaces and policy.namespace)


def _selector(text: str) -> Selector:
    try:
        return parse_selector(text)
    except ValueError as error:
        raise InvalidRequest(f"selector: {error}") from None


def _period(start: datetime | None, duration: Length) -> _Period:
    """A policy's `from` and `until`. The duration counts from the start."""
    now = datetime.now(UTC)
    if start is not None:
        start = valid(PolicySpec, **{"from": start}).from_
    if start and start < now - _LATE_START:
        raise InvalidRequest(f"the start of the pause, {format_time(start)}, is in the past")
    if start is None or start <= now:
        return {"until": _after(now + timedelta(seconds=1), duration)}
    return {"from": start.replace(microsecond=0), "until": _after(start, duration)}


def _after(start: datetime, duration: Length) -> datetime | None:
    if duration is None:
        return None
    try:
        length = parse_duration(duration)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    if length < timedelta(seconds=1):
        raise InvalidRequest("the duration must be at least 1s")
    return (start + length).replace(microsecond=0)
