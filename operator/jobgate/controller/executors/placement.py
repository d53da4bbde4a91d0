"""Which nodes a run's pod must avoid at present."""

from jobgate.controller.state import State
from jobgate.core.executors.pod import karpenter
from jobgate.core.model.records import Run, key_of
from jobgate.core.scheduling.affinity import Exclusions


async def exclusions_for(state: State, run: Run) -> Exclusions:
    nodes, now = state.cache.nodes, state.now()
    exclusions = state.cache.rules.exclusions(run.job_key, now)
    if exclusions.nodes and karpenter.turn_ends_at(run, now) and karpenter.manages_any(nodes.items.values()):
        named = [await nodes.find(key_of("", name)) for name in exclusions.nodes]
        # The rules may have changed meanwhile.
        latest = state.cache.rules.exclusions(run.job_key, state.now())
        return karpenter.without_names(latest) if latest == exclusions and not karpenter.manages_any(named) else latest
    return exclusions
