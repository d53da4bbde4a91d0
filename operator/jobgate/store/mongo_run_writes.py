"""Writes many records at once, each only over the revision that its writer has read.

MongoDB spends more on planning an update than on changing a document. So one statement replaces many records.
It is not atomic, but it checks and writes each record in one step. So it is safe to repeat.
"""

from collections import Counter
from typing import NamedTuple

from bson.raw_bson import RawBSONDocument
from pymongo import InsertOne, UpdateMany, UpdateOne
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import BulkWriteError

from jobgate.core.model.records import Run
from jobgate.protocol.errors import Unstorable
from jobgate.resources.base import Json
from jobgate.store.documents import NO_REVISION
from jobgate.store.mongo_errors import write_errors

# A statement may take 16 MiB.
_MOST_RECORDS, _LARGEST_SHARED_BYTES = 100, 64 * 1024
# The first three have writes of their own. A batch owns its messages even if they can no longer be read.
_KEPT = {field: f"${field}" for field in ("report", "logs", "failedIn", "messageIds")}

_Refusals = dict[tuple[str, str | None], Unstorable]
"""By the id and the revision of the write."""


class RunWrite(NamedTuple):
    run: Run
    expected: str | None
    """None if the record is new."""
    document: RawBSONDocument


def at_revision(id_: str, field: str, expected: str) -> Json:
    return {"_id": id_, field: {"$not": {"$type": "string"}} if expected == NO_REVISION else expected}


async def write_runs(runs: AsyncCollection[Json], writes: list[RunWrite]) -> list[bool | Exception]:
    """For each write, whether it was made, or why it can never be."""
    applied, refused = await _send(runs, _groups(writes))
    if applied == len(writes):
        return [True] * len(writes)
    # The reply does not say which writes matched. It is safe that an already overwritten write counts as failed.
    found = runs.find({"_id": {"$in": [each.run.id for each in writes]}}, {"revision": True})
    stored = {document["_id"]: document.get("revision") async for document in found}
    return [refused.get((run.id, run.revision)) or stored.get(run.id) == run.revision for run, _, _ in writes]


def _groups(writes: list[RunWrite]) -> list[list[RunWrite]]:
    """The writes of one group share a statement."""
    writers = Counter(each.run.id for each in writes)
    shared: list[RunWrite] = []
    alone: list[list[RunWrite]] = []
    for each in writes:
        is_small = len(each.document.raw) <= _LARGEST_SHARED_BYTES
        if each.expected not in (None, NO_REVISION) and writers[each.run.id] == 1 and is_small:
            shared.append(each)
        else:
            alone.append([each])
    return alone + [shared[start : start + _MOST_RECORDS] for start in range(0, len(shared), _MOST_RECORDS)]


async def _send(runs: AsyncCollection[Json], groups: list[list[RunWrite]]) -> tuple[int, _Refusals]:
    """Returns how many writes are known to be made, and the refused ones."""
    try:
        result, errors = (await runs.bulk_write(list(map(_statement, groups)), ordered=False)).bulk_api_result, {}
    except BulkWriteError as error:
        result, errors = dict(error.details), write_errors(error)
    refused: _Refusals = {}
    for position, refusal in errors.items():
        first, *others = group = groups[position]
        if others:
            # The statement has stopped at a record that it does not name. Those before it no longer match.
            refused |= (await _send(runs, [[each] for each in group]))[1]
        elif refusal:
            refused[first.run.id, first.run.revision] = refusal
    return result["nInserted"] + result["nMatched"], refused


def _statement(group: list[RunWrite]) -> InsertOne[Json] | UpdateOne | UpdateMany:
    first, *others = group
    if first.expected is None:
        return InsertOne(first.document)  # type: ignore[arg-type]
    if not others:
        unchanged = at_revision(first.run.id, "revision", first.expected)
        return UpdateOne(unchanged, _replacing({"$literal": first.document}))
    ids = [each.run.id for each in group]

    def own(values: list[object]) -> Json:
        return {"$arrayElemAt": [{"$literal": values}, {"$indexOfArray": [{"$literal": ids}, "$_id"]}]}

    unchanged = {"_id": {"$in": ids}, "$expr": {"$eq": ["$revision", own([each.expected for each in group])]}}
    return UpdateMany(unchanged, _replacing(own([each.document for each in group])), hint="_id_")


def _replacing(document: Json) -> list[Json]:
    return [{"$replaceWith": {"$mergeObjects": [_KEPT, document]}}]
