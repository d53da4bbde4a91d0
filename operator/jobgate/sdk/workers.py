"""The processes that run worker jobs. These need a token."""

from jobgate.core import workers
from jobgate.core.workers import Worker
from jobgate.sdk.base import Base
from jobgate.sdk.checks import name_of


class Workers(Base):
    def workers(self, *, all_namespaces: bool = False) -> list[Worker]:
        """Those heard from in the last ten minutes, and any that still hold a run."""
        return self._ask(workers.Workers, "GET", "/workers", all_namespaces=all_namespaces).workers

    def disable_worker(self, worker_id: str) -> Worker:
        """The process finishes what it has, and is given no more."""
        return self._switch_worker(worker_id, disabled=True)

    def enable_worker(self, worker_id: str) -> Worker:
        return self._switch_worker(worker_id, disabled=False)

    def _switch_worker(self, worker_id: str, disabled: bool) -> Worker:
        return self._ask(Worker, "POST", f"/workers/{name_of('worker', worker_id)}", body={"disabled": disabled})
