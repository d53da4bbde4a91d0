"""The one way in for runs, whichever trigger asked for them."""

from collections.abc import Callable
from dataclasses import dataclass

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.semaphore import Semaphore
from jobgate.core.model.records import Run
from jobgate.core.scheduling import admission
from jobgate.core.scheduling.admission import Admission


@dataclass(eq=False)
class Admitter:
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    now: Clock

    def decide(self, draft: Run, unsaved: dict[str, Run] | None = None) -> Admission:
        """`unsaved` holds what was decided earlier in the same pass, which this decision must see."""
        unsaved = unsaved or {}
        known = {run.id: run for run in self.records.of_job(draft.job_key)}
        known |= {run.id: run for run in unsaved.values() if run.job_key == draft.job_key}
        siblings = [run for run in known.values() if not run.phase.final and run.id != draft.id]
        return admission.admit(draft, siblings, self._grant_forecast(unsaved), self.cache.rules, self.now())

    def _grant_forecast(self, unsaved: dict[str, Run]) -> Callable[[Run], bool]:
        """Plans only if asked, since most requests meet no waiting run of their own job."""
        granted: set[str] | None = None

        def forecast(run: Run) -> bool:
            nonlocal granted
            if granted is None:
                runs = (self.records.active | unsaved).values()
                holds = self.semaphore.holds(runs)
                granted = {each.id for each in self.semaphore.plan(runs, holds).grants} | {hold.run for hold in holds}
            return run.id in granted

        return forecast

    async def save(self, decision: Admission) -> Run:
        # The displaced go first: after a crash here the request is simply decided again.
        for run in decision.displaced:
            await self.records.save(run)
        return await self.records.save(decision.run)
