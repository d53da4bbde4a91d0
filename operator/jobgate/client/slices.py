"""Coverage, backfills and the cursor of a sliced job."""

import time
from collections.abc import Iterator
from datetime import datetime

from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of, valid
from jobgate.client.deadline import OUTAGE_SECONDS, Timeout, WaitLimit
from jobgate.client.errors import NotFound, Unreachable, WaitTimeout
from jobgate.protocol.slices import BackfillCancel, BackfillMode, BackfillRequest, BackfillView, Coverage, CursorMove


class SliceMethods(ClientBase):
    def coverage(self, job: str) -> Coverage:
        return self._ask(Coverage, "GET", _path(job, "coverage"))

    def backfill(
        self,
        job: str,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        mode: BackfillMode = "Missing",
        dry_run: bool = False,
    ) -> BackfillView:
        """Stores a range, whose slices are issued as slots come free. With nothing to do, its `total` is 0."""
        request = valid(BackfillRequest, start=start, end=end, mode=mode, dry_run=dry_run)
        return self._ask(BackfillView, "POST", _path(job, "backfills"), body=request.to_json())

    def watch_backfill(self, job: str, id_: str, timeout: Timeout = None) -> Iterator[BackfillView]:
        """Yields each change until it has finished. It rides out a restart of the operator."""
        deadline, patience, last = WaitLimit(timeout), WaitLimit(0), None
        while True:
            try:
                view = next((each for each in self.coverage(job).backfills if each.id == id_), None)
            except Unreachable:
                if not patience.left:
                    raise
            else:
                if view is None:
                    raise NotFound(f"job {job} has no backfill {id_}")
                if view != last:
                    yield (last := view)
                if view.finished:
                    return
                patience = WaitLimit(OUTAGE_SECONDS)
            if not deadline.left:
                raise WaitTimeout(f"backfill {id_} has not finished, and goes on")
            time.sleep(min(1, deadline.left))

    def cancel_backfills(self, job: str, id_: str | None = None) -> Coverage:
        """One of them, or all. Slices that have been issued run on."""
        return self._ask(Coverage, "POST", _path(job, "backfills/cancel"), body=valid(BackfillCancel, id=id_).to_json())

    def move_cursor(self, job: str, to: datetime, *, restart: bool = False) -> Coverage:
        """Back runs those slices again. Forward leaves a gap, unless `restart` counts the watermark from there."""
        return self._ask(
            Coverage, "POST", _path(job, "cursor"), body=valid(CursorMove, to=to, restart=restart).to_json()
        )


def _path(job: str, rest: str) -> str:
    return f"/jobs/{name_of('job', job)}/{rest}"
