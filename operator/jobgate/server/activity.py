"""The endpoint that lists who did what."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from jobgate.core.model.activity import ActivityQuery
from jobgate.core.model.bodies import body_of
from jobgate.core.ports import Unavailable
from jobgate.protocol import paging
from jobgate.protocol.activity import MAX_NAME_LENGTH, Action, ActivityEntry, ActivityPage
from jobgate.protocol.base import Input
from jobgate.resources.base import Instant, Name
from jobgate.server.routing import IN_NAMESPACE, Call, Routes
from jobgate.server.runs import Limit

routes = Routes()


class ActivitySearch(Input):
    job: Name | None = None
    run: Annotated[str, Field(max_length=253)] | None = None
    """The id or the name of a run or a JobHold."""
    user: Annotated[str, Field(max_length=MAX_NAME_LENGTH)] | None = None
    action: list[Action] = []
    """May be repeated. All actions if left out."""
    since: Instant | None = None
    until: Instant | None = None
    limit: Limit = 50
    page: paging.Page | None = None


@routes.add("GET", f"{IN_NAMESPACE}/activity", "/v1/activity", right=("list", "records"))
async def list_activity(call: Call, search: ActivitySearch) -> ActivityPage:
    """Lists who did what, newest first. The entries of ClusterJobPolicies are only in the list of all namespaces."""
    if manager := call.backend.manager:
        with suppress(Unavailable):
            await manager.activity.save()
    query = ActivityQuery(
        namespace=call.namespace or None,
        job=search.job,
        run=search.run,
        user=search.user,
        actions=tuple(search.action),
        since=search.since,
        until=search.until,
        before=paging.position(search.page),
        limit=search.limit + 1,
    )
    found = await call.store.activity(query)
    entries = found[: search.limit]
    more = paging.page_after(entries[-1].at, entries[-1].id) if len(found) > len(entries) else None
    return ActivityPage(entries=[body_of(ActivityEntry, each) for each in entries], next=more)
