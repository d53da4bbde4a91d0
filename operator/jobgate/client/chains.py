"""A run together with the runs that follow it."""

from jobgate.client.queries import QueryMethods, RunRef
from jobgate.client.views import ChainView
from jobgate.core.model.bodies import record_of
from jobgate.protocol.runs import Chain


class ChainMethods(QueryMethods):
    def chain(self, run: RunRef) -> ChainView:
        """The runs of the chain that the run belongs to, and the result of the run and all that follows it."""
        found = self._call_run(Chain, run, "/chain")
        return ChainView(**dict(found) | {"runs": list(map(record_of, found.runs))})
