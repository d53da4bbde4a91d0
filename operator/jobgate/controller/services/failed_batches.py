"""Marks which finished records have failed messages. The store never prunes those, or any unreviewed record."""

import logging
from collections import defaultdict
from contextlib import suppress

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.runtime import new_version
from jobgate.core import activity
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Store
from jobgate.core.triggers import events, failed_batches, messages
from jobgate.protocol.activity import Person
from jobgate.protocol.errors import Missing, Unstorable
from jobgate.protocol.messages import Discard, Discarded, FailedBatches, Topic, Topics
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import Phase

log = logging.getLogger(__name__)

_PAGE = 100


async def review_batches(store: Store, namespace: str | None) -> None:
    """This depends only on the records, so any operator may run it at any time, and again after a crash."""
    previous: set[str] = set()
    while ended := await store.unreviewed_batches(namespace, _PAGE):
        if (ids := {run.id for run in ended}) == previous:
            return  # The store refuses to mark these records. They stay unreviewed, so they are kept.
        previous = ids
        reruns = [run for run in ended if not messages.owned_message_ids(run)]
        failed, settled = failed_batches.review(ended, await _related(store, reruns))
        for topic, run_ids in failed.items():
            with suppress(Unstorable):
                await store.mark_failed(run_ids, topic)
        # Settle the successful reruns last, so that a crash in between leaves them to be reviewed again.
        successes = {run.id for run in ended if run.phase == Phase.SUCCEEDED}
        with suppress(Unstorable):
            for run_ids in filter(None, ([each for each in settled if each not in successes], sorted(successes))):
                await store.settle_batches(run_ids)
        if len(ended) < _PAGE:
            return


async def _related(store: Store, runs: list[Run]) -> list[Run]:
    first_ids: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        first_ids[run.namespace] += [each.id for each in run.messages[:1]]
    return [run for namespace, ids in first_ids.items() for run in await store.batches_starting_with(namespace, ids)]


async def topics(store: Store, namespace: str | None) -> Topics:
    await review_batches(store, namespace)
    failed = await store.failed_messages(namespace)
    found = []
    own = (each for each in await store.topics(namespace) if not events.subscriber_of(*each))
    for space, name in sorted({*own, *failed}):
        backlog, count = await store.backlog(space, name), failed.get((space, name), 0)
        found.append(Topic.model_construct(namespace=space, name=name, backlog=backlog, failed=count))
    return Topics(topics=found)


async def listing(store: Store, namespace: str, topic: str, limit: int, skip: int = 0) -> FailedBatches:
    await review_batches(store, namespace)
    runs = await store.failed_batches(namespace, topic, limit, skip)
    return failed_batches.view(runs, await _related(store, runs))


async def discard(recorder: ActivityRecorder, namespace: str, topic: str, request: Discard, by: Person) -> Discarded:
    """The records stay for as long as their job's history says, and can be run again until then."""
    store = recorder.store
    await review_batches(store, namespace)
    ids = None if request.all else [await _run_id(store, namespace, topic, each) for each in request.runs]
    if await store.failed_batches(namespace, topic, 1):
        key, detail = ObjectKey.of(namespace, topic), "all failed batches" if request.all else ", ".join(request.runs)
        entry = activity.entry(new_version(), "Discard", "Topic", key, by, recorder.now(), detail)
        await recorder.record(entry.but(reason=request.reason))
    return Discarded(batches=await store.discard_batches(namespace, topic, ids))


async def _run_id(store: Store, namespace: str, topic: str, wanted: str) -> str:
    named = await store.find_runs(RunQuery(namespace=namespace, name=wanted))
    found = await store.failed_batches(namespace, topic, 1, among=[wanted, *(run.id for run in named)])
    if not found:
        raise Missing(f"{wanted} is not a failed batch of topic {topic}; nothing was discarded")
    return found[0].id
