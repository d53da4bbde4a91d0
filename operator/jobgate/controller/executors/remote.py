"""The driver of remote jobs. It keeps an adapter pod running, and handles that adapter's reports."""

from dataclasses import dataclass
from datetime import timedelta

from jobgate.controller.executors.pod import PodDriver
from jobgate.controller.reconcilers.results import ResultWriter
from jobgate.controller.runtime import Clock, Informer, retrying
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.runs import RunService
from jobgate.core.executors import remote
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import RemoteState, Run
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.run.reconcile import Observed
from jobgate.core.scheduling.affinity import UnbuildablePod
from jobgate.protocol.errors import Denied
from jobgate.protocol.remote import AdapterInstructions, AdapterReport
from jobgate.resources.keys import ObjectKey


class RemoteDriver(PodDriver):
    async def act(self, run: Run, observed: Observed) -> None:
        attempt = run.attempts[-1]
        if attempt.pod or not (attempt.remote and attempt.remote.relaunch_at):
            await super().act(run, observed)
        elif attempt.remote.relaunch_at <= self.now():
            await self.records.save(await self._with_new_adapter(run, attempt.remote))
        else:
            self.queue.add_at(run.id, attempt.remote.relaunch_at)

    async def _with_new_adapter(self, run: Run, state: RemoteState) -> Run:
        """The new adapter is in the same attempt and under the same hold, since the remote job is still running."""
        # The garbage collector would remove a pod of a deleted JobRun before it could stop the remote job.
        owner = await self.cache.job_runs.find(run.job_run_key, run.job_run_uid)
        owned = run if owner and not owner.meta.deleting else run.but(job_run_uid=None)
        try:
            pod = await self._create_pod(owned, run.attempts[-1].token)
        except (Refused, UnbuildablePod) as error:
            trouble, later = f"no adapter can be launched: {error}"[:500], self.now() + timedelta(seconds=10)
            return run.with_attempt(remote=state.but(trouble=trouble, relaunch_at=later))
        if pod is None or pod.attempt is None or pod.run_id != run.id:
            return run.with_attempt(remote=state.but(adapters=state.adapters + 1))
        return run.with_attempt(pod=pod.meta.name, pod_uid=pod.meta.uid, exclusions=pod.attempt.exclusions)


@dataclass(eq=False)
class AdapterService:
    pods: Informer[Pod]
    semaphore: Semaphore
    run_service: RunService
    results: ResultWriter
    now: Clock

    async def report(self, pod: ObjectKey, uid: str, report: AdapterReport) -> AdapterInstructions:
        async def attempt() -> AdapterInstructions:
            epoch = self.semaphore.epoch.value
            run = await self.run_service.run_of_pod(pod, uid)
            if not run.spec.remote:
                raise Denied(f"{run.job} is not a remote job")
            updated, instructions = remote.apply_report(run, report, self.now())
            try:
                await self._leave_trace(updated, pod, uid)
            except (Refused, Unavailable) as error:
                # No job may start without a trace. Other reports must not wait for one, and the adapter repeats them.
                if instructions.may_start:
                    raise Unavailable(f"the start cannot be noted on this pod: {error}") from error
            if instructions.may_start:
                await self.semaphore.confirm(epoch)
            if updated != run:
                await self.results.save(updated)
            return instructions

        return await retrying(attempt)

    async def _leave_trace(self, run: Run, key: ObjectKey, uid: str) -> None:
        pod = await self.pods.find(key, uid)
        trace = pod and remote.missing_trace(run, pod)
        if pod is None or (trace and not await self.pods.mark(pod.meta, annotations=trace)):
            raise Unavailable("the pod is gone")
