"""A RunQuery as a MongoDB filter, with the index that serves it."""

from jobgate.core.model.activity import ActivityQuery
from jobgate.core.model.records import RunQuery
from jobgate.resources.base import Json
from jobgate.resources.run_batches import RUN_BATCH_LABEL
from jobgate.resources.selector import Requirement
from jobgate.store.documents import RUN_BATCH


def filter_and_index(query: RunQuery) -> tuple[Json, str]:
    match: Json = query.model_dump(include={"namespace", "job", "name"}, exclude_none=True)
    index_in_namespace = "by_name" if query.name else "by_job" if query.job else "by_namespace"
    index = index_in_namespace if query.namespace else "by_phase"
    match["phase"] = {"$in": query.phases}
    bounds = {"$gte": query.since, "$lt": query.until, "$lte": query.before[0] if query.before else None}
    if any(bounds.values()):
        match["at"] = {operator: time for operator, time in bounds.items() if time}
    if query.before:
        match["$nor"] = [{"at": query.before[0], "_id": {"$gte": query.before[1]}}]
    if query.key:
        match["key"], index = _equals(query.key), "by_key"
    if selector := query.selector:
        match["$expr"] = {"$and": list(map(_meets, selector.requirements()))}
        if run_batch := selector.match_labels.get(RUN_BATCH_LABEL):
            match[RUN_BATCH], index = _equals(run_batch), "by_run_batch"
    return match, index


def _equals(text: str) -> Json:
    # MongoDB uses a partial index only if the query repeats the condition of the index.
    return {"$eq": text, "$type": "string"}


def _meets(requirement: Requirement) -> Json:
    # A path cannot name a field that has a dot in its name.
    name = {"$literal": requirement.key}
    places = [{"$getField": {"field": name, "input": labels}} for labels in ("$requestLabels", "$labels")]
    value = {"$ifNull": [*places, None]}
    found = {"$in": [value, {"$literal": requirement.values}]} if requirement.values else {"$ne": [value, None]}
    return found if requirement.operator in ("In", "Exists") else {"$not": [found]}


def activity_filter(query: ActivityQuery) -> Json:
    exact = {"namespace": query.namespace, "jobs": query.job, "by.name": query.user}
    bounds = {"$gte": query.since, "$lt": query.until, "$lte": query.before[0] if query.before else None}
    match: Json = {field: value for field, value in exact.items() if value is not None}
    match["at"] = {"$type": "date", **{operator: time for operator, time in bounds.items() if time}}
    if query.actions:
        match["action"] = {"$in": list(query.actions)}
    if query.before:
        match["$nor"] = [{"at": query.before[0], "_id": {"$gte": query.before[1]}}]
    if query.run is not None:
        match["$or"] = [{"runId": query.run}, {"name": query.run, "runId": {"$exists": True}}]
    return match
