"""What released versions stored must open whole.

Each format_N folder has the same contents as that format's stores wrote them, and as they were read back. Never
change these files: a new format gets a new folder, and the old ones must pass through its migration.

format_1_strays has what only format 1 wrote: stray records, one live and one finished, and a ledger with bound holds
and `awaited`. Its cluster.jsonl has the JobDefinitions and JobRuns of that moment.
"""

import json
from pathlib import Path

from jobgate.core.model.records import RunQuery

SAMPLES = sorted(Path(__file__).parent.glob("format_*"))


async def read_everything(store):
    runs = await store.find_runs(RunQuery(limit=1000, with_lines=True))
    topics = [await store.pending_messages(*topic, 1000) for topic in await store.topics()]
    return {
        "ledger": (await store.read_ledger()).to_json(),
        "runs": {run.id: run.to_json() for run in runs},
        "active": sorted(run.id for run in await store.active_runs()),
        "logs": {run.id: {str(launch): text for launch, text in (await store.logs(run.id)).items()} for run in runs},
        "cursors": {each.job: each.to_json() for each in await store.cursors()},
        "messages": {each.id: each.to_json() for topic in topics for each in topic},
        "taken": sorted(await store.taken_messages([each.id for run in runs for each in run.messages])),
        "workers": {each.key: each.to_json() for each in await store.workers()},
    }


def without_new_fields(found, expected):
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: without_new_fields(found[key], expected[key]) for key in found.keys() & expected.keys()}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(without_new_fields, found, expected))
    return found


async def assert_opens_whole(store, sample):
    await store.prepare()
    expected = json.loads((sample / "contents.json").read_text(encoding="utf-8"))
    expected["ledger"].pop("awaited", None)  # JobWorkers have taken its place.
    for worker in expected["workers"].values():
        assert not worker.pop("holding", None)  # Only the API has it now, and no store ever had a value.
    assert without_new_fields(await read_everything(store), expected) == expected
