"""Who did what."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from jobgate.client.checks import listed, name_of
from jobgate.client.errors import InvalidRequest
from jobgate.client.queries import QueryMethods, RunRef
from jobgate.client.views import RunView
from jobgate.protocol.activity import ActivityEntry, ActivityPage

_PAGE = 500


class ActivityMethods(QueryMethods):
    def activity(
        self,
        job: str | None = None,
        *,
        run: RunRef | None = None,
        user: str | None = None,
        actions: str | Iterable[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 50,
        all_namespaces: bool = False,
    ) -> list[ActivityEntry]:
        """Who did what, newest first. Entries stay when their objects are gone."""
        if limit is not None and limit < 1:
            raise InvalidRequest("limit must be at least 1")

        def entries() -> Iterator[ActivityEntry]:
            page = None
            while True:
                found = self.activity_page(
                    job,
                    run=run,
                    user=user,
                    actions=actions,
                    since=since,
                    until=until,
                    limit=min(limit or _PAGE, _PAGE),
                    page=page,
                    all_namespaces=all_namespaces,
                )
                yield from found.entries
                if not (page := found.next):
                    return

        actions = listed(actions)
        return list(islice(entries(), limit))

    def activity_page(
        self,
        job: str | None = None,
        *,
        run: RunRef | None = None,
        user: str | None = None,
        actions: str | Iterable[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        page: str | None = None,
        all_namespaces: bool = False,
    ) -> ActivityPage:
        """One page of `activity`. For the following one, pass its `next` as `page`."""
        query = {
            "job": job and name_of("job", job),
            "run": run.run_id if isinstance(run, RunView) else run,
            "user": user,
            "action": listed(actions) or None,
            "since": since and since.isoformat(),
            "until": until and until.isoformat(),
            "limit": limit,
            "page": page,
        }
        return self._get(ActivityPage, "/activity", query, all_namespaces)
