"""A batch that ends without success keeps its messages until a rerun succeeds, or someone discards them.

A rerun has copies of the messages. Only one record counts as their owner: the batch's own, or else its oldest rerun.
"""

from collections import defaultdict
from collections.abc import Iterable

from jobgate.core.model.records import Run
from jobgate.protocol.messages import FailedBatch, FailedBatches
from jobgate.resources.run import RESULTS, Phase

UNSUCCESSFUL = tuple(phase for phase in RESULTS if phase != Phase.SUCCEEDED)


def _identity(run: Run) -> object:
    """A key can be used again once its record is gone, and its message then has the same id."""
    return (run.job_key, run.messages[0].id, run.messages[0].published_at) if run.messages else run.id


def _by_batch(runs: Iterable[Run]) -> dict[object, dict[str, Run]]:
    batches: dict[object, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if run.phase != Phase.REJECTED:
            batches[_identity(run)][run.id] = run
    return batches


def _topic(run: Run) -> str:
    # A record that was rebuilt after its job was deleted does not know its topic.
    return run.definition.messages.topic if run.definition and run.definition.messages else run.job


def review(ended: list[Run], related: list[Run]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the ids of the failed batches by topic, and the ids of the records that need not be kept.

    `related` are all the records that have the same messages as a rerun among those that `ended`.
    """
    batches, failed, settled = _by_batch([*related, *ended]), defaultdict(list), set[str]()
    for run in ended:
        runs = batches[_identity(run)].values()
        if any(each.phase == Phase.SUCCEEDED for each in runs):
            settled |= {each.id for each in runs if each.phase.final}
        elif run is min(runs, key=lambda each: (each.trigger != "Messages", each.created_at, each.sequence), default=0):
            failed[_topic(run)].append(run.id)
        else:
            settled.add(run.id)
    return failed, sorted(settled)


def view(runs: list[Run], related: list[Run]) -> FailedBatches:
    under_way = {_identity(run): run.name for run in related if not run.phase.final}

    def shown(run: Run) -> FailedBatch:
        fields = {name: getattr(run, name) for name in ("name", "job", "phase", "reason", "message", "messages")}
        rerun = under_way.get(_identity(run))
        return FailedBatch.model_construct(run_id=run.id, finished_at=run.sorted_at, rerun=rerun, **fields)

    return FailedBatches(batches=[shown(run) for run in runs])
