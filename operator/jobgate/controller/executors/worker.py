"""The driver of runs on workers. Workers call the operator, so most of the work is in controller/workers."""

from dataclasses import dataclass

from jobgate.controller.executors.base import ExecutorDriver
from jobgate.controller.runtime import Conflict
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core.executors.worker.executor import ObservedWorker
from jobgate.core.model.records import Run
from jobgate.core.run.reconcile import Observed
from jobgate.core.scheduling.ledger import Grant


@dataclass(eq=False)
class WorkerDriver(ExecutorDriver[ObservedWorker]):
    semaphore: Semaphore
    workers: WorkerRegistry

    def is_launching(self, run: Run) -> bool:
        return self.semaphore.grant_of(run) is not None

    async def launch(self, run: Run, grant: Grant) -> Run:
        raise Conflict  # The WorkerReconciler handles this grant, so the record that was read is out of date.

    async def observe(self, run: Run) -> tuple[Run, ObservedWorker]:
        return run, self.workers.observe(run)

    async def act(self, run: Run, observed: Observed) -> None:
        """The worker learns of a stop in the answer to its next report."""
