"""The processes that run worker jobs. All but `job_workers` need a token."""

from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of, valid
from jobgate.client.errors import MissingCrd
from jobgate.core.model.objects import JobWorker
from jobgate.protocol import workers
from jobgate.protocol.runs import Justification
from jobgate.protocol.workers import WorkerBody
from jobgate.resources import kinds


class WorkerMethods(ClientBase):
    def workers(self, *, all_namespaces: bool = False) -> list[WorkerBody]:
        """Those heard from in the last ten minutes, and any that may still be running something."""
        return self._ask(workers.Workers, "GET", "/workers", all_namespaces=all_namespaces).workers

    def job_workers(self, *, all_namespaces: bool = False) -> list[JobWorker]:
        """What Kubernetes knows of the workers that may be running something."""
        try:
            return list(map(JobWorker.read, self._cluster.find(kinds.JOB_WORKER, self._scope(all_namespaces))))
        except MissingCrd:
            return []

    def release_worker(self, worker_id: str, reason: str) -> WorkerBody:
        """Frees all the holds of a worker that shows NoEvidence. `reason` says how you know that it has stopped.

        Returns the worker as it was before, so `holding` has the jobs that were freed.
        """
        body = valid(Justification, reason=reason.strip())
        return self._ask(WorkerBody, "POST", f"/workers/{name_of('worker', worker_id)}/release", body=body.to_json())

    def disable_worker(self, worker_id: str) -> WorkerBody:
        """The process finishes what it has, and is given no more."""
        return self._switch_worker(worker_id, disabled=True)

    def enable_worker(self, worker_id: str) -> WorkerBody:
        return self._switch_worker(worker_id, disabled=False)

    def _switch_worker(self, worker_id: str, disabled: bool) -> WorkerBody:
        return self._ask(WorkerBody, "POST", f"/workers/{name_of('worker', worker_id)}", body={"disabled": disabled})
