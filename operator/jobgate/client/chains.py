"""Waiting for what follows a run or a backfill: the runs of its chain, or the slices that depend on it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from jobgate.client.deadline import OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.dependent_slices import DependentSlices, dependent_slices
from jobgate.client.errors import RunNotFound, Unreachable, WaitTimeout
from jobgate.client.graph import GraphMethods
from jobgate.client.queries import RunRef
from jobgate.client.triggers import TriggerMethods
from jobgate.client.views import ChainView
from jobgate.client.words import some_of
from jobgate.core.model.bodies import record_of
from jobgate.protocol.runs import Chain
from jobgate.resources.base import Span

T = TypeVar("T")
OnOutage = Callable[[Unreachable], None]

_POLL_SECONDS = 1


class ChainMethods(TriggerMethods, GraphMethods):
    def chain(self, run: RunRef) -> ChainView:
        """The runs of the chain that the run belongs to, and the result of the run and all that follows it."""
        found = self._call_run(Chain, run, "/chain")
        return ChainView(**dict(found) | {"runs": list(map(record_of, found.runs))})

    def wait_chain(self, run: RunRef, timeout: Timeout = None) -> ChainView:
        """Returns once the run and all runs after it have ended, with any result."""
        return deque(self.watch_chain(run, timeout), maxlen=1).pop()

    def watch_chain(
        self, run: RunRef, timeout: Timeout = None, on_outage: OnOutage | None = None
    ) -> Iterator[ChainView]:
        """Yields each change until the chain has a result. It keeps waiting while the operator restarts."""
        view = self.status(run)

        def read() -> ChainView | None:
            nonlocal view
            try:
                return self.chain(view)
            except RunNotFound:
                # A request has no record until an operator has admitted it.
                if view.phase.final:
                    raise
                view = self.status(view)
                return None

        last = None
        for chain in filter(None, self._poll(read, timeout, on_outage)):
            if chain != last:
                yield (last := chain)
            if chain.result:
                return
            self.refuse_own_hold([each.id for each in chain.runs if not each.phase.final])
        left = [each.name for each in last.runs if not each.phase.final] or last.waiting if last else [view.name]
        raise WaitTimeout(f"stopped waiting; the chain continues with {some_of(left)}")

    def watch_dependent_slices(
        self, job: str, ranges: Sequence[Span], timeout: Timeout = None, on_outage: OnOutage | None = None
    ) -> Iterator[list[DependentSlices]]:
        """Yields each change of the slices that depend on these ranges of the job, until none of them is left to run.

        Call it once the job's own slices have ended.
        """

        def read() -> list[DependentSlices]:
            graph = self.graph(job)
            specs = {each.name: each.spec.slices for each in self.jobs() if each.spec and each.spec.slices}
            # Parents come first. A child's slices are due again before its parent's start, so none is missed.
            valid = [each.name for each in graph if each.name in specs and not each.problem]
            return dependent_slices(job, ranges, {name: (specs[name], self.coverage(name)) for name in valid})

        last = None
        for found in self._poll(read, timeout, on_outage):
            if found != last:
                yield (last := found)
            if not any(each.left for each in found):
                return
        raise WaitTimeout("stopped waiting; the dependent slices continue")

    def _poll(self, read: Callable[[], T], timeout: Timeout, on_outage: OnOutage | None) -> Iterator[T]:
        """Ends when the time is over. Like `watch`, it waits for an operator for as long as the cluster answers."""
        deadline, outage, answered = WaitLimit(timeout), None, False
        while True:
            try:
                value = read()
            except Unreachable as error:
                # An operator that has never answered may be at another address, so that wait has a limit.
                if not answered and not deadline.left:
                    raise
                if outage is None and on_outage:
                    on_outage(error)
                if outage is None or (not outage.left and answered and self._cluster_answers()):
                    outage = WaitLimit(OUTAGE_SECONDS)
                elif not outage.left:
                    raise
            else:
                outage, answered = None, True
                yield value
            if not deadline.left:
                return
            time.sleep(min(_POLL_SECONDS, deadline.left))

    def _cluster_answers(self) -> bool:
        with suppress(Unreachable):
            return self._cluster.send("GET", "/version").is_success
        return False
