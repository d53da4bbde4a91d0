"""What a batch of events means for PagerDuty. Left to Apprise, every message opens an incident, even a recovery."""

from collections import defaultdict

from jobgate.protocol.context import JobEvent, RunContext
from jobgate.resources.triggers import EventType

_MOST_INCIDENTS = 3
_ENDED_BY_RECOVERY = (EventType.FAILED, EventType.LATE, EventType.RECOVERED)


def incident_changes(context: RunContext) -> dict[str, RunContext | None]:
    """By the key of each incident: the events that open it or add to it, or None to resolve it."""
    of_this_run = f"jobgate/{context.namespace}/{context.job}/{context.run_id}"
    if not context.events:
        return {of_this_run: context}
    groups: dict[str, list[JobEvent]] = defaultdict(list)
    for event in context.events:
        key = f"jobgate/{context.namespace}/{event.job}"
        # One slice or key can recover while another is still broken, and a batch lists only the latest of them.
        if event.type in _ENDED_BY_RECOVERY and not (event.key or event.slice):
            groups[key].append(event)
        elif event.type not in (EventType.RECOVERED, EventType.SUCCEEDED):
            groups[f"{key}/{event.type}"].append(event)
    resolved = dict.fromkeys(key for key, events in groups.items() if events[-1].type == EventType.RECOVERED)
    opened = {
        key: context.but(events=events, event_count=None) for key, events in groups.items() if key not in resolved
    }
    # Events that the summary leaves out belong to no incident of their own, and must not go unseen.
    incomplete = (context.event_count or 0) > sum(each.count for each in context.events)
    return {
        **({of_this_run: context} if len(opened) > _MOST_INCIDENTS or (opened and incomplete) else opened),
        **resolved,
    }
