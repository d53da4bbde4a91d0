"""Reads a namespace's rules afresh before its runs are admitted or granted.

Watches are unordered across kinds, so a constraint that was applied before a run may be seen after it. The reading is
done outside the scheduler's loop, so a namespace with many rules or large definitions delays only itself.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.informer import UnreadableObject
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.controller.runtime.workqueue import WorkQueue, together
from jobgate.resources.keys import JobKey


class RuleRefresher:
    def __init__(
        self, cache: ClusterCache, throttle: WriteThrottle, queue: WorkQueue[str], on_done: Callable[[], None]
    ) -> None:
        self._cache, self._throttle, self._queue, self._on_done = cache, throttle, queue, on_done
        self._wanted: dict[str, dict[str, JobKey | None]] = defaultdict(dict)
        """By namespace and run id, the key of the definition to read with the rules."""
        self._done: set[str] = set()

    def ask(self, namespace: str, run_id: str, job_key: JobKey | None = None) -> None:
        if run_id not in self._done and run_id not in self._wanted[namespace]:
            self._wanted[namespace][run_id] = job_key
            self._queue.add(namespace)

    def take(self) -> set[str]:
        """The ids of the runs whose rules were read after they were asked for. Each is given only once."""
        done, self._done = self._done, set()
        return done

    async def reconcile(self, namespace: str) -> None:
        wanted = dict(self._wanted[namespace])
        if wanted:
            jobs = sorted(set(filter(None, wanted.values())))
            async with self._throttle.urgent(namespace):
                await together(self._cache.refresh_rules(namespace), *map(self._fetch_job, jobs))
            self._done |= wanted.keys()
            self._on_done()
        if later := {run_id: job for run_id, job in self._wanted.pop(namespace).items() if run_id not in wanted}:
            self._wanted[namespace] = later

    async def _fetch_job(self, key: JobKey) -> None:
        # Its runs then wait for it as for a missing one, and the namespace's other runs go on.
        with suppress(UnreadableObject):
            await self._cache.jobs.fetch(key)
