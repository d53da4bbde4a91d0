"""Joins the operator's lists of several namespaces, for a person who may not read all namespaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobgate.core.model.bodies import record_of
from jobgate.core.scheduling.queue import place_in_line
from jobgate.protocol.paging import page_after
from jobgate.protocol.runs import Queue, RunPage
from jobgate.resources.base import Json
from jobgate.resources.keys import JobKey

_Merge = Callable[[Sequence[Any], Json], Json]


@dataclass(frozen=True)
class Listing:
    resource: str
    """What a person must be allowed to list. This only chooses the namespaces; the operator does the check."""
    merge: _Merge
    """From the answers and the query to the fields of one answer."""


def _joined(field: str) -> _Merge:
    return lambda parts, _: {field: [each for part in parts for each in getattr(part, field)]}


def _newest(field: str, time_of: Callable[[Any], datetime]) -> _Merge:
    def merge(parts: Sequence[Any], query: Json) -> Json:
        found = sorted(_joined(field)(parts, query)[field], key=lambda each: (time_of(each), each.id), reverse=True)
        kept = found[: query["limit"]]
        more = len(found) > len(kept) or any(part.next for part in parts)
        return {field: kept, "next": page_after(time_of(kept[-1]), kept[-1].id) if more else None}

    return merge


def _by_job(parts: Sequence[RunPage], _: Json) -> Json:
    """The page ends where the first namespace that has more jobs ends."""
    end = min((part.next for part in parts if part.next), default=None)
    runs = {JobKey.of(run.namespace, run.job): run for part in parts for run in part.runs}
    return {"runs": [runs[key] for key in sorted(runs) if end is None or key <= end], "next": end}


def _next_in_line(parts: Sequence[Queue], query: Json) -> Json:
    runs = sorted((run for part in parts for run in part.runs), key=lambda run: place_in_line(record_of(run)))
    return {"runs": runs[: query["limit"]]}


LISTS = {
    "/v1/runs": Listing("records", _newest("runs", lambda run: run.result_at or run.finished_at or run.created_at)),
    "/v1/activity": Listing("records", _newest("entries", lambda entry: entry.at)),
    "/v1/latest": Listing("records", _by_job),
    "/v1/queue": Listing("records", _next_in_line),
    "/v1/holds": Listing("records", _joined("holds")),
    "/v1/workers": Listing("workers", _joined("workers")),
    "/v1/topics": Listing("messages", _joined("topics")),
}
