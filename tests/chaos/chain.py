"""A chain with a join, a subscriber to its events, and the checks on them. These share no code with the operator."""

from collections import Counter

ROOT, JOIN, SUBSCRIBER = "fetch", "merge", "listen"
PARENTS = {JOIN: ("clean", "enrich"), "clean": (ROOT,), "enrich": (ROOT,)}
_WATCHED = (*PARENTS, ROOT)
_EVENT_TYPES = {"Succeeded": "Succeeded", "Failed": "Failed", "TimedOut": "Failed"}
# In the order of their creation. The root is last, since a job follows only what ends after it was defined.
TRIGGERS = {
    SUBSCRIBER: {"events": {"jobs": list(_WATCHED), "types": ["Succeeded", "Failed"], "interval": "3s"}},
    **{job: {"after": {"jobs": list(parents)}} for job, parents in PARENTS.items()},
    ROOT: {"messages": {"topic": ROOT, "batchSize": 1}},
}


def _root(record):
    return record.get("root") or record["_id"]


def _places(records):
    return Counter((each["job"], _root(each)) for each in records if each["job"] in PARENTS)


def _deliveries(records):
    batches = (each.get("events", []) for each in records if each["job"] == SUBSCRIBER)
    return Counter((event["runId"], event["type"]) for batch in batches for event in batch)


def wrong_children(records, removed):
    """Nobody reruns these jobs, so each has one record in a chain, whether its parents succeeded or not."""
    places = _places(records)
    owed = {(job, _root(each)) for each in records for job, parents in PARENTS.items() if each["job"] in parents}
    for job, root in sorted(owed - places.keys() - _places(removed).keys()):
        yield f"lost child: {job} has no record in the chain of {root}"
    # If a wipe has taken the beginning of a chain, a join cannot know that another parent is still to come.
    known = {each["_id"] for each in records}
    for (job, root), count in places.items():
        if count > 1 and root in known:
            yield f"doubled child: {job} has {count} records in the chain of {root}"


def wrong_events(records, removed):
    deliveries = _deliveries(records)
    watched = (each for each in records if each["job"] in _WATCHED and each["phase"] in _EVENT_TYPES)
    owed = {(each["_id"], _EVENT_TYPES[each["phase"]]) for each in watched}
    for run, type_ in sorted(owed - deliveries.keys() - _deliveries(removed).keys()):
        yield f"lost event: {type_} of {run} is in no batch"
    for (run, type_), count in deliveries.items():
        if count > 1:
            yield f"doubled event: {type_} of {run} was put in a batch {count} times"


def early_children(records, work):
    """By the journal, every parent had succeeded before the child began."""
    by_id = {each["_id"]: each for each in records}
    successes = [each for each in work if each.job in _WATCHED and each.ended and not each.failed]
    for child in (each for each in work if each.job in PARENTS and each.run in by_id):
        parents = {each["runId"] for each in by_id[child.run].get("parents", {}).values()}
        done = {each.job for each in successes if each.run in parents and each.last < child.first}
        if missing := set(PARENTS[child.job]) - done:
            yield f"early child: {child} began before {sorted(missing)} had succeeded"


def broken_promises(records, removed, work):
    """`removed` has the records that were stored before a wipe or a restore. What they account for may be gone."""
    return [*wrong_children(records, removed), *wrong_events(records, removed), *early_children(records, work)]
